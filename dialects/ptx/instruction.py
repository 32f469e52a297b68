"""The base of every instruction op."""

from __future__ import annotations

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import Self, cast

from xdsl.ir import ErasedSSAValue, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ..bulk import NoVirtualSubclasses
from .assembly import parse_instruction, print_instruction
from .form import Form, FormAttr
from .operands import Operand
from .position import invalid, position
from .table import OPCODES, Effect
from .types import CARRY, width


class TableEffects(MemoryEffect):
    """Gives xDSL the op's `effects`. Any but plain reads and writes count as unknown."""

    @classmethod
    def get_effects(cls, op: Operation) -> AbstractSet[EffectInstance] | None:
        effects = cast(InstructionOp, op).effects
        if effects & ~(Effect.READ | Effect.WRITE):
            return None
        kinds = {Effect.READ: MemoryEffectKind.READ, Effect.WRITE: MemoryEffectKind.WRITE}
        return {EffectInstance(kind) for effect, kind in kinds.items() if effect in effects}


CLASSES: dict[str, type[InstructionOp]] = {}
"""The class of each instruction op, by the op's name."""


class InstructionOp(Operation, metaclass=NoVirtualSubclasses):
    """
    One PTX instruction. Modifiers stand in angle brackets and operands follow as in PTX, less the
    destination; `at` gives the source line and statement number.

        %sum = ptx.add<s32> %a, 4 : i32 at 12:3
        %x, %y = ptx.ld<global.v2.u32> [%p+8] if %ok else %x0, %y0 : i32, i32 at 13:4
        %v, %in = ptx.shfl<sync.up.b32> #0|#1, %x, 1, 0, -1 : i32, i1 at 14:5

    These ops are not defined through IRDL, whose checks would take most of the time of a run.
    """

    traits = traits_def(TableEffects())
    __hash__ = object.__hash__  # By identity, as xDSL's, but without a call into Python.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        opcode = cls.__name__.removesuffix("Op").lower()
        if opcode in (*OPCODES, "unknown") and f"ptx.{opcode}" not in CLASSES:
            cls.name = f"ptx.{opcode}"
            CLASSES[cls.name] = cls

    @property
    def form(self) -> Form:
        attribute: FormAttr = self.properties["form"]  # pyright: ignore[reportAssignmentType]
        return attribute.data

    @property
    def mnemonic(self) -> str:
        """The opcode with its modifiers: `ld.global.v4.u32`."""
        return self.form.mnemonic

    @property
    def opcode(self) -> str:
        return self.form.opcode

    @property
    def modifiers(self) -> tuple[str, ...]:
        return self.form.modifiers

    @property
    def types(self) -> tuple[str, ...]:
        """The modifiers that are types, in order."""
        return self.form.types

    @property
    def effects(self) -> Effect:
        return self.form.effects

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """`operands` as a tuple, which is much faster to read than xDSL's mutable view."""
        return self._operands

    @property
    def line(self) -> int:
        return position(self).line

    @property
    def statement(self) -> int:
        return position(self).statement

    @property
    def args(self) -> tuple[Operand, ...]:
        """The operands as PTX writes them, with SSA values for registers."""
        return self.form.resolve(self.results + self._operands)

    @property
    def destination(self) -> Operand | None:
        return self.args[0] if self.form.has_destination else None

    @property
    def sources(self) -> tuple[Operand, ...]:
        """`args` less the destination."""
        form = self.form
        return form.resolve(self.results + self._operands)[form.has_destination :]

    @property
    def guard(self) -> SSAValue | None:
        """The predicate. The instruction runs where it equals `form.guard`."""
        form = self.form
        return None if form.guard is None else self._operands[form.guard_index]

    @property
    def implicit(self) -> Sequence[SSAValue]:
        """The carry flag that is read, or the registers that `ret` returns."""
        form = self.form
        return self._operands[form.reads : form.guard_index]

    def old_value(self, result: int) -> SSAValue:
        """Return what a tied or guarded result held before, and keeps where the guard fails."""
        return self._operands[self.form.ties[result]]

    def verify(self, verify_nested_ops: bool = True) -> None:
        # xDSL's general checks concern only ops with successors or regions, or that end a block.
        if self._successors or self.regions:
            raise invalid(self, "an instruction has no successors or regions")
        if ErasedSSAValue in map(type, self._operands):
            raise invalid(self, "it uses an erased value")
        if self._next_op is None and self.parent is not None:
            super().verify(verify_nested_ops)
        else:
            self.verify_()

    def verify_(self) -> None:
        if type(self.properties.get("form")) is not FormAttr:
            raise invalid(self, "it has no form")
        form, operands, results = self.form, self._operands, self.results
        if form.fault:
            raise invalid(self, form.fault)
        if self.name != form.op_name:
            raise invalid(self, f"its form is that of '{form.opcode}'")
        if len(operands) != form.operand_count or len(results) != form.result_count:
            counts = f"{form.operand_count} operands and {form.result_count} results"
            raise invalid(self, f"its form has {counts}")
        if form.guard is not None and width(operands[form.guard_index]) != 1:
            raise invalid(self, "the guard must be a predicate")
        if form.rule.writes_carry and results[-1].type != CARRY:
            raise invalid(self, "the last result must be the carry flag")
        for result, operand in form.ties.items():
            if results[result].type != operands[operand].type:
                raise invalid(self, f"result {result} and its old value differ in type")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return parse_instruction(cls, parser)

    def print(self, printer: Printer) -> None:
        print_instruction(self, self.form, printer)
