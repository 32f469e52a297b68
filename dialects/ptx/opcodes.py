"""One op class per opcode. Those that passes match on have typed accessors."""

from collections.abc import Iterable
from typing import cast

from xdsl.ir import Attribute, SSAValue

from .. import bulk
from ..fragments import Multiply, multiply_of
from .form import Form
from .instruction import InstructionOp
from .operands import Address, Operand, Selected, items
from .position import PositionAttr
from .table import OPCODES, op_name
from .types import TYPE_BITS


class UnknownOp(InstructionOp):
    """An opcode that the table lacks. It may read and write all its registers and all memory."""

    name = "ptx.unknown"


class MovOp(InstructionOp):
    """A copy, an address or a special register; with a vector, a pack or unpack (ISA 9.7.9.3)."""

    name = "ptx.mov"

    @property
    def source(self) -> Operand:
        return self.sources[0]

    @property
    def copied(self) -> SSAValue | None:
        """The register that this copies whole and without a guard, if that is all it does."""
        if len(self._operands) == 1 == len(self.results) and len(self.form.leaves) == 2:
            source = items(self.source)[0]
            if isinstance(source, SSAValue) and source.type == self.results[0].type:
                return source
        return None


class CvtOp(InstructionOp):
    """A conversion (ISA 9.7.9.21)."""

    name = "ptx.cvt"

    @property
    def to_type(self) -> str:
        return self.types[0]

    @property
    def from_type(self) -> str:
        return self.types[1]


class ShflOp(InstructionOp):
    """An exchange between lanes (ISA 9.7.9.6); its sources are value, lane, clamp and mask."""

    name = "ptx.shfl"

    @property
    def mode(self) -> str | None:
        return next((m for m in self.modifiers if m in ("up", "down", "bfly", "idx")), None)


class MemoryOp(InstructionOp):
    """An access through one address."""

    @property
    def space(self) -> str | None:
        """`global`, `shared` and so on, without any `::` part; None for a generic address."""
        return self.form.space

    @property
    def address(self) -> Address:
        place = self.sources[0]
        place = place.operand if isinstance(place, Selected) else place
        return place if isinstance(place, Address) else Address(place)

    @property
    def data(self) -> tuple[Operand, ...]:
        """What is loaded or stored, a register at a time."""
        destination = self.destination
        return items(self.sources[1] if destination is None else destination)

    @property
    def element_bytes(self) -> int:
        """Of each member of `data`."""
        return TYPE_BITS[self.types[-1]] // 8


class LdOp(MemoryOp):
    """A load (ISA 9.7.9.8)."""

    name = "ptx.ld"


class StOp(MemoryOp):
    """A store (ISA 9.7.9.11)."""

    name = "ptx.st"


class MatrixOp(InstructionOp):
    """A family of instructions of which some are tensor-core multiplies, D = A * B + C."""

    @property
    def multiply(self) -> Multiply | None:
        """Shape and types; None for the family's loads, stores and fences."""
        return multiply_of(self.mnemonic)

    @property
    def a(self) -> tuple[Operand, ...]:
        return items(self.sources[0])

    @property
    def b(self) -> tuple[Operand, ...]:
        return items(self.sources[1])

    @property
    def c(self) -> tuple[Operand, ...]:
        return items(self.sources[2])

    @property
    def extra(self) -> tuple[Operand, ...]:
        """The operands after A, B and C: sparsity metadata, scales and transposes."""
        return self.sources[3:]


class MmaOp(MatrixOp):
    """A warp's multiply on register fragments (ISA 9.7.14.5)."""

    name = "ptx.mma"


class WmmaOp(MatrixOp):
    """A warp's load, multiply or store of opaque fragments (ISA 9.7.14.4)."""

    name = "ptx.wmma"


class WgmmaOp(MatrixOp):
    """
    A warpgroup's asynchronous multiply, or its fence, commit or wait (ISA 9.7.15). B, and A if it
    is a single operand, are shared-memory descriptors. The accumulators are tied, and their new
    values may be used only after the wait.
    """

    name = "ptx.wgmma"

    @property
    def c(self) -> tuple[Operand, ...]:
        return tuple(self.old_value(index) for index in range(len(self.results)))

    @property
    def extra(self) -> tuple[Operand, ...]:
        return self.sources[2:]

    @property
    def scale_d(self) -> Operand:
        """False discards the accumulators' old values."""
        return self.extra[2 if "sp" in self.modifiers else 0]


class Tcgen05Op(InstructionOp):
    """Blackwell's tensor-memory instructions (ISA 9.7.16); shapes are run-time descriptors."""

    name = "ptx.tcgen05"


_CLASSES: dict[str, type[InstructionOp]] = {
    cls.name: cls
    for cls in (UnknownOp, MovOp, CvtOp, ShflOp, LdOp, StOp, MmaOp, WmmaOp, WgmmaOp, Tcgen05Op)
}
for _opcode in OPCODES:
    if op_name(_opcode) not in _CLASSES:
        _base = MemoryOp if _opcode in ("ldu", "atom", "red", "ldmatrix", "stmatrix") else None
        _class = type(
            f"{_opcode.capitalize()}Op", (_base or InstructionOp,), {"name": op_name(_opcode)}
        )
        _CLASSES[op_name(_opcode)] = cast(type[InstructionOp], _class)

INSTRUCTIONS = tuple(_CLASSES.values())


def create_instruction(
    form: Form, operands: Iterable[SSAValue], result_types: Iterable[Attribute], at: PositionAttr
) -> InstructionOp:
    properties: dict[str, Attribute] = {"form": form.attribute, "at": at}
    return bulk.create(_CLASSES[form.op_name], operands, result_types, properties)
