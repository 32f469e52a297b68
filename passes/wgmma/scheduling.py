"""Runs of instructions that may be reordered, and what each of them has to follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from xdsl.ir import Block, Operation, OpResult

from ...analyses.cfg.barriers import Boundary, is_boundary
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .dependences import Dependences, is_read_only

_REGION_ENDS = Boundary.SCHEDULING & ~Boundary.WARP_BARRIER


class Stretch:
    """The ops of one block from a barrier, wait or exit to the next, which is `end`."""

    def __init__(self, block: Block, ops: list[Operation], end: Operation, memory: Dependences):
        self.block = block
        self.ops = ops
        self.end = end
        self.position = {op: index for index, op in enumerate(ops)}
        self.accesses_before = _order_accesses(ops, memory)

    @cached_property
    def multiplies(self) -> list[ptx.MmaOp]:
        return [op for op in self.ops if isinstance(op, ptx.MmaOp)]

    @cached_property
    def late(self) -> set[Operation]:
        """The multiplies and writes, and all that has to follow one."""
        late: set[Operation] = set()
        for op in self.ops:
            writes = isinstance(op, ptx.InstructionOp) and ptx.Effect.WRITE in op.effects
            if writes or isinstance(op, ptx.MatrixOp) or not late.isdisjoint(self.predecessors(op)):
                late.add(op)
        return late

    @property
    def is_whole_block(self) -> bool:
        return not any(map(_is_boundary, list(self.block.ops)[:-1]))

    def predecessors(self, op: Operation) -> list[Operation]:
        makers = [x.op for x in op.operands if isinstance(x, OpResult) and x.op in self.position]
        return makers + self.accesses_before.get(op, [])


def find_stretches(block: Block, memory: Dependences) -> Iterator[Stretch]:
    """Those that hold an `mma`."""
    ops: list[Operation] = []
    for op in block.ops:
        if _is_boundary(op):
            if any(isinstance(member, ptx.MmaOp) for member in ops):
                yield Stretch(block, ops, op, memory)
            ops = []
        elif isinstance(op, ptx.InstructionOp | ptx.UndefOp) or (ops and _is_note(op)):
            ops.append(op)


def _is_note(op: Operation) -> bool:
    return isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "loc"


def _is_boundary(op: Operation) -> bool:
    return is_boundary(op, _REGION_ENDS)


def _order_accesses(ops: list[Operation], memory: Dependences) -> dict[Operation, list[Operation]]:
    """
    Writes keep their order and follow all earlier reads, so that a kernel still works in place.
    A read follows only the writes to its own buffer.
    """
    before: dict[Operation, list[Operation]] = defaultdict(list)
    since_write: list[Operation] = []
    last_writes: dict[Hashable, ptx.InstructionOp] = {}
    for op in ops:
        if not isinstance(op, ptx.InstructionOp):
            continue
        if ptx.Effect.WRITE in op.effects:
            before[op], since_write = since_write, [op]
            last_writes[memory.alias_class(op)] = op
        elif ptx.Effect.READ in op.effects and not is_repeatable(op):
            since_write.append(op)
            if not is_read_only(op):
                before[op] += [x for x in last_writes.values() if memory.may_alias(op, x, False)]
    return before
