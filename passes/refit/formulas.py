"""Takes the index formulas of a block program apart, rewrites them, and makes ops of them again."""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import product

from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import constant_index
from ...analyses.program.ranges import Range, Ranges, formula_range, result_shape
from ...dialects import tile

Polynomial = dict[tuple[str, ...], int]
"""The coefficient of each product of factors, which are texts that are not polynomials."""


def parse(template: str, **parts: ast.expr | int) -> ast.expr:
    """Parse an expression, with trees or numbers in place of some names."""
    trees = {name: ast.Constant(x) if isinstance(x, int) else x for name, x in parts.items()}
    return substituted(ast.parse(template, mode="eval").body, trees)


def rewritten(tree: ast.expr, rewrite: Callable[[ast.expr], ast.expr]) -> ast.expr:
    """Return a copy in which each node is rewritten after its parts."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            node = self.generic_visit(node)
            return rewrite(node) if isinstance(node, ast.expr) else node

    result = Rewriter().visit(copy.deepcopy(tree))
    assert isinstance(result, ast.expr)
    return result


def substituted(tree: ast.expr, trees: Mapping[str, ast.expr]) -> ast.expr:
    def replace(node: ast.expr) -> ast.expr:
        return copy.deepcopy(trees.get(node.id, node)) if isinstance(node, ast.Name) else node

    return rewritten(tree, replace)


def names_in(tree: ast.expr) -> list[str]:
    """List the coordinates and the values that a tree mentions."""
    return list(dict.fromkeys(re.findall(r"\b[iv]\d+\b", ast.unparse(tree))))


def loop_counted_by(value: SSAValue) -> scf.ForOp | None:
    if isinstance(block := value.owner, Block) and isinstance(loop := block.parent_op(), scf.ForOp):
        return loop if value is block.args[0] else None
    return None


def enclosing_loops(op: Operation) -> Iterator[scf.ForOp]:
    while parent := op.parent_op():
        if isinstance(op := parent, scf.ForOp):
            yield op


def polynomial(node: ast.expr) -> Polynomial:
    found: Polynomial = {}
    match node:
        case ast.Constant(int(number)):
            terms = [((), int(number))]
        case ast.UnaryOp(_, operand):
            terms = [(factors, -n) for factors, n in polynomial(operand).items()]
        case ast.BinOp(left, ast.Add() | ast.Sub() as symbol, right):
            other = right if isinstance(symbol, ast.Add) else ast.UnaryOp(ast.USub(), right)
            terms = [*polynomial(left).items(), *polynomial(other).items()]
        case ast.BinOp(left, ast.Mult(), right):
            pairs = product(polynomial(left).items(), polynomial(right).items())
            terms = [(tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs]
        case _:
            terms = [((ast.unparse(node),), 1)]
    for factors, coefficient in terms:
        found[factors] = found.get(factors, 0) + coefficient
    return {factors: n for factors, n in found.items() if n}


def _without_remainders(terms: Polynomial) -> Polynomial:
    """Replace `n * (i // n) + i % n` by `i`, which Triton does not do."""
    for factors, coefficient in list(terms.items()):
        for factor in factors:
            if not (remainder := re.fullmatch(r"(i\d) % (\d+)", factor)):
                continue
            name, size = remainder.groups()
            quotient, whole = (
                tuple(sorted(new if x == factor else x for x in factors))
                for new in (f"{name} // {size}", name)
            )
            if factors in terms and terms.get(quotient) == coefficient * int(size):
                del terms[factors], terms[quotient]
                terms[whole] = terms.get(whole, 0) + coefficient
    return terms


def _sum(terms: list[ast.expr]) -> ast.expr:
    return reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), terms) if terms else ast.Constant(0)


def unexpanded(terms: Polynomial) -> ast.expr:
    """Return the tree of a polynomial."""
    products = (" * ".join([str(n), *(f"({x})" for x in key)]) for key, n in terms.items())
    return _sum([*map(parse, products)])


class Formulas:
    """Writes indices as trees over coordinates `i0, i1, …` and values, which are `v0, v1, …`."""

    def __init__(self, ranges: Ranges):
        self.ranges = ranges
        self.values: dict[str, SSAValue] = {}
        self._names: dict[SSAValue, str] = {}

    def name(self, value: SSAValue) -> str:
        name = self._names.setdefault(value, f"v{len(self._names)}")
        self.values[name] = value
        return name

    def tree(self, value: SSAValue) -> ast.expr:
        """Expand an index as far as it is a tile, or is computed inside a loop or a branch."""
        if (number := constant_index(value)) is not None:
            return parse(str(number))
        op = value.owner
        if isinstance(op, tile.BroadcastOp) and isinstance(op.source.owner, tile.IndexOp):
            return self.tree(op.source)
        if not isinstance(op, tile.IndexOp):
            return ast.Name(self.name(value))
        if isinstance(op.parent_op(), tile.ProgramOp) and not tile.is_block_tile(value):
            return ast.Name(self.name(value))
        return self.formula(op)

    def formula(self, op: tile.IndexOp) -> ast.expr:
        trees = {f"x{n}": self.tree(x) for n, x in enumerate(op.inputs)}
        trees |= {f"i{n}": parse("0") for n, size in enumerate(result_shape(op)) if size == 1}
        return substituted(op.formula.data.tree(), trees)

    def _numbered(self, tree: ast.expr) -> tuple[ast.expr, list[SSAValue]]:
        names = [name for name in names_in(tree) if name[0] == "v"]
        renamed = substituted(tree, {name: ast.Name(f"x{n}") for n, name in enumerate(names)})
        return renamed, [self.values[name] for name in names]

    def range(self, tree: ast.expr, shape: tuple[int, ...]) -> Range:
        renamed, operands = self._numbered(tree)
        return formula_range(renamed, [self.ranges[x] for x in operands], shape)

    def op(self, tree: ast.expr, result_type: Attribute) -> tile.IndexOp:
        renamed, operands = self._numbered(self.simplified(tree))
        return tile.IndexOp.of(
            operands, [result_type], tile.IndexFormula.parse(ast.unparse(renamed))
        )

    def build(self, tree: ast.expr, result_type: Attribute, before: Operation) -> SSAValue:
        Rewriter.insert_op(op := self.op(tree, result_type), InsertPoint.before(before))
        return op.result

    def is_closed(self, value: SSAValue) -> bool:
        """Return whether a tile of indices depends on nothing but coordinates and scalars."""
        names = (name for name in names_in(self.tree(value)) if name[0] == "v")
        return not any(tile.is_block_tile(self.values[name]) for name in names)

    def in_loop(self, tree: ast.expr) -> bool:
        """Return whether a tree mentions a loop's counter."""
        return any(loop_counted_by(self.values[x]) for x in names_in(tree) if x[0] == "v")

    def simplified(self, tree: ast.expr) -> ast.expr:
        """Multiply sums out, with what no loop changes first, so that a compiler can hoist it."""
        match tree:
            case ast.BinOp(_, ast.Add() | ast.Sub() | ast.Mult()) | ast.UnaryOp():
                groups: tuple[list[ast.expr], list[ast.expr]] = [], []
                for factors, number in _without_remainders(polynomial(tree)).items():
                    parts = [self.simplified(parse(factor)) for factor in factors]
                    parts[:0] = [parse(str(number))] * (number != 1 or not parts)
                    term = reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), parts)
                    groups[self.in_loop(term)].append(term)
                return _sum([_sum(group) for group in groups if group])
            case ast.BinOp(left, symbol, right):
                return ast.BinOp(self.simplified(left), symbol, self.simplified(right))
            case ast.Compare(left, symbols, [right]):
                return ast.Compare(self.simplified(left), symbols, [self.simplified(right)])
            case ast.Call(function, args):
                return ast.Call(function, [self.simplified(arg) for arg in args], [])
            case _:
                return tree
