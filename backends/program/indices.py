"""Writes the formula of a `tile.index` as a Python expression."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ...analyses.program.indices import SYMBOLS
from .code import Code, Precedence, binary, call, integer, tuple_of, unary


def _rounded_up(dividend: ast.expr, divisor: ast.expr) -> ast.expr | None:
    """Return n if the dividend is `n + divisor - 1`."""
    match dividend, divisor:
        case ast.BinOp(n, ast.Add(), ast.Constant(int(extra))), ast.Constant(int(size)):
            return n if extra == size - 1 > 0 else None
        case ast.BinOp(ast.BinOp(n, ast.Add(), extra), ast.Sub(), ast.Constant(1)), _:
            return n if ast.dump(extra) == ast.dump(divisor) else None
        case _:
            return None


@dataclass
class IndexWriter(ABC):
    """A condition has the element type `pred`, and any other result `index`."""

    operands: Sequence[Code]
    shape: tuple[int, ...]

    @abstractmethod
    def coordinate(self, axis: int) -> Code:
        """Return the coordinates along an axis, shaped to broadcast along the others."""

    @abstractmethod
    def tile_function(self, name: str, args: Sequence[Code]) -> Code:
        """Apply `min`, `max` or `where` to operands of which some are tiles."""

    @abstractmethod
    def table(self, entries: Sequence[Code], index: Code) -> Code:
        """Look a tile of indices up in a table."""

    def ceiling_division(self, dividend: Code, divisor: Code) -> Code:
        return call("cdiv", dividend, divisor)

    def number(self, code: Code) -> Code:
        """Turn a condition into 0 or 1."""
        return binary(integer(1), "*", code) if code.element == "pred" and code.shape else code

    def condition(self, code: Code) -> Code:
        return code if code.element == "pred" else binary(code, "!=", integer(0), "pred")

    def write(self, node: ast.expr) -> Code:
        match node:
            case ast.Constant(int(number)):
                return integer(int(number))
            case ast.Name(name):
                place = int(name[1:])
                return self.operands[place] if name[0] == "x" else self.coordinate(place)
            case ast.UnaryOp(_, ast.Constant(int(number))):
                return integer(-number)
            case ast.UnaryOp(_, operand):
                return unary("-", self.number(self.write(operand))).typed("index")
            case ast.BinOp(left, ast.FloorDiv(), right) if n := _rounded_up(left, right):
                return self.ceiling_division(self.number(self.write(n)), self.write(right))
            case ast.BinOp(left, operator, right):
                return self.operation(self.write(left), SYMBOLS[type(operator)], self.write(right))
            case ast.Compare(left, [operator], [right]):
                a, symbol, b = self.write(left), SYMBOLS[type(operator)], self.write(right)
                if a.operator == symbol == "==" and b.bits == 0:
                    return binary(a.parts[0], "!=", a.parts[1], "pred")
                return binary(a, symbol, b, "pred")
            case ast.Call(ast.Name(name), args):
                return self.function(name, [self.write(arg) for arg in args])
            case ast.Subscript(ast.Tuple(items), place):
                entries, index = [self.write(item) for item in items], self.write(place)
                if index.shape or any(entry.shape for entry in entries):
                    return self.table(entries, self.number(index))
                return Code(f"{tuple_of(entries)}[{index}]")
            case _:
                raise AssertionError("IndexFormula.parse lets nothing else through")

    def operation(self, left: Code, symbol: str, right: Code) -> Code:
        if left.element == right.element == "pred":
            if symbol not in "&|^":
                return binary(self.number(left), symbol, right)
            if not left.shape and not right.shape:
                symbol = {"&": "and", "|": "or"}.get(symbol, symbol)
            return binary(left, symbol, right, "pred")
        return binary(left, symbol, right)

    def function(self, name: str, args: list[Code]) -> Code:
        if name == "where":
            args[0] = self.condition(args[0])
        element = "pred" if all(arg.element == "pred" for arg in args) else "index"
        if any(arg.shape for arg in args):
            return self.tile_function(name, args).typed(element)
        if name != "where":
            return call(name, *args, element=element)
        test, then, otherwise = (arg.within(Precedence.OR) for arg in args)
        return Code(f"{then} if {test} else {otherwise}", Precedence.CHOICE, element)
