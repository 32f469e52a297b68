"""Scheduling regions: runs of ops that may be reordered, and the dependences among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from xdsl.ir import Block, Operation, OpResult

from ...analyses.cfg.barriers import Boundary, is_boundary
from ...analyses.gemm.chains import Chains
from ...analyses.source_lines import debug_location
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .dependences import Dependences, is_read_only

_REGION_ENDS = Boundary.SCHEDULING & ~Boundary.WARP_BARRIER


class SchedulingRegion:
    """The ops of one block from a barrier, wait or exit to the next, which is `end`."""

    def __init__(
        self,
        block: Block,
        ops: list[Operation],
        end: Operation,
        memory: Dependences,
        chains: Chains,
    ):
        self.block = block
        self.ops = ops
        self.end = end
        self.position = {op: index for index, op in enumerate(ops)}
        self.accesses_before = _order_accesses(ops, memory)
        self._chains = chains

    @cached_property
    def mmas(self) -> list[ptx.MmaOp]:
        return [op for op in self.ops if isinstance(op, ptx.MmaOp)]

    @cached_property
    def late(self) -> set[Operation]:
        """The MMAs and writes, and all ops that depend on one."""
        late: set[Operation] = set()
        for op in self.ops:
            writes = isinstance(op, ptx.InstructionOp) and ptx.Effect.WRITE in op.effects
            if writes or isinstance(op, ptx.MatrixOp) or not late.isdisjoint(self.predecessors(op)):
                late.add(op)
        return late

    @property
    def is_whole_block(self) -> bool:
        return not any(map(_is_boundary, list(self.block.ops)[:-1]))

    def continued(self, op: ptx.MmaOp) -> ptx.MmaOp | None:
        """Return the previous MMA of the op's chain, if the two can share a wgmma accumulator."""
        link = self._chains.links.get(op)
        source = link.previous.op if link and link.previous else None
        if not isinstance(source, ptx.MmaOp) or source.mnemonic != op.mnemonic:
            return None
        # The sum between them will no longer exist, so nothing else may read it.
        direct = tuple(source.results) == op.c and all(x.has_one_use() for x in source.results)
        return source if direct else None

    def predecessors(self, op: Operation) -> list[Operation]:
        makers = [x.op for x in op.operands if isinstance(x, OpResult) and x.op in self.position]
        return makers + self.accesses_before.get(op, [])


def find_regions(block: Block, memory: Dependences, chains: Chains) -> Iterator[SchedulingRegion]:
    """Yield the block's regions that hold an `mma`."""
    ops: list[Operation] = []
    for op in block.ops:
        if _is_boundary(op):
            if any(isinstance(member, ptx.MmaOp) for member in ops):
                yield SchedulingRegion(block, ops, op, memory, chains)
            ops = []
        elif isinstance(op, ptx.InstructionOp | ptx.UndefOp) or (ops and debug_location(op)):
            ops.append(op)


def _is_boundary(op: Operation) -> bool:
    return is_boundary(op, _REGION_ENDS)


def _order_accesses(ops: list[Operation], memory: Dependences) -> dict[Operation, list[Operation]]:
    """
    Map each access to those that it must follow.

    Writes keep their order and follow all earlier reads, so that a kernel still works in place.
    A read follows the writes that may alias it, through whatever parameter.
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
