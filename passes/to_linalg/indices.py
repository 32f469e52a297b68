"""The formula of a `tile.index` as `arith` ops on `index` and `i1`."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, i1, i32, i64
from xdsl.ir import Operation, SSAValue

from .scalars import Scalars
from .tensors import Tensors

INDEX = IndexType()
_OPERATORS: dict[type | str, Callable[[SSAValue, SSAValue], Operation]] = {
    ast.Add: arith.AddiOp, ast.Sub: arith.SubiOp, ast.Mult: arith.MuliOp,
    ast.FloorDiv: arith.FloorDivSIOp, ast.BitAnd: arith.AndIOp, ast.BitOr: arith.OrIOp,
    ast.BitXor: arith.XOrIOp, ast.LShift: arith.ShLIOp, ast.RShift: arith.ShRSIOp,
    "min": arith.MinSIOp, "max": arith.MaxSIOp,
}  # fmt: skip
_TESTS: dict[type, str] = {
    ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip


def as_index(code: Scalars, value: SSAValue, signed: bool = True) -> SSAValue:
    if value.type == INDEX:
        return value
    return code.add(arith.IndexCastOp(code.resized(value, i64, signed and value.type != i1), INDEX))


def as_condition(code: Scalars, value: SSAValue) -> SSAValue:
    return value if value.type == i1 else code.add(arith.CmpiOp(value, code.number(0, INDEX), "ne"))


@dataclass
class IndexExport:
    code: Scalars
    operands: Sequence[SSAValue]
    coordinate: Callable[[int], SSAValue]

    def index(self, node: ast.expr) -> SSAValue:
        return as_index(self.code, self.value(node))

    def value(self, node: ast.expr) -> SSAValue:
        """Return an `index`, or an `i1` for a comparison and for logic on comparisons."""
        code = self.code
        match node:
            case ast.Constant(int(number)):
                return code.number((number + (1 << 63)) % (1 << 64) - (1 << 63), INDEX)
            case ast.Name(name):
                place = int(name[1:])
                return self.operands[place] if name[0] == "x" else self.coordinate(place)
            case ast.UnaryOp(_, operand):
                return code.add(arith.SubiOp(code.number(0, INDEX), self.index(operand)))
            case ast.BinOp(left, ast.Mod(), right):
                a, b = self.index(left), self.index(right)
                multiple = code.add(arith.MuliOp(code.add(arith.FloorDivSIOp(a, b)), b))
                return code.add(arith.SubiOp(a, multiple))
            case ast.BinOp(left, symbol, right):
                a, b = self.value(left), self.value(right)
                logic = isinstance(symbol, ast.BitAnd | ast.BitOr | ast.BitXor)
                if not (logic and a.type == b.type):
                    a, b = as_index(code, a), as_index(code, b)
                return code.add(_OPERATORS[type(symbol)](a, b))
            case ast.Compare(left, [test], [right]):
                return code.add(
                    arith.CmpiOp(self.index(left), self.index(right), _TESTS[type(test)])
                )
            case ast.Call(ast.Name("where"), [test, a, b]):
                return code.select(
                    as_condition(code, self.value(test)), self.index(a), self.index(b)
                )
            case ast.Call(ast.Name(name), [a, b]):
                return code.add(_OPERATORS[name](self.index(a), self.index(b)))
            case ast.Subscript(ast.Tuple(entries), place):
                return self._look_up(entries, self.index(place))
            case _:
                raise AssertionError("IndexFormula.parse lets nothing else through")

    def _look_up(self, entries: Sequence[ast.expr], place: SSAValue) -> SSAValue:
        code = self.code
        numbers = [
            x.value for x in entries if isinstance(x, ast.Constant) and isinstance(x.value, int)
        ]
        if len(numbers) == len(entries) and max(numbers) < 1 << 31:
            table = Tensors(code.block).table(np.array(numbers))
            return as_index(code, code.add(tensor.ExtractOp(table, [place], i32)))
        result = self.index(entries[0])
        for number, entry in enumerate(entries[1:], 1):
            chosen = code.add(arith.CmpiOp(place, code.number(number, INDEX), "eq"))
            result = code.select(chosen, self.index(entry), result)
        return result
