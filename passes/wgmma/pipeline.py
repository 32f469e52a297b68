"""
Rewrites one scheduling region as a double-buffered pipeline.

While wgmma reads a stage from one slot, the next is copied to the other. One barrier for each stage
both publishes the new stage and frees the old one's slot.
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
from . import iterations
from .instructions import as_register, is_zero, widen
from .panels import Chain
from .plan import Batch, Plan
from .producers import Producer
from .target import SM90


class _Reordering:
    """Moves a region's ops to a builder on demand, each after what it depends on."""

    def __init__(self, plan: Plan, build: ptx.Builder, wait_for: Callable[[Operation], None]):
        self.region = plan.region
        self.build = build
        self.wait_for = wait_for
        self.replaced: set[Operation] = {op for panel in plan.panels for op in panel.ops}
        self.left: set[Operation] = set(self.region.ops)
        self._waiting: list[Operation] = []
        self._seen = 0

    def _place(self, op: Operation) -> None:
        self.left.remove(op)
        op.detach()
        self.build.ops.append(op)

    def place_definitions(self, operands: Iterable[ptx.Operand]) -> None:
        work = [x.op for x in operands if isinstance(x, OpResult)]
        needed: set[Operation] = set()
        while work:
            if (op := work.pop()) in self.left and op not in needed:
                needed.add(op)
                work += [] if op in self.replaced else self.region.predecessors(op)
        for op in sorted(needed, key=self.region.position.__getitem__):
            if op in self.replaced:
                self.wait_for(op)
            else:
                self._place(op)

    def resolve(self, value: SSAValue) -> SSAValue:
        self.place_definitions([value])
        return value

    def place_until(self, position: int) -> None:
        """Place all ops before a position that do not have to wait for an MMA."""
        candidates = self._waiting + self.region.ops[self._seen : position]
        self._seen, self._waiting = max(self._seen, position), []
        for op in candidates:
            if op in self.left and op not in self.replaced:
                if self.left.isdisjoint(self.region.predecessors(op)):
                    self._place(op)
                else:
                    self._waiting.append(op)


@dataclass
class _Issued:
    """A batch that has been issued but not yet waited for."""

    batch: Batch
    results: list[Sequence[SSAValue]]
    """The partial sums of each step, if the tile is widened."""


class Pipeline:
    def __init__(self, plan: Plan, make_producer: Callable[[], Producer]):
        self.plan = plan
        self.make_producer = make_producer
        self.producer = make_producer()
        self.build = self.producer.build
        self.order = _Reordering(plan, self.build, self._wait_for)
        self.batches = {stage: list(plan.batches(stage)) for stage in plan.stages}
        self.in_flight: deque[_Issued] = deque()
        self._sums: dict[Operation, Sequence[ptx.Operand]] = {}
        """The current accumulator of each chain, keyed by the chain's first MMA."""
        self._widened: dict[tuple[ptx.Operand, str], list[SSAValue]] = {}
        self._slot_fields: dict[SSAValue, SSAValue] = {}

    def rewrite(self) -> list[Operation]:
        """Replace the region's ops, and return the barriers between its stages."""
        plan, producer, order, region = self.plan, self.producer, self.order, self.plan.region
        batches = self.batches
        # While a batch runs, the warp does what comes before the next one in the original.
        horizons = [batch.last_position(region) for ours in batches.values() for batch in ours]
        ahead = iter([*horizons[1:], horizons[-1]])
        if plan.prefetches:
            state = self._fetch_before_loop()
        else:
            state = producer.open()
            finish = producer.begin(plan.stages[0], state, order.resolve)
            order.place_until(horizons[0])
            finish()
            producer.publish(plan.stages[0], state)

        for stage, following in zip_longest(plan.stages, plan.stages[1:]):
            slot, resolve = producer.slot(state[0]), order.resolve
            if following is not None:
                self._load_biases(batches[following])
            elif plan.prefetches:
                following = plan.stages[0]
                resolve = iterations.in_next_iteration(
                    self.build, {*region.ops}, region.block, resolve
                )
            state = producer.advance(state)
            finish = following and producer.begin(following, state, resolve)
            for batch in batches[stage]:
                self._issue(batch, slot)
                order.place_until(next(ahead))
                if batch is not batches[stage][-1]:
                    # Partial sums take registers of their own, so only one set is in flight.
                    self._wait(keep=0 if batch.tile.widened else 1)
            if finish:
                finish()
            self._wait(keep=0)
            if following:
                producer.publish(following, state)

        order.place_until(len(region.ops))
        if plan.prefetches:
            iterations.extend_back_edge(region.block, state)
        region.block.insert_ops_before(self.build.ops, region.end)
        for op in reversed(region.ops):
            if op in order.replaced:
                region.block.erase_op(op)
        return producer.barriers

    def _fetch_before_loop(self) -> list[SSAValue]:
        """Fetch the first stage in a preheader. Return the producer's state as loop arguments."""
        loop, stage, producer = self.plan.region.block, self.plan.stages[0], self.make_producer()
        preheader = iterations.add_preheader(loop)
        first = iterations.in_other_iteration(
            producer.build, {*loop.ops}, loop, lambda n: preheader.args[n]
        )
        state = producer.open()
        producer.begin(stage, state, first)()
        producer.publish(stage, state)
        preheader.add_ops([*producer.build.ops, ptx.BraOp.to((loop, [*preheader.args, *state]))])
        return [loop.insert_arg(value.type, len(loop.args)) for value in state]

    def _load_biases(self, batches: list[Batch]) -> None:
        """Load initial accumulators a stage early, so that their wgmma need not wait for them."""
        starting = (batch for batch in batches if not batch.tile.widened and not batch.steps[0])
        initial = {x: None for batch in starting for chain in batch.chains for x in chain[0].c}
        makers = [(x, x.op) for x in initial if isinstance(x, OpResult)]
        loaded = [
            x for x, op in makers if isinstance(op, ptx.LdOp) and op not in self.plan.region.late
        ]
        if len(loaded) <= SM90.early_bias_registers:
            self.order.place_definitions(loaded)

    def _fence_scheduler(self, batch: Batch) -> None:
        """
        Emit a `pmevent`, across which ptxas moves nothing.

        Left alone, ptxas undoes the overlap, puts off adding the partial sums until they spill, and
        then serialises every wgmma.
        """
        if batch.tile.widened and sum(map(len, self.batches.values())) > 2:
            self.build.emit("pmevent", 0)

    def _descriptor(self, batch: Batch, slot: SSAValue, step: int, part: int = 0) -> SSAValue:
        build, tile = self.build, batch.tile
        if slot not in self._slot_fields:
            self._slot_fields[slot] = build.value("bfe.u32", 32, slot, 4, 14)
        start = tile.offset(batch.columns[0], step, part)
        high, low = divmod(tile.descriptor_fields() + (start >> 4), 1 << 32)
        words = build.value("add.u32", 32, self._slot_fields[slot], low)
        return build.value("mov.b64", 64, ptx.Vector((words, build.value("mov.u32", 32, high))))

    def _sum_so_far(self, chain: Chain) -> Sequence[ptx.Operand]:
        if chain[0] not in self._sums:
            self.order.place_definitions(chain[0].c)
            self._sums[chain[0]] = chain[0].c
        return self._sums[chain[0]]

    def _issue(self, batch: Batch, slot: SSAValue) -> None:
        build, mmas = self.build, [batch.chains[0][step] for step in batch.steps]
        self.order.place_definitions(x for op in mmas for x in op.a)
        build.at = ptx.PositionAttr(ptx.position(mmas[0]))
        parts = [self._a_parts(op, batch.tile.widened) for op in mmas]
        initial = None if batch.tile.widened else self._accumulators(batch)
        descriptors = [
            [self._descriptor(batch, slot, step, part) for part in range(batch.tile.parts)]
            for step in batch.steps
        ]
        self._fence_scheduler(batch)
        build.emit("wgmma.fence.sync.aligned")
        results: list[Sequence[SSAValue]] = []
        for a_parts, b_parts in zip(parts, descriptors, strict=True):
            for a, b in zip(a_parts, b_parts, strict=True):
                initial = self._multiply(batch, initial, a, b)
            if batch.tile.widened and initial is not None:
                results.append(initial)
                initial = None
        build.emit("wgmma.commit_group.sync.aligned")
        self._fence_scheduler(batch)
        if initial is not None:
            self._sums.update(zip((c[0] for c in batch.chains), batch.split(initial), strict=True))
        self.in_flight.append(_Issued(batch, results))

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

    def _accumulators(self, batch: Batch) -> Sequence[SSAValue] | None:
        """Return the registers that the batch adds to, or None if they are all zero."""
        initial = [x for chain in batch.chains for x in self._sum_so_far(chain)]
        if batch.steps[0] or _is_one_accumulator(initial):
            return [as_register(self.build, x) for x in initial]
        if all(is_zero(x) for x in initial):
            return None
        # A copy that the emitter made to satisfy the tie would come after the fence.
        copied = (x.bits_as(32) if isinstance(x, ptx.Float) else x for x in initial)
        return [self.build.value("mov.b32", 32, x) for x in copied]

    def _multiply(
        self,
        batch: Batch,
        initial: Sequence[SSAValue] | None,
        a: Sequence[ptx.Operand],
        b: SSAValue,
    ) -> Sequence[SSAValue]:
        keep = initial is not None
        if initial is None:
            blanks = [ptx.UndefOp.of(i32) for _ in range(batch.registers)]
            self.build.ops += blanks
            initial = [blank.result for blank in blanks]
        mnemonic, modes = batch.instruction()
        sums = ptx.Vector(tuple(ptx.Tied(addend, i32) for addend in initial))
        return self.build.emit(mnemonic, sums, ptx.Vector(tuple(a)), b, int(keep), *modes).results

    def _wait_for(self, op: Operation) -> None:
        if op in self.order.left:
            newest = enumerate(reversed(self.in_flight))
            self._wait(next(n for n, x in newest if any(op in c for c in x.batch.chains)))

    def _wait(self, keep: int) -> None:
        """
        Wait until only the latest `keep` batches are in flight, and replace the finished MMAs.
        """
        if len(self.in_flight) > keep:
            self._fence_scheduler(self.in_flight[0].batch)
            self.build.emit("wgmma.wait_group.sync.aligned", keep)
        while len(self.in_flight) > keep:
            issued = self.in_flight.popleft()
            batch = issued.batch
            # As in ptxas's own expansion, a product that makes C may be fused with this sum.
            add = "add.f16x2" if batch.tile.panel.multiply.d_type == "f16" else "add.f32"
            for partial in issued.results:
                for chain, terms in zip(batch.chains, batch.split(partial), strict=True):
                    self._sums[chain[0]] = [
                        self.build.value(add, 32, term, as_register(self.build, addend))
                        for term, addend in zip(terms, self._sum_so_far(chain), strict=True)
                    ]
            if batch.steps[-1] == batch.tile.panel.steps - 1:
                for chain in batch.chains:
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


def _is_one_accumulator(initial: Sequence[ptx.Operand]) -> bool:
    """
    Return whether these are all of one wgmma's results and have no other use.

    They must then be used in place, since a copy makes ptxas serialise the wgmma.
    """
    first = initial[0].op if isinstance(initial[0], OpResult) else None
    whole = isinstance(first, ptx.WgmmaOp) and tuple(first.results) == tuple(initial)
    return whole and all(isinstance(x, SSAValue) and x.has_one_use() for x in initial)


def _mistreats_f16_accumulator(op: Operation) -> bool:
    """
    Return whether ptxas 13.0 mishandles this use of an f16 wgmma accumulator.

    It follows the halves into the next accumulator, and then serialises every wgmma or drops some.
    Nor does it fuse a product of such an accumulator with a sum, as it did in the original.
    """
    unpacks = isinstance(op, ptx.MovOp) and len(op.results) > 1
    return unpacks or may_fuse(op) or op.name in ("ptx.movmatrix", "ptx.prmt", "ptx.neg")
