"""
The integer arithmetic of a block program, written as Python expressions.

    128 * x0 + i1 % 8 < x1

`x0, x1, …` are the operands and `i0, i1, …` the coordinates of an element. Integers are unbounded,
`//` and `%` round down, and a comparison is 0 or 1. Besides `+ - * // % & | ^ << >>` and
comparisons there are `min(a, b)`, `max(a, b)`, `where(condition, a, b)`, and `(3, 1, 2)[i0]` for a
table that has no closed form.
"""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

_ARITY = {"min": 2, "max": 2, "where": 3}
_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub),
    *(ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)
_NAME = re.compile(r"[xi](0|[1-9]\d{0,3})")


def _check(node: ast.expr) -> None:
    match node:
        case ast.Constant(int()):
            parts = []
        case ast.Name(name) if _NAME.fullmatch(name):
            parts = []
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
            isinstance(operator, _OPERATORS)
        ):
            parts = [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            parts = [operand]
        case ast.Call(ast.Name(name), parts, []) if _ARITY.get(name) == len(parts):
            pass
        case ast.Subscript(ast.Tuple(entries), index) if entries:
            parts = [*entries, index]
        case _:
            raise ValueError(f"'{ast.unparse(node)[:40]}' is not index arithmetic")
    for part in parts:
        _check(part)


@dataclass(frozen=True)
class IndexFormula:
    text: str

    @staticmethod
    def parse(text: str) -> IndexFormula:
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            _check(tree)
            return IndexFormula(ast.unparse(tree))
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError("it is not an expression") from None

    def tree(self) -> ast.expr:
        """Return a fresh syntax tree, which the caller may change."""
        return ast.parse(self.text, mode="eval").body

    def _numbers(self, letter: str) -> frozenset[int]:
        return frozenset(map(int, re.findall(rf"\b{letter}(\d+)\b", self.text)))

    @cached_property
    def inputs(self) -> frozenset[int]:
        return self._numbers("x")

    @cached_property
    def axes(self) -> frozenset[int]:
        return self._numbers("i")


@irdl_attr_definition
class IndexFormulaAttr(Data[IndexFormula]):
    name = "tile.index_formula"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> IndexFormula:
        with parser.in_angle_brackets():
            try:
                return IndexFormula.parse(parser.parse_str_literal())
            except ValueError as error:
                parser.raise_error(f"invalid index formula: {error}")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"{self.data.text}">')
