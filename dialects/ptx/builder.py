"""Builds instructions."""

from collections.abc import Sequence

from xdsl.ir import Attribute, Operation, SSAValue

from .form import make_form
from .instruction import InstructionOp
from .opcodes import create_instruction
from .operands import In, Leaf, Operand, Out, Vector, substitute
from .position import NOWHERE, Position, PositionAttr
from .types import CARRY, REGISTER_TYPES


class Builder:
    """
    Collects new instructions in `ops`, all with the position `at`.

        b = Builder()
        lane = b.value("mov.u32", 32, Special("laneid"))
        words = b.values("ld.shared.v2.u32", 32, 2, Address(lane, 16))
        b.emit("st.global.v2.u32", Address(out), Vector(words), guard=inside)
    """

    def __init__(self, at: Position | None = None):
        self.ops: list[Operation] = []
        self.at = NOWHERE if at is None else PositionAttr(at)

    def emit(
        self,
        mnemonic: str,
        *args: Operand,
        guard: SSAValue | None = None,
        when: bool = True,
        old: Sequence[SSAValue] = (),
        implicit: Sequence[SSAValue] = (),
    ) -> InstructionOp:
        """
        Add an instruction. `args` are as in PTX, with a type where a result goes, or `Tied(value,
        type)`. A guarded instruction runs where `guard` equals `when`, and takes the `old` value of
        each result.
        """
        operands: list[SSAValue] = []
        types: list[Attribute] = []

        def number(leaf: Leaf) -> Operand:
            if isinstance(leaf, SSAValue):
                operands.append(leaf)
                return In(len(operands) - 1)
            if isinstance(leaf, Attribute):
                types.append(leaf)
                return Out(len(types) - 1)
            return leaf

        numbered = tuple([substitute(arg, number) for arg in args])
        form = make_form(mnemonic, numbered, None if guard is None else when, len(implicit))
        operands += [*implicit, *([] if guard is None else [guard, *old])]
        types += [CARRY] * form.rule.writes_carry
        op = create_instruction(form, operands, types, self.at)
        self.ops.append(op)
        return op

    def repeat(self, op: Operation, operands: Sequence[SSAValue]) -> Operation:
        """Add a copy of an op that has other operands."""
        copy = op.create(operands=operands, result_types=op.result_types, properties=op.properties)
        self.ops.append(copy)
        return copy

    def value(self, mnemonic: str, width: int, *sources: Operand) -> SSAValue:
        """Add an instruction with one result of `width` bits, and return that result."""
        return self.emit(mnemonic, REGISTER_TYPES[width], *sources).results[0]

    def values(
        self, mnemonic: str, width: int, count: int, *sources: Operand
    ) -> tuple[SSAValue, ...]:
        """Add an instruction whose destination is a vector, and return its results."""
        return tuple(
            self.emit(mnemonic, Vector((REGISTER_TYPES[width],) * count), *sources).results
        )
