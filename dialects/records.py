"""Attributes that hold a frozen dataclass of integers, strings and tuples of them."""

import dataclasses
from typing import Any, ClassVar, TypeAlias, TypeVar

from xdsl.ir import Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

Plain: TypeAlias = "int | str | tuple[Plain, ...]"
_Record = TypeVar("_Record")


def print_plain(printer: Printer, value: Plain) -> None:
    if isinstance(value, tuple):
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: print_plain(printer, item))
    elif isinstance(value, str):
        printer.print_string_literal(value)
    else:
        printer.print_string(str(value).lower())


def parse_plain(parser: AttrParser) -> Plain:
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (truth := parser.parse_optional_boolean()) is not None:
        return truth
    if (number := parser.parse_optional_integer()) is not None:
        return number
    items = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_plain(parser))
    return tuple(items)


class RecordAttr(Data[_Record]):
    """
    Prints as `<field = value, ...>` without the fields that have their default, so a record can
    gain fields and still read what was stored before.
    """

    record: ClassVar[Any]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Record:
        def field() -> tuple[str, Plain]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parse_plain(parser)

        fields = dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, field))
        try:
            return cls.record(**fields)
        except (TypeError, ValueError) as error:
            parser.raise_error(f"invalid #{cls.name}: {error}")

    def print_parameter(self, printer: Printer) -> None:
        def field(name: str) -> None:
            printer.print_string(f"{name} = ")
            print_plain(printer, getattr(self.data, name))

        fields = dataclasses.fields(self.record)
        with printer.in_angle_brackets():
            printer.print_list(
                (f.name for f in fields if getattr(self.data, f.name) != f.default), field
            )
