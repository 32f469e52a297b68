"""Attributes that hold a frozen dataclass of integers, strings and tuples of them."""

import dataclasses
import re
from functools import cache
from typing import Any, ClassVar, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from xdsl.ir import Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from .bulk import resume_at

Plain: TypeAlias = "int | str | tuple[Plain, ...]"
_Record = TypeVar("_Record")
_INTEGERS = re.compile(r"\[(-?[0-9]{1,20}+(?:, -?[0-9]{1,20}+)*+)\]")
"""A table or a debug section can have millions, which is too many for xDSL's lexer."""
_field_types = cache(get_type_hints)


def print_plain(printer: Printer, value: Plain) -> None:
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        printer.print_string(str(list(value)))
    elif isinstance(value, tuple):
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: print_plain(printer, item))
    elif isinstance(value, str):
        printer.print_string_literal(value)
    else:
        printer.print_string(str(value).lower())


def parse_plain(parser: AttrParser) -> Plain:
    if numbers := _INTEGERS.match(parser.lexer.input.content, parser.pos):
        resume_at(parser, numbers.end())
        return tuple(map(int, numbers[1].split(",")))
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    # xDSL takes a string with more than ASCII in it, such as a user's path, for bytes.
    if (data := parser.parse_optional_bytes_literal()) is not None:
        return data.decode(errors="replace")
    if (truth := parser.parse_optional_boolean()) is not None:
        return truth
    if (number := parser.parse_optional_integer()) is not None:
        return number
    items = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_plain(parser))
    return tuple(items)


def _conforms(value: Plain, annotation: Any) -> bool:
    members = get_args(annotation)
    if get_origin(annotation) is tuple and members[-1] is ...:
        return isinstance(value, tuple) and all(_conforms(x, members[0]) for x in set(value))
    if get_origin(annotation) is tuple:
        return isinstance(value, tuple) and len(value) == len(members)
    if members:
        return any(_conforms(value, member) for member in members)
    return not isinstance(annotation, type) or isinstance(value, annotation)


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
        for name, annotation in _field_types(cls.record).items():
            if name in fields and not _conforms(fields[name], annotation):
                parser.raise_error(f"invalid #{cls.name}: '{name}' has the wrong type")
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
