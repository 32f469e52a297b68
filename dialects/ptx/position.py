"""Where an op came from."""

from typing import NamedTuple

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from ..diagnostics import FatalPtxError, PtxError, source_file


class Position(NamedTuple):
    """Statements are the instructions and labels of a function, from 1. Zero means unknown."""

    line: int = 0
    statement: int = 0


@irdl_attr_definition
class PositionAttr(Data[Position]):
    """
    An op's line and statement number. Like a location it plays no part when ops are compared, so
    `cse` merges ops from different lines. It is held as a property because xDSL prints locations
    only with `--print-debuginfo`, and reports and cuts need positions in any stored file.
    """

    name = "ptx.at"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PositionAttr)

    def __hash__(self) -> int:
        return 0

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Position:
        with parser.in_angle_brackets():
            return _parse_pair(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.line}:{self.data.statement}>")


NOWHERE = PositionAttr(Position())


def at_statement(line: int, statement: int) -> PositionAttr:
    """Make a position without the checks of `PositionAttr(...)`, since every op needs one."""
    attribute = object.__new__(PositionAttr)
    object.__setattr__(attribute, "data", Position(line, statement))
    return attribute


def _parse_pair(parser: AttrParser) -> Position:
    line = parser.parse_integer()
    parser.parse_punctuation(":")
    return Position(line, parser.parse_integer())


def position(op: Operation) -> Position:
    at = op.properties.get("at")
    return at.data if type(at) is PositionAttr else NOWHERE.data


def parse_position(parser: Parser) -> PositionAttr:
    """Parse an optional `at line:statement`."""
    return PositionAttr(_parse_pair(parser)) if parser.parse_optional_keyword("at") else NOWHERE


def spell_position(op: Operation) -> str:
    line, statement = position(op)
    return f" at {line}:{statement}" if line or statement else ""


def error_at(op: Operation, message: str) -> PtxError:
    return PtxError(message, source_file(op), position(op).line)


def invalid(op: Operation, message: str) -> PtxError:
    """Return a verifier's error. A `VerifyException` would print the whole module."""
    return FatalPtxError(f"invalid {op.name}: {message}", source_file(op), position(op).line)
