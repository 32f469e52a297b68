"""Producers fill a thread group's slots, by its own loads or from a prepared image."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx
from .copier import Copier, Resolve, finish_copies
from .plan import Plan
from .prepack import ImagePart, image_address
from .resources import Reservation
from .staging import Stage
from .threads import ThreadValues

_TRY_WAIT = "mbarrier.try_wait.parity.shared.b64"


class Producer:
    """
    Emits the copies and barriers for one basic block.

    The offset of the current slot is an SSA value, so that all stages look alike and can be rolled
    up into a loop.
    """

    def __init__(self, plan: Plan, block: Shape, reservation: Reservation):
        self.plan = plan
        self.reservation = reservation
        self.build = build = ptx.Builder(ptx.position(plan.panels[0].ops[0]))
        self.threads = threads = ThreadValues(build, block, plan.groups)
        self.barriers: list[Operation] = []
        self._copier = Copier(threads)
        self._base = build.value("mov.u32", 32, ptx.Symbol(reservation.symbol))
        self._barrier: ptx.Operand = reservation.barrier
        if plan.groups.count > 1:
            group = threads.group
            self._base = build.value("mad.lo.u32", 32, group, reservation.group_bytes, self._base)
            self._barrier = build.value("add.u32", 32, group, reservation.barrier)

    def slot(self, slot_offset: SSAValue) -> SSAValue:
        return self.build.value("add.u32", 32, self._base, slot_offset)

    def after(self, slot_offset: SSAValue) -> SSAValue:
        return self.build.value("xor.b32", 32, slot_offset, self.plan.slot_bytes)

    def synchronise(self) -> None:
        self.barriers.append(self.build.emit("bar.sync", self._barrier, self.plan.groups.size))

    def open(self) -> list[SSAValue]:
        """Set up for the first stage. Return the state, which starts with the slot's offset."""
        if self.reservation.reused:
            self.synchronise()
        return [self.build.value("mov.u32", 32, 0)]

    def advance(self, state: list[SSAValue]) -> list[SSAValue]:
        return [self.after(state[0])]

    def begin(self, stage: Stage, state: list[SSAValue], resolve: Resolve) -> Callable[[], None]:
        """Start to fetch a stage. Return the rest, which should be called as late as possible."""
        return self._copier.begin(stage, self.slot(state[0]), resolve)

    def publish(self, stage: Stage, state: list[SSAValue]) -> None:
        finish_copies(self.build, stage)
        self.synchronise()


class BulkProducer(Producer):
    """Copies from the image. Its state adds the stage's offset there, and the mbarrier's parity."""

    def __init__(
        self, plan: Plan, block: Shape, reservation: Reservation, part: ImagePart, mbarrier: str
    ):
        super().__init__(plan, block, reservation)
        self._part = part
        self._mbarrier = ptx.Address(ptx.Symbol(mbarrier))
        self._image = image_address(self.build)
        self._leader = self.threads.among_first(1)

    def open(self) -> list[SSAValue]:
        build = self.build
        build.emit("mbarrier.init.shared.b64", self._mbarrier, 1, guard=self._leader)
        build.emit("fence.proxy.async.shared::cta")
        self.synchronise()
        return [build.value("mov.u32", 32, start) for start in (0, self._part.start, 0)]

    def advance(self, state: list[SSAValue]) -> list[SSAValue]:
        slot_offset, offset, parity = state
        offset = self.build.value("add.u32", 32, offset, self.plan.slot_bytes)
        if self.plan.prefetches:
            # The last iteration fetches a stage that nothing reads, but it must lie in the image.
            offset = self.build.value("min.u32", 32, offset, self._part.end - self.plan.slot_bytes)
        return [self.after(slot_offset), offset, self.build.value("xor.b32", 32, parity, 1)]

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
    """Put each wait of a `BulkProducer` in a loop. This splits blocks, so it must come last."""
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
