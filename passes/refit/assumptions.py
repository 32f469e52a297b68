"""Turns conditions on tiles and loop counters into ones that a block can test when it starts."""

import ast
import math
from collections.abc import Mapping
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import Integers, constant_index, evaluate
from ...analyses.program.ranges import Ranges
from ...dialects import tile
from .formulas import Formulas, loop_counted_by, names_in, parse

_MOST_BLOCKS = 1 << 20
"""A larger grid is sampled. An assumption that misses a block only sends it to the original."""


class NoRebuild(Exception):
    """Says why a kernel is not rebuilt from its block program."""


class Assumer:
    """Adds assumptions to a program, but only those that hold for every block of one launch."""

    def __init__(self, program: tile.ProgramOp, numbers: Mapping[str, int], grid: tuple[int, ...]):
        self.program, self.grid = program, grid
        self.formulas = Formulas(Ranges())
        arguments = program.arguments
        self._example: dict[SSAValue, Integers] = {
            arguments[x]: np.array(n, np.int64) for x, n in numbers.items()
        }
        count = math.prod(grid)
        blocks = np.linspace(0, count - 1, min(count, _MOST_BLOCKS)).round().astype(np.int64)
        self._blocks = np.unravel_index(blocks, grid, order="F")
        self._assumed: set[str] = set()

    def example(self, value: SSAValue) -> Integers | None:
        """Return an index in each block of the launch, if it is known when the block starts."""
        if value in self._example:
            return self._example[value]
        if (number := constant_index(value)) is not None:
            return np.array(number)
        match op := value.owner:
            case tile.BlockIdOp():
                return self._blocks[op.along.data.axis].astype(np.int64)
            case tile.GridSizeOp():
                return np.array(self.grid[op.along.data.axis])
            case tile.IndexOp() if not tile.is_block_tile(value):
                operands = [x for x in map(self.example, op.inputs) if x is not None]
                if len(operands) < len(op.inputs):
                    return None
                self._example[value] = evaluate(op.formula.data, operands, ())
                return self._example[value]
            case _:
                return None

    def assume(self, condition: ast.expr | None) -> bool:
        """Assume a condition without coordinates or counters, if it holds in the launch."""
        if condition is None:
            return False
        if self.is_assumed(condition):
            return True
        body, values = self.program.body.block, self.formulas.values
        owners = {values[name].owner for name in names_in(condition)}
        last = next((op for op in reversed(list(body.ops)) if op in owners), None)
        place = InsertPoint.after(last) if last else InsertPoint.at_start(body)
        test = self.formulas.op(condition, i1)
        Rewriter.insert_op(test, place)
        if (outcomes := self.example(test.result)) is None or not outcomes.all():
            Rewriter.erase_op(test)
            return False
        Rewriter.insert_op(tile.AssumeOp.of([test.result], []), InsertPoint.after(test))
        self._assumed.add(ast.unparse(self.formulas.simplified(condition)))
        return True

    def is_assumed(self, condition: ast.expr | None) -> bool:
        return bool(condition and ast.unparse(self.formulas.simplified(condition)) in self._assumed)

    def sufficient(self, test: ast.expr, shape: tuple[int, ...]) -> ast.expr | None:
        """Return a condition that implies a test for every element, in every iteration."""
        if not self._varies(test):
            return test
        match test:
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as symbol, right) if all(
                self.formulas.range(side, shape) == (0, 1) for side in (left, right)
            ):
                sides = [x for side in (left, right) if (x := self.sufficient(side, shape))]
                if len(sides) < (2 if isinstance(symbol, ast.BitAnd) else 1):
                    return None
                return reduce(lambda a, b: ast.BinOp(a, symbol, b), sides)
            case ast.Compare(
                left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as symbol], [right]
            ):
                rising = isinstance(symbol, ast.Lt | ast.LtE)
                a, b = self._extreme(left, rising, shape), self._extreme(right, not rising, shape)
                return a and b and ast.Compare(a, [symbol], [b])
            case _:
                return None

    def _varies(self, tree: ast.expr) -> bool:
        values = self.formulas.values
        return any(x[0] == "i" or self.example(values[x]) is None for x in names_in(tree))

    def _extreme(self, tree: ast.expr, upper: bool, shape: tuple[int, ...]) -> ast.expr | None:
        """Return an upper or a lower bound over all elements and iterations."""

        def bound(template: str, **parts: tuple[ast.expr, bool]) -> ast.expr | None:
            found = {name: self._extreme(*part, shape) for name, part in parts.items()}
            trees = {name: tree for name, tree in found.items() if tree}
            return parse(template, **trees) if len(trees) == len(parts) else None

        if not self._varies(tree):
            return tree
        formulas = self.formulas
        match tree:
            case ast.Name(name) if name[0] == "v" and (
                loop := loop_counted_by(formulas.values[name])
            ):
                first, end, step = (formulas.tree(x) for x in (loop.lb, loop.ub, loop.step))
                last = "b - 1" if constant_index(loop.step) == 1 else "a + (b - a - 1) // s * s"
                return bound(
                    "x", x=(parse(last, a=first, b=end, s=step) if upper else first, upper)
                )
            case ast.UnaryOp(_, operand):
                return bound("-a", a=(operand, not upper))
            case ast.BinOp(left, ast.Add(), right):
                return bound("a + b", a=(left, upper), b=(right, upper))
            case ast.BinOp(left, ast.Sub(), right):
                return bound("a - b", a=(left, upper), b=(right, not upper))
            case ast.BinOp(left, ast.Mult(), right):
                for factor, other in (left, right), (right, left):
                    low, high = formulas.range(factor, shape)
                    if not self._varies(factor) and (low >= 0 or high <= 0):
                        return bound("a * b", a=(factor, upper), b=(other, upper == (low >= 0)))
            case ast.BinOp(left, ast.FloorDiv(), right) if not self._varies(right):
                return bound("a // b", a=(left, upper), b=(right, upper))
            case ast.BinOp(_, ast.Mod(), right):
                return bound("b - 1", b=(right, upper)) if upper else parse("0")
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return bound(f"{name}(a, b)", a=(left, upper), b=(right, upper))
            case _:
                pass
        limit = formulas.range(tree, shape)[upper]
        return None if math.isinf(limit) else parse(str(limit))
