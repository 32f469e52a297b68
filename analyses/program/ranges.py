"""Interval analysis of the index arithmetic of a block program."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue

from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from .indices import SYMBOLS, constant_index

_MOVES = tile.BroadcastOp | tile.ReshapeOp | tile.PermuteOp | tile.TakeOp


class Range(NamedTuple):
    """Both ends are included. They are integers, or infinite."""

    low: float
    high: float

    def fits(self, bits: int) -> bool:
        return -(1 << bits - 1) <= self.low and self.high < 1 << bits - 1


ANY, NATURAL, TRUTH = Range(-math.inf, math.inf), Range(0, math.inf), Range(0, 1)


def hull(*ranges: Range) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges))


def _corners(function: Callable[[float, float], float], a: Range, b: Range) -> Range:
    values = [function(x, y) for x in a for y in b]
    return Range(min(values), max(values))


def _quotient(x: float, y: float) -> float:
    return x if math.isinf(x) else -(x < 0) if math.isinf(y) else x // y


def combined(a: Range, symbol: str, b: Range) -> Range:
    """Return the range of a binary operation. A divisor is taken to be positive."""
    match symbol:
        case "+":
            return Range(a.low + b.low, a.high + b.high)
        case "-":
            return Range(a.low - b.high, a.high - b.low)
        case "*":
            return _corners(lambda x, y: x and y and x * y, a, b)
        case "//":
            return _corners(_quotient, a, Range(max(b.low, 1), max(b.high, 1)))
        case "%":
            return Range(0, min(max(b.high, 1) - 1, a.high if a.low >= 0 else math.inf))
        case "<<" | ">>":
            factor = Range(*(2 ** max(n, 0) if n < 128 else math.inf for n in b))
            return combined(a, "*" if symbol == "<<" else "//", factor)
        case "&" if max(a.low, b.low) >= 0:
            return Range(0, min(r.high for r in (a, b) if r.low >= 0))
        case "&" | "|" | "^":
            size = max(a.high, b.high, -a.low, -b.low)
            power = size if math.isinf(size) else 1 << int(size).bit_length()
            return Range(0 if min(a.low, b.low) >= 0 else -power, power - 1)
        case _:
            return TRUTH


def formula_range(node: ast.expr, operands: Sequence[Range], shape: Sequence[int]) -> Range:
    def of(part: ast.expr) -> Range:
        return formula_range(part, operands, shape)

    match node:
        case ast.Constant(int(number)):
            return Range(number, number)
        case ast.Name(name):
            place = int(name[1:])
            return operands[place] if name[0] == "x" else Range(0, shape[place] - 1)
        case ast.UnaryOp(_, operand):
            return combined(Range(0, 0), "-", of(operand))
        case ast.BinOp(left, symbol, right):
            return combined(of(left), SYMBOLS[type(symbol)], of(right))
        case ast.Call(ast.Name("where"), [_, *choices]) | ast.Subscript(ast.Tuple(choices)):
            return hull(*map(of, choices))
        case ast.Call(ast.Name(name), [left, right]):
            return _corners(min if name == "min" else max, of(left), of(right))
        case _:
            return TRUTH


def result_shape(op: tile.IndexOp) -> tuple[int, ...]:
    return shape_of(op.result) if tile.is_block_tile(op.result) else ()


def is_condition(value: SSAValue) -> bool:
    return value.type == i1 or (
        tile.is_block_tile(value) and tile.block_tile_of(value).element == "pred"
    )


class Ranges:
    """The values that each index may take, given those of the arguments and the grid's sizes."""

    def __init__(
        self,
        arguments: Mapping[SSAValue, Range] | None = None,
        grid: Sequence[Range] = (Range(1, math.inf),) * 3,
    ):
        self._known, self._grid = dict(arguments or {}), grid
        self._wide: dict[SSAValue, bool] = {}

    def __getitem__(self, value: SSAValue) -> Range:
        if value not in self._known:
            self._known[value] = TRUTH if is_condition(value) else self._find(value)
        return self._known[value]

    def _find(self, value: SSAValue) -> Range:
        if (number := constant_index(value)) is not None:
            return Range(number, number)
        match owner := value.owner:
            case tile.IndexOp():
                return self.of_part(owner, owner.formula.data.tree())
            case tile.BlockIdOp():
                return Range(0, self._grid[owner.along.data.axis].high - 1)
            case tile.GridSizeOp():
                return self._grid[owner.along.data.axis]
            case _ if isinstance(owner, _MOVES):
                return self[owner.operands[0]]
            case tile.ConcatOp():
                lows, highs = zip(*(self[part] for part in owner.parts), strict=True)
                return Range(min(lows), max(highs))
            case tile.SplatOp() if not owner.value.data.bits >> tile.block_tile_of(value).bits - 1:
                return Range(owner.value.data.bits, owner.value.data.bits)
            case _ if tile.is_block_tile(value):
                held = tile.block_tile_of(value)
                low = -(1 << held.bits - 1) if held.element[0] == "s" else 0
                return Range(low, low + (1 << held.bits) - 1)
            case Block() if isinstance(loop := owner.parent_op(), scf.ForOp):
                first, end = self[loop.lb].low, self[loop.ub].high
                return Range(first, max(first, end - 1)) if value is owner.args[0] else ANY
            case _:
                return NATURAL if isinstance(owner, Block) else ANY

    def of_part(self, op: tile.IndexOp, node: ast.expr) -> Range:
        """Return the range of a part of an op's formula."""
        return formula_range(node, [self[x] for x in op.inputs], result_shape(op))

    def of_parts(self, op: tile.IndexOp) -> Iterator[Range]:
        for node in ast.walk(op.formula.data.tree()):
            if isinstance(node, ast.BinOp | ast.UnaryOp):
                yield self.of_part(op, node)

    def is_wide(self, op: tile.IndexOp) -> bool:
        """Return whether a formula needs 64 bits at any size: it has large constants or data."""
        for node in ast.walk(op.formula.data.tree()):
            match node:
                case ast.Constant(int(number)) if number >> 31:
                    return True
                case ast.BinOp(_, ast.LShift() | ast.RShift(), ast.Constant(int(n))) if n >= 31:
                    return True
                case _:
                    pass
        return any(map(self._holds_wide, op.inputs))

    def _holds_wide(self, value: SSAValue) -> bool:
        if value not in self._wide:
            if is_condition(value):
                wide = False
            elif (number := constant_index(value)) is not None:
                wide = not Range(number, number).fits(32)
            elif isinstance(owner := value.owner, tile.IndexOp):
                wide = self.is_wide(owner)
            elif isinstance(owner, _MOVES):
                wide = self._holds_wide(owner.operands[0])
            else:
                wide = tile.is_block_tile(value)
            self._wide[value] = wide
        return self._wide[value]
