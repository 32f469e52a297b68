"""Finds where an MMA's B comes from, and whether one warp may fetch it for the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.ir import Operation, OpResult, SSAValue

from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .dependences import Dependences
from .options import Refusal
from .scheduling import SchedulingRegion
from .threads import ThreadGroups

_LONGEST_SLICE = 48


def is_load(op: Operation) -> bool:
    if not isinstance(op, ptx.MemoryOp) or op.opcode not in ("ld", "ldu", "ldmatrix"):
        return False
    return op.space in ("global", "shared", None) and ptx.Effect.ORDER not in op.effects


def data_operands(op: ptx.InstructionOp) -> Sequence[SSAValue]:
    """Return the operands, without the address if the op is a load."""
    addressed = isinstance(op, ptx.MemoryOp) and isinstance(op.address.base, SSAValue)
    return op.operands[addressed:]


@dataclass
class FragmentSlice:
    """The backward slice of one B fragment: its loads, and any packing or conversion after them."""

    ops: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    """The slice's ops, definitions before uses."""

    @cached_property
    def loads(self) -> tuple[ptx.MemoryOp, ...]:
        return tuple(op for op in self.ops if isinstance(op, ptx.MemoryOp))

    @cached_property
    def given(self) -> list[SSAValue]:
        """The values other than addresses that the slice takes from the rest of the kernel."""
        operands = (x for op in self.ops for x in data_operands(op))
        return [x for x in operands if x.owner not in self.ops]


class Sources:
    """Finds the slices of the fragments in one region, or the reason why one cannot be staged."""

    def __init__(self, region: SchedulingRegion, memory: Dependences):
        self.region = region
        self.memory = memory
        self._loaded: dict[Operation, bool] = {}

    def slice_of(self, fragment: Sequence[ptx.Operand], groups: ThreadGroups) -> FragmentSlice:
        b_slice = FragmentSlice()
        for register in fragment:
            if not self._is_loaded(register):
                raise Refusal("B is computed or held in registers, not loaded for this multiply")
            self._collect(register, b_slice.ops)
        addresses = [load.address for load in b_slice.loads]
        uniformity = self.memory.addresses.uniformity(groups.members)
        # One generic address may mean each thread's own local memory, so the data counts too.
        data = [load.results[0] for load in b_slice.loads]
        if not all(map(uniformity.is_uniform_per_lane, (*addresses, *data, *b_slice.given))):
            raise Refusal("the warps of a warpgroup do not share B")
        for load in b_slice.loads:
            if (write := self._writer_before_staging(load, groups)) is not None:
                raise Refusal(f"line {write.line} may write B meanwhile")
        needed = (*b_slice.given, *(address.base for address in addresses))
        if any(isinstance(x, OpResult) and x.op in self.region.late for x in needed):
            raise Refusal("B's address depends on an earlier multiply or store")
        return b_slice

    def _writer_before_staging(
        self, load: ptx.MemoryOp, groups: ThreadGroups
    ) -> ptx.InstructionOp | None:
        """Return an op that may change B between its load and the copy that replaces the load."""
        memory, inside = self.memory, self.region.position
        for write in memory.writers(load):
            if (write in inside or load not in inside) and memory.may_overwrite(write, load):
                return write
        if load in inside:
            return None
        whole_block = groups.size == memory.addresses.block.count
        return memory.obstacle_to_delay(load, self.region.mmas[-1], whole_block)

    def _is_loaded(self, operand: ptx.Operand, depth: int = 0) -> bool:
        """Return whether the operand is loaded in this iteration, or computed from such a load."""
        if not isinstance(operand, OpResult) or not isinstance(op := operand.op, ptx.InstructionOp):
            return False
        if op not in self._loaded:
            flow = self.memory.addresses.flow
            assert op.parent is not None
            if flow.loop_of(op.parent) is not flow.loop_of(self.region.block):
                return False
            plain = is_repeatable(op) and not op.form.rule.writes_carry and depth < 16
            plain = plain and not any(isinstance(x, ptx.Special) for x in op.form.leaves)
            self._loaded[op] = is_load(op) or (
                plain and any(self._is_loaded(x, depth + 1) for x in op.operands)
            )
        return self._loaded[op]

    def _collect(self, operand: ptx.Operand, ops: list[ptx.InstructionOp]) -> None:
        if self._is_loaded(operand):
            assert isinstance(operand, OpResult) and isinstance(operand.op, ptx.InstructionOp)
            if operand.op not in ops:
                for source in data_operands(operand.op):
                    self._collect(source, ops)
                ops.append(operand.op)
            if len(ops) > _LONGEST_SLICE:
                raise Refusal("B takes too many instructions to compute")
