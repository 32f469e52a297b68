"""
Rewrites one stretch. Two slots take turns: while wgmma reads one stage, the next is loaded and
stored, and one barrier a stage both publishes the new stage and frees the old one's slot.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.contraction import may_fuse
from ...dialects import ptx
from . import iterations as trips
from .instructions import as_register, is_zero, widen
from .panels import Chain
from .plan import Plan, Round
from .producers import Feed

_EARLY_SEEDS = 24


class _Reordering:
    """Hands a stretch's ops to a builder, each after what it depends on."""

    def __init__(self, plan: Plan, build: ptx.Builder, wait_for: Callable[[Operation], None]):
        self.stretch = plan.stretch
        self.build = build
        self.wait_for = wait_for
        self.replaced: set[Operation] = {op for panel in plan.panels for op in panel.ops}
        self.left: set[Operation] = set(self.stretch.ops)
        self._waiting: list[Operation] = []
        self._seen = 0

    def _place(self, op: Operation) -> None:
        self.left.remove(op)
        op.detach()
        self.build.ops.append(op)

    def need(self, operands: Iterable[ptx.Operand]) -> None:
        work = [x.op for x in operands if isinstance(x, OpResult)]
        needed: set[Operation] = set()
        while work:
            if (op := work.pop()) in self.left and op not in needed:
                needed.add(op)
                work += [] if op in self.replaced else self.stretch.predecessors(op)
        for op in sorted(needed, key=self.stretch.position.__getitem__):
            if op in self.replaced:
                self.wait_for(op)
            else:
                self._place(op)

    def resolve(self, value: SSAValue) -> SSAValue:
        self.need([value])
        return value

    def catch_up(self, position: int) -> None:
        """Places all ops before a position that do not have to wait for a multiply."""
        candidates = self._waiting + self.stretch.ops[self._seen : position]
        self._seen, self._waiting = max(self._seen, position), []
        for op in candidates:
            if op in self.left and op not in self.replaced:
                if self.left.isdisjoint(self.stretch.predecessors(op)):
                    self._place(op)
                else:
                    self._waiting.append(op)


@dataclass
class _Flight:
    """A round that has been issued."""

    round: Round
    results: list[Sequence[SSAValue]]
    """The partial sums of each step, if the tile is widened."""


class Pipeline:
    def __init__(self, plan: Plan, make_feed: Callable[[], Feed]):
        self.plan = plan
        self.make_feed = make_feed
        self.feed = make_feed()
        self.build = self.feed.build
        self.order = _Reordering(plan, self.build, self._wait_for)
        self.rounds = {stage: list(plan.rounds(stage)) for stage in plan.stages}
        self.flights: deque[_Flight] = deque()
        self._sums: dict[Operation, Sequence[ptx.Operand]] = {}
        """The accumulator of each chain, under its first multiply."""
        self._widened: dict[tuple[ptx.Operand, str], list[SSAValue]] = {}
        self._slot_fields: dict[SSAValue, SSAValue] = {}

    def rewrite(self) -> list[Operation]:
        """Returns the barriers between the stages."""
        plan, feed, order, stretch = self.plan, self.feed, self.order, self.plan.stretch
        rounds = self.rounds
        # While a round runs, the warp does what comes before the next one in the original.
        horizons = [round.last_position(stretch) for ours in rounds.values() for round in ours]
        ahead = iter([*horizons[1:], horizons[-1]])
        if plan.looks_ahead:
            state = self._fetch_before_loop()
        else:
            state = feed.open()
            finish = feed.begin(plan.stages[0], state, order.resolve)
            order.catch_up(horizons[0])
            finish()
            feed.publish(plan.stages[0], state)

        for stage, following in zip_longest(plan.stages, plan.stages[1:]):
            slot, resolve = feed.slot(state[0]), order.resolve
            if following is not None:
                self._load_seeds(rounds[following])
            elif plan.looks_ahead:
                following = plan.stages[0]
                resolve = trips.in_next_trip(self.build, {*stretch.ops}, stretch.block, resolve)
            state = feed.advance(state)
            finish = following and feed.begin(following, state, resolve)
            for round in rounds[stage]:
                self._issue(round, slot)
                order.catch_up(next(ahead))
                if round is not rounds[stage][-1]:
                    # Partial sums take registers of their own, so only one set is in flight.
                    self._land(keep=0 if round.tile.widened else 1)
            if finish:
                finish()
            self._land(keep=0)
            if following:
                feed.publish(following, state)

        order.catch_up(len(stretch.ops))
        if plan.looks_ahead:
            trips.pass_round(stretch.block, state)
        stretch.block.insert_ops_before(self.build.ops, stretch.end)
        for op in reversed(stretch.ops):
            if op in order.replaced:
                stretch.block.erase_op(op)
        return feed.barriers

    def _fetch_before_loop(self) -> list[SSAValue]:
        """Returns the feed's state as new arguments of the loop."""
        loop, stage, feed = self.plan.stretch.block, self.plan.stages[0], self.make_feed()
        preheader = trips.add_preheader(loop)
        first = trips.in_other_trip(feed.build, {*loop.ops}, loop, lambda n: preheader.args[n])
        state = feed.open()
        feed.begin(stage, state, first)()
        feed.publish(stage, state)
        preheader.add_ops([*feed.build.ops, ptx.BraOp.to((loop, [*preheader.args, *state]))])
        return [loop.insert_arg(value.type, len(loop.args)) for value in state]

    def _load_seeds(self, rounds: list[Round]) -> None:
        """A bias that starts an accumulator is loaded a stage early, or its wgmma would wait."""
        starting = (round for round in rounds if not round.tile.widened and not round.steps[0])
        seeds = {x: None for round in starting for chain in round.chains for x in chain[0].c}
        makers = [(x, x.op) for x in seeds if isinstance(x, OpResult)]
        loaded = [
            x for x, op in makers if isinstance(op, ptx.LdOp) and op not in self.plan.stretch.late
        ]
        if len(loaded) <= _EARLY_SEEDS:
            self.order.need(loaded)

    def _pin(self, round: Round) -> None:
        """
        ptxas moves nothing across `pmevent`. Left alone, it undoes the overlap, and puts off adding
        the partial sums until they spill, and then serialises every wgmma.
        """
        if round.tile.widened and sum(map(len, self.rounds.values())) > 2:
            self.build.emit("pmevent", 0)

    def _descriptor(self, round: Round, slot: SSAValue, step: int, part: int = 0) -> SSAValue:
        build, tile = self.build, round.tile
        if slot not in self._slot_fields:
            self._slot_fields[slot] = build.value("bfe.u32", 32, slot, 4, 14)
        start = tile.offset(round.columns[0], step, part)
        high, low = divmod(tile.descriptor_fields() + (start >> 4), 1 << 32)
        words = build.value("add.u32", 32, self._slot_fields[slot], low)
        return build.value("mov.b64", 64, ptx.Vector((words, build.value("mov.u32", 32, high))))

    def _seed(self, chain: Chain) -> Sequence[ptx.Operand]:
        if chain[0] not in self._sums:
            self.order.need(chain[0].c)
            self._sums[chain[0]] = chain[0].c
        return self._sums[chain[0]]

    def _issue(self, round: Round, slot: SSAValue) -> None:
        build, multiplies = self.build, [round.chains[0][step] for step in round.steps]
        self.order.need(x for op in multiplies for x in op.a)
        build.at = ptx.PositionAttr(ptx.position(multiplies[0]))
        parts = [self._a_parts(op, round.tile.widened) for op in multiplies]
        seeds = None if round.tile.widened else self._accumulators(round)
        descriptors = [
            [self._descriptor(round, slot, step, part) for part in range(round.tile.parts)]
            for step in round.steps
        ]
        self._pin(round)
        build.emit("wgmma.fence.sync.aligned")
        results: list[Sequence[SSAValue]] = []
        for a_parts, b_parts in zip(parts, descriptors, strict=True):
            for a, b in zip(a_parts, b_parts, strict=True):
                seeds = self._multiply(round, seeds, a, b)
            if round.tile.widened and seeds is not None:
                results.append(seeds)
                seeds = None
        build.emit("wgmma.commit_group.sync.aligned")
        self._pin(round)
        if seeds is not None:
            self._sums.update(zip((c[0] for c in round.chains), round.split(seeds), strict=True))
        self.flights.append(_Flight(round, results))

    def _a_parts(self, op: ptx.MmaOp, widened: bool) -> list[Sequence[ptx.Operand]]:
        if not widened:
            return [[as_register(self.build, x) for x in op.a]]
        assert op.multiply is not None
        keys = [(register, op.multiply.a_type) for register in op.a]
        for register, element in keys:
            if (register, element) not in self._widened:
                word = as_register(self.build, register)
                self._widened[register, element] = widen(self.build, word, element)
        return [[self._widened[key][part] for key in keys] for part in range(2)]

    def _accumulators(self, round: Round) -> Sequence[SSAValue] | None:
        """None stands for zeros."""
        seeds = [x for chain in round.chains for x in self._seed(chain)]
        if round.steps[0] or _is_one_accumulator(seeds):
            return [as_register(self.build, x) for x in seeds]
        if all(is_zero(x) for x in seeds):
            return None
        # A copy that the emitter made to satisfy the tie would come after the fence.
        copied = (x.bits_as(32) if isinstance(x, ptx.Float) else x for x in seeds)
        return [self.build.value("mov.b32", 32, x) for x in copied]

    def _multiply(
        self, round: Round, seeds: Sequence[SSAValue] | None, a: Sequence[ptx.Operand], b: SSAValue
    ) -> Sequence[SSAValue]:
        keep = seeds is not None
        if seeds is None:
            blanks = [ptx.UndefOp.of(i32) for _ in range(round.registers)]
            self.build.ops += blanks
            seeds = [blank.result for blank in blanks]
        mnemonic, modes = round.instruction()
        sums = ptx.Vector(tuple(ptx.Tied(seed, i32) for seed in seeds))
        return self.build.emit(mnemonic, sums, ptx.Vector(tuple(a)), b, int(keep), *modes).results

    def _wait_for(self, op: Operation) -> None:
        if op in self.order.left:
            newest = enumerate(reversed(self.flights))
            self._land(next(n for n, x in newest if any(op in c for c in x.round.chains)))

    def _land(self, keep: int) -> None:
        """Waits until only the latest `keep` rounds are in flight."""
        if len(self.flights) > keep:
            self._pin(self.flights[0].round)
            self.build.emit("wgmma.wait_group.sync.aligned", keep)
        while len(self.flights) > keep:
            flight = self.flights.popleft()
            round = flight.round
            # As in ptxas's own expansion, a product that makes C may be fused with this sum.
            add = "add.f16x2" if round.tile.panel.multiply.d_type == "f16" else "add.f32"
            for partial in flight.results:
                for chain, terms in zip(round.chains, round.split(partial), strict=True):
                    self._sums[chain[0]] = [
                        self.build.value(add, 32, term, as_register(self.build, seed))
                        for term, seed in zip(terms, self._seed(chain), strict=True)
                    ]
            if round.steps[-1] == round.tile.panel.steps - 1:
                for chain in round.chains:
                    for old, new in zip(chain[-1].results, self._sums[chain[0]], strict=True):
                        self._replace(old, as_register(self.build, new))
                    self.order.left.difference_update(chain)

    def _replace(self, old: SSAValue, new: SSAValue) -> None:
        tied = isinstance(new.owner, ptx.WgmmaOp) and new.owner.types[0] == "f16"
        if tied and any(_mistreats_f16_accumulator(use.operation) for use in old.uses):
            # A copy that ptxas does not see through.
            minus_zeros = self.build.value("mov.b32", 32, 0x80008000)
            new = self.build.value("add.rn.f16x2", 32, new, minus_zeros)
        old.name_hint = None
        old.replace_all_uses_with(new)


def _is_one_accumulator(seeds: Sequence[ptx.Operand]) -> bool:
    """Whether an earlier wgmma left just these, for no other use. A copy would upset ptxas."""
    first = seeds[0].op if isinstance(seeds[0], OpResult) else None
    whole = isinstance(first, ptx.WgmmaOp) and tuple(first.results) == tuple(seeds)
    return whole and all(isinstance(x, SSAValue) and x.has_one_use() for x in seeds)


def _mistreats_f16_accumulator(op: Operation) -> bool:
    """
    ptxas 13.0 follows the halves of one into the next accumulator, and then serialises every wgmma
    or drops some. Nor does it fuse a product of one with a sum, as it did before.
    """
    unpacks = isinstance(op, ptx.MovOp) and len(op.results) > 1
    return unpacks or may_fuse(op) or op.name in ("ptx.movmatrix", "ptx.prmt", "ptx.neg")
