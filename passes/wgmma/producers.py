"""The two ways in which a team fills its slots: by its own loads, or from a prepared image."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from .copier import Copier, Resolve, finish_copies
from .plan import Plan
from .prepack import Share, image_address
from .resources import Reservation
from .staging import Stage
from .threads import ThreadValues

_TRY_WAIT = "mbarrier.try_wait.parity.shared.b64"


class Feed:
    """
    Serves one block of code. A *turn* is the offset of a slot; it is a value, so that all stages
    look alike and can be rolled up.
    """

    def __init__(self, plan: Plan, block: Shape, reservation: Reservation):
        self.plan = plan
        self.reservation = reservation
        self.build = build = ptx.Builder(ptx.position(plan.panels[0].ops[0]))
        self.threads = threads = ThreadValues(build, block, plan.teams)
        self.barriers: list[Operation] = []
        self._copier = Copier(threads)
        self._base = build.value("mov.u32", 32, ptx.Symbol(reservation.symbol))
        self._barrier: ptx.Operand = reservation.barrier
        if plan.teams.count > 1:
            team = threads.team
            self._base = build.value("mad.lo.u32", 32, team, reservation.team_bytes, self._base)
            self._barrier = build.value("add.u32", 32, team, reservation.barrier)

    def slot(self, turn: SSAValue) -> SSAValue:
        return self.build.value("add.u32", 32, self._base, turn)

    def after(self, turn: SSAValue) -> SSAValue:
        return self.build.value("xor.b32", 32, turn, self.plan.slot_bytes)

    def synchronise(self) -> None:
        self.barriers.append(self.build.emit("bar.sync", self._barrier, self.plan.teams.size))

    def open(self) -> list[SSAValue]:
        """Comes before the first stage. Returns the state, of which the turn is the first part."""
        if self.reservation.reused:
            self.synchronise()
        return [self.build.value("mov.u32", 32, 0)]

    def advance(self, state: list[SSAValue]) -> list[SSAValue]:
        return [self.after(state[0])]

    def begin(self, stage: Stage, state: list[SSAValue], resolve: Resolve) -> Callable[[], None]:
        """Starts to fetch a stage. What it returns is to be called as late as possible."""
        return self._copier.begin(stage, self.slot(state[0]), resolve)

    def publish(self, stage: Stage, state: list[SSAValue]) -> None:
        finish_copies(self.build, stage)
        self.synchronise()


class BulkFeed(Feed):
    """The state also holds the stage's offset in the image, and the mbarrier's parity."""

    def __init__(
        self, plan: Plan, block: Shape, reservation: Reservation, share: Share, mbarrier: str
    ):
        super().__init__(plan, block, reservation)
        self._share = share
        self._mbarrier = ptx.Address(ptx.Symbol(mbarrier))
        self._image = image_address(self.build)
        self._leader = self.threads.among_first(1)

    def open(self) -> list[SSAValue]:
        build = self.build
        build.emit("mbarrier.init.shared.b64", self._mbarrier, 1, guard=self._leader)
        build.emit("fence.proxy.async.shared::cta")
        self.synchronise()
        return [build.value("mov.u32", 32, start) for start in (0, self._share.start, 0)]

    def advance(self, state: list[SSAValue]) -> list[SSAValue]:
        turn, offset, parity = state
        offset = self.build.value("add.u32", 32, offset, self.plan.slot_bytes)
        if self.plan.looks_ahead:
            # The last trip fetches a stage that nothing reads, but it has to lie in the image.
            offset = self.build.value("min.u32", 32, offset, self._share.end - self.plan.slot_bytes)
        return [self.after(turn), offset, self.build.value("xor.b32", 32, parity, 1)]

    def begin(self, stage: Stage, state: list[SSAValue], resolve: Resolve) -> Callable[[], None]:
        build, leader, mbarrier = self.build, self._leader, self._mbarrier
        source = ptx.Address(build.value("mad.wide.u32", 64, state[1], 1, self._image))
        target = ptx.Address(self.slot(state[0]))
        expect = "mbarrier.arrive.expect_tx.shared.b64"
        build.emit(expect, ptx.Sink(), mbarrier, stage.size, guard=leader)
        copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        build.emit(copy, target, source, stage.size, mbarrier, guard=leader)
        return lambda: None

    def publish(self, stage: Stage, state: list[SSAValue]) -> None:
        self.build.value(_TRY_WAIT, 1, self._mbarrier, state[2])
        self.synchronise()


def spin_on_waits(function: ptx.FuncOp, mbarriers: set[str]) -> None:
    """Puts each wait of a `BulkFeed` in a loop. This comes last, since it cuts blocks up."""
    ours = {ptx.Address(ptx.Symbol(name)) for name in mbarriers}
    for op in list(function.operations()):
        if isinstance(op, ptx.InstructionOp) and op.mnemonic == _TRY_WAIT and op.args[1] in ours:
            head, following = op.parent, op.next_op
            assert head is not None and following is not None
            rest: Block = head.split_before(following)
            loop = head.split_before(op)
            head.add_op(ptx.BraOp.to((loop, ())))
            edges = ((loop, ()), (rest, ()))
            loop.add_op(ptx.CondBraOp.to(*edges, selector=op.results[0], flags=["not"]))
