"""Where a multiply's B comes from, and whether one warp may fetch it for the others."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.memory.accesses import Access, accesses_of, may_overlap
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.expressions import Parameter, Symbol
from ...dialects import ptx
from ..cleanup.common_values import is_repeatable
from .options import Refusal
from .scheduling import Stretch, is_read_only
from .threads import Teams

_LONGEST_RECIPE = 48


class Memory:
    """The accesses of a function, as it was when each was first asked for."""

    def __init__(self, addresses: Addresses):
        self.addresses = addresses
        self._accesses: dict[Operation, list[Access]] = {}
        self._writers: dict[Hashable, list[Access]] = {}

    def accesses(self, op: Operation) -> list[Access]:
        if op not in self._accesses:
            self._accesses[op] = accesses_of(self.addresses, op)
        return self._accesses[op]

    def buffer_of(self, op: Operation) -> Hashable | None:
        base = next((access.base for access in self.accesses(op)), None)
        return base if isinstance(base, Parameter | Symbol) else None

    @cached_property
    def writes(self) -> list[Access]:
        ops = self.addresses.function.operations()
        writers = [op for op in ops if isinstance(op, ptx.InstructionOp) and _writes(op)]
        return [access for op in writers for access in self.accesses(op) if access.writes]

    def writers(self, load: ptx.InstructionOp) -> list[Access]:
        """The writes that may touch what a load reads, if parameters' buffers are apart."""
        if is_read_only(load):
            return []
        read = self.accesses(load)[0]
        # Blocks may write what other blocks read, so in global memory the whole buffer counts.
        key = (read.space, self.buffer_of(load))
        if key not in self._writers:
            self._writers[key] = [
                write
                for write in self.writes
                if write.space == read.space or "generic" in (write.space, read.space)
                if None in (key[1], self.buffer_of(write.op)) or key[1] is write.base
            ]
        return self._writers[key]

    def writer_between(self, load: ptx.InstructionOp, stretch: Stretch) -> Access | None:
        """A write that may come between a load, or a copy of it, and the stretch's multiplies."""
        read = self.accesses(load)[0]
        for write in self.writers(load):
            near = write.op in stretch.position or load not in stretch.position
            if near and (read.space != "shared" or may_overlap(self.addresses, read, write, True)):
                return write
        return None


def _writes(op: ptx.InstructionOp) -> bool:
    return ptx.Effect.WRITE in op.effects


def is_load(op: Operation) -> bool:
    if not isinstance(op, ptx.MemoryOp) or op.opcode not in ("ld", "ldu", "ldmatrix"):
        return False
    return op.space in ("global", "shared", None) and ptx.Effect.ORDER not in op.effects


def data_operands(op: ptx.InstructionOp) -> Sequence[SSAValue]:
    """All but the address of a load."""
    addressed = isinstance(op, ptx.MemoryOp) and isinstance(op.address.base, SSAValue)
    return op.operands[addressed:]


@dataclass
class Recipe:
    """How one B fragment is made: some loads, and any packing or conversion after them."""

    ops: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    """Each after those that it uses."""

    @cached_property
    def loads(self) -> tuple[ptx.MemoryOp, ...]:
        return tuple(op for op in self.ops if isinstance(op, ptx.MemoryOp))

    @cached_property
    def given(self) -> list[SSAValue]:
        """What it takes from the rest of the kernel, addresses apart."""
        operands = (x for op in self.ops for x in data_operands(op))
        return [x for x in operands if x.owner not in self.ops]


class Sources:
    """Of one stretch."""

    def __init__(self, stretch: Stretch, memory: Memory):
        self.stretch = stretch
        self.memory = memory
        self._loaded: dict[Operation, bool] = {}

    def recipe(self, fragment: Sequence[ptx.Operand], teams: Teams) -> Recipe:
        recipe = Recipe()
        for register in fragment:
            if not self._is_loaded(register):
                raise Refusal("B is computed or held in registers, not loaded for this multiply")
            self._collect(register, recipe.ops)
        addresses = [load.address for load in recipe.loads]
        uniformity = self.memory.addresses.uniformity(teams.members)
        if not all(map(uniformity.is_uniform_per_lane, (*addresses, *recipe.given))):
            raise Refusal("the warps of a warpgroup do not share B")
        for load in recipe.loads:
            if (write := self.memory.writer_between(load, self.stretch)) is not None:
                raise Refusal(f"line {write.op.line} may write B meanwhile")
        needed = (*recipe.given, *(address.base for address in addresses))
        if any(isinstance(x, OpResult) and x.op in self.stretch.late for x in needed):
            raise Refusal("B's address depends on an earlier multiply or store")
        return recipe

    def _is_loaded(self, operand: ptx.Operand, depth: int = 0) -> bool:
        """Whether it is loaded in this trip, or is plain arithmetic on something that is."""
        if not isinstance(operand, OpResult) or not isinstance(op := operand.op, ptx.InstructionOp):
            return False
        if op not in self._loaded:
            flow = self.memory.addresses.flow
            assert op.parent is not None
            if flow.loop_of(op.parent) is not flow.loop_of(self.stretch.block):
                return False
            plain = is_repeatable(op) and not op.form.rule.writes_carry and depth < 16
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
            if len(ops) > _LONGEST_RECIPE:
                raise Refusal("B takes too many instructions to compute")
