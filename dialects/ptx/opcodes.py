"""The classes of the opcodes that passes match on, with typed accessors."""

from collections.abc import Iterable

from xdsl.ir import Attribute, SSAValue

from .. import bulk
from ..fragments import Multiply, multiply_of
from .form import Form
from .instruction import CLASSES, InstructionOp
from .operands import Address, Operand, Selected, items
from .position import PositionAttr
from .types import TYPE_BITS


class UnknownOp(InstructionOp):
    """An opcode that the table lacks. It may read and write all its registers and all memory."""


class MovOp(InstructionOp):
    """A copy, an address or a special register; with a vector, a pack or unpack (ISA 9.7.9.3)."""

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

    @property
    def to_type(self) -> str:
        return self.types[0]

    @property
    def from_type(self) -> str:
        return self.types[1]


class ShflOp(InstructionOp):
    """An exchange between lanes (ISA 9.7.9.6); its sources are value, lane, clamp and mask."""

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
        """The size of each member of `data`."""
        return TYPE_BITS[self.types[-1]] // 8


class LdOp(MemoryOp):
    """A load (ISA 9.7.9.8)."""


class StOp(MemoryOp):
    """A store (ISA 9.7.9.11)."""


class MatrixOp(InstructionOp):
    """A family of instructions of which some are tensor-core MMAs, D = A * B + C."""

    @property
    def multiply(self) -> Multiply | None:
        """The MMA's shape and types; None for the family's loads, stores and fences."""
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
    """A warp's MMA on register fragments (ISA 9.7.14.5)."""


class WmmaOp(MatrixOp):
    """A warp's load, MMA or store of opaque fragments (ISA 9.7.14.4)."""


class WgmmaOp(MatrixOp):
    """
    A warpgroup's asynchronous MMA, or its fence, commit or wait (ISA 9.7.15). B, and A if it
    is a single operand, are shared-memory descriptors. The accumulators are tied, and their new
    values may be used only after the wait.
    """

    @property
    def c(self) -> tuple[Operand, ...]:
        return tuple(self.old_value(index) for index in range(len(self.results)))

    @property
    def extra(self) -> tuple[Operand, ...]:
        return self.sources[2:]

    @property
    def scale_d(self) -> Operand:
        """The predicate that, when false, discards the accumulators' old values."""
        return self.extra[2 if "sp" in self.modifiers else 0]


class Tcgen05Op(InstructionOp):
    """Blackwell's tensor-memory instructions (ISA 9.7.16); shapes are run-time descriptors."""


def create_instruction(
    form: Form, operands: Iterable[SSAValue], result_types: Iterable[Attribute], at: PositionAttr
) -> InstructionOp:
    properties: dict[str, Attribute] = {"form": form.attribute, "at": at}
    return bulk.create(CLASSES[form.op_name], operands, result_types, properties)
