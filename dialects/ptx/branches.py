"""Terminators. Values cross edges as block arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from ..bulk import NoVirtualSubclasses
from .assembly import parse_optional_value, parse_value
from .position import NOWHERE, PositionAttr, invalid, parse_position, spell_position
from .types import width

Edge = tuple[Block, Sequence[SSAValue]]


class TerminatorOp(Operation, metaclass=NoVirtualSubclasses):
    """The operands are the selector, if there is one, and then each successor's arguments."""

    traits = traits_def(IsTerminator())
    selects: ClassVar[bool] = False
    targets: ClassVar[int | None] = 1
    """The number of successors, if it is fixed."""

    @classmethod
    def to(
        cls,
        *edges: Edge,
        selector: SSAValue | None = None,
        flags: Sequence[str] = (),
        at: PositionAttr = NOWHERE,
    ) -> Self:
        arguments = [value for _, values in edges for value in values]
        return cls.create(
            operands=arguments if selector is None else [selector, *arguments],
            successors=[block for block, _ in edges],
            properties={"at": at} | ({"flags": StringAttr(".".join(flags))} if flags else {}),
        )

    @property
    def selector(self) -> SSAValue | None:
        return self._operands[0] if self.selects else None

    @property
    def flags(self) -> tuple[str, ...]:
        """`uni`, and `not` for a negated predicate."""
        flags = self.properties.get("flags")
        return tuple(flags.data.split(".")) if isinstance(flags, StringAttr) else ()

    @property
    def edges(self) -> list[Edge]:
        edges: list[Edge] = []
        start = int(self.selects)
        for block in self._successors:
            edges.append((block, self._operands[start : start + len(block.args)]))
            start += len(block.args)
        return edges

    def verify(self, verify_nested_ops: bool = True) -> None:
        # xDSL's version counts the region's blocks, which makes a function quadratic.
        region = self.parent_region()
        if self.next_op is not None or self.regions or self.results:
            raise invalid(self, "it must end its block, and has no results or regions")
        if any(block.parent is not region for block in self._successors):
            raise invalid(self, "it branches out of its region")
        self.verify_()

    def verify_(self) -> None:
        if self.targets not in (None, len(self._successors)):
            raise invalid(self, f"it needs {self.targets} successors")
        expected = [arg.type for block in self._successors for arg in block.args]
        given = [value.type for value in self._operands]
        if self.targets is None and not self._successors:
            raise invalid(self, "it needs a successor")
        if len(given) < self.selects or given[self.selects :] != expected:
            raise invalid(self, "its operands do not match its successors' arguments")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        flags = parser.parse_optional_comma_separated_list(
            parser.Delimiter.ANGLE, parser.parse_identifier
        )
        selector = parse_optional_value(parser) if cls.selects else None
        edges: list[Edge] = []
        while cls.targets != 0 and (
            not (edges or selector) or parser.parse_optional_characters(",")
        ):
            block = parser.parse_successor()
            values = parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, lambda: parse_value(parser)
            )
            edges.append((block, values or ()))
        return cls.to(*edges, selector=selector, flags=flags or (), at=parse_position(parser))

    def print(self, printer: Printer) -> None:
        if self.flags:
            printer.print_string(f"<{', '.join(self.flags)}>")
        separator = " "
        if (selector := self.selector) is not None:
            printer.print_string(separator)
            printer.print_ssa_value(selector)
            separator = ", "
        for block, values in self.edges:
            printer.print_string(separator)
            printer.print_block_name(block)
            if values:
                with printer.in_parens():
                    printer.print_list(values, printer.print_ssa_value)
            separator = ", "
        printer.print_string(spell_position(self))


class BraOp(TerminatorOp):
    """An unconditional branch (ISA 9.7.12.3): `ptx.bra ^loop(%i)`."""

    name = "ptx.bra"


class CondBraOp(TerminatorOp):
    """
    A guarded branch: `ptx.cond_bra %p, ^taken, ^next(%x)`. The first successor is taken where the
    predicate is true, or with `<not>` where it is false.
    """

    name = "ptx.cond_bra"
    selects = True
    targets = 2

    @property
    def taken_when(self) -> bool:
        return "not" not in self.flags

    def verify_(self) -> None:
        super().verify_()
        if width(self._operands[0]) != 1:
            raise invalid(self, "the guard must be a predicate")


class BrxOp(TerminatorOp):
    """A branch through a table (ISA 9.7.12.4): `ptx.brx %index, ^a, ^b, ^c`."""

    name = "ptx.brx"
    selects = True
    targets = None


class FallthroughOp(TerminatorOp):
    """Runs on into a block that starts with a label. It is no instruction and has no number."""

    name = "ptx.fallthrough"


class EndOp(TerminatorOp):
    """Closes a block that control has left through `ret`, `exit` or `trap`."""

    name = "ptx.end"
    targets = 0
