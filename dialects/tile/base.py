"""What all tile ops share: their syntax and their position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

from xdsl.ir import Attribute, Data, Region, SSAValue
from xdsl.irdl import IRDLOperation, opt_prop_def, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..bulk import NoVirtualSubclasses
from ..ptx import NOWHERE, Effect, PositionAttr
from ..ptx.assembly import parse_value
from ..ptx.position import invalid, parse_position, spell_position
from .origin import OriginAttr
from .types import is_block_tile, is_tile

BOTH_LEVELS = ("warp", "block")


class TileOp(IRDLOperation, metaclass=NoVirtualSubclasses):
    """`%r = tile.name(operands) <property>… : types at line:statement from <origin> {region}`"""

    at = prop_def(PositionAttr)
    """The position of the first instruction that this op replaced."""
    raised_from = opt_prop_def(OriginAttr, prop_name="origin")

    PRINTED: ClassVar[tuple[tuple[str, type[Data[Any]]], ...]] = ()
    """The other properties, in the order in which they are printed and given to `of`."""
    LEVELS: ClassVar[tuple[str, ...]] = ("warp",)
    """Whose tiles it takes: a `warp`'s, which have layouts, or a `block`'s, or either."""

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue],
        result_types: Sequence[Attribute],
        *data: object,
        at: PositionAttr = NOWHERE,
        regions: Sequence[Region] = (),
    ) -> Self:
        properties: dict[str, Attribute] = {"at": at}
        for (name, kind), value in zip(cls.PRINTED, data, strict=True):
            properties[name] = kind.new(value)
        return cls.create(
            operands=operands, result_types=result_types, properties=properties, regions=regions
        )

    @property
    def effects(self) -> Effect:
        """The effects of the instructions that this op lowers to."""
        return Effect.NONE

    @property
    def is_block_level(self) -> bool:
        """Whether the op works on tiles without a layout."""
        return any(map(is_block_tile, (*self.results, *self.operands)))

    def verify(self, verify_nested_ops: bool = True) -> None:
        values = (*self.results, *self.operands)
        of_warp, of_block = any(map(is_tile, values)), any(map(is_block_tile, values))
        if of_warp and (of_block or "warp" not in self.LEVELS):
            self.fail("its tiles cannot have a layout")
        if of_block and "block" not in self.LEVELS:
            self.fail("its tiles need a layout")
        super().verify(verify_nested_ops)

    def fail(self, message: str) -> NoReturn:
        raise invalid(self, message)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        data = [kind.parse_parameter(parser) for _, kind in cls.PRINTED]
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            count = parser.parse_optional_integer()
            if count is not None:
                parser.parse_keyword("x")
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            types *= min(count or 1, 1 << 20)
        at = parse_position(parser)
        origin = parser.parse_optional_keyword("from") and OriginAttr.parse_parameter(parser)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        regions = [parser.parse_region() for _ in cls.get_irdl_definition().regions]
        op = cls.of(operands or (), types, *data, at=at, regions=regions)
        op.raised_from = OriginAttr(origin) if origin else None
        op.attributes |= attributes.data if attributes else {}
        return op

    def print(self, printer: Printer) -> None:
        if self.operands:
            with printer.in_parens():
                printer.print_list(self.operands, printer.print_ssa_value)
        for name, _ in self.PRINTED:
            printer.print_string(" ")
            data: Any = self.properties[name]
            data.print_parameter(printer)
        if types := self.result_types:
            repeated = len(types) > 2 and len(set(types)) == 1
            printer.print_string(f" : {len(types)} x " if repeated else " : ")
            printer.print_list(types[:1] if repeated else types, printer.print_attribute)
        printer.print_string(spell_position(self))
        if self.raised_from:
            printer.print_string(" from ")
            self.raised_from.print_parameter(printer)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
