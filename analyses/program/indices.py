"""Evaluates the index arithmetic of a block program."""

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from ...dialects import tile
from ...dialects.tile.shapes import shape_of

Integers: TypeAlias = NDArray[np.int64]

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.BitAnd: "&",
    ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>", ast.Lt: "<",
    ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "//": np.floor_divide, "%": np.mod,
    "&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift,
    ">>": np.right_shift, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
    "min": np.minimum, "max": np.maximum, "where": np.where,
}  # fmt: skip


def evaluate(
    formula: tile.IndexFormula, operands: Sequence[Integers], coordinates: Sequence[Integers]
) -> Integers:
    """Return a formula's value in 64 bits. Its operands and coordinates broadcast together."""

    def value(node: ast.expr) -> Integers:
        match node:
            case ast.Constant(int(number)):
                return np.array(number % (1 << 64), np.uint64).view(np.int64)
            case ast.Name(name):
                return (operands if name[0] == "x" else coordinates)[int(name[1:])]
            case ast.UnaryOp(_, operand):
                return -value(operand)
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                result = _FUNCTIONS[SYMBOLS[type(symbol)]](value(left), value(right))
            case ast.Call(ast.Name(name), args):
                result = _FUNCTIONS[name](*map(value, args))
            case ast.Subscript(ast.Tuple(entries), place):
                index, *table = np.broadcast_arrays(value(place), *map(value, entries))
                result = np.take_along_axis(np.stack(table), index[None] % len(table), 0)[0]
            case _:
                raise AssertionError("IndexFormula.parse lets nothing else through")
        return np.asarray(result, np.int64)

    with np.errstate(all="ignore"):
        return value(formula.tree())


def constant_index(value: SSAValue) -> int | None:
    if isinstance(op := value.owner, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    return None


def constant_indices(value: SSAValue) -> list[int] | None:
    """Return the elements of a tile of integers in row-major order, if no launch changes them."""
    if isinstance(op := value.owner, tile.SplatOp):
        return [op.value.data.bits] * math.prod(shape_of(value))
    if not isinstance(op, tile.IndexOp):
        return None
    operands = list(map(constant_index, op.inputs))
    if None in operands:
        return None
    shape = shape_of(value)
    coordinates = np.indices(shape, sparse=True)
    found = evaluate(op.formula.data, [np.array(n) for n in operands], coordinates)
    return np.broadcast_to(found, shape).ravel().tolist()
