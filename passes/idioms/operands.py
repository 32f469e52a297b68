"""Names what is done to the operands and results of matrix products."""

from collections.abc import Iterator
from itertools import permutations, product

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...analyses.program import terms
from ...analyses.program.functions import outside_operands
from ...analyses.program.terms import Term
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS, is_float
from .groups import IdiomPattern, Rearranging, cone, does, escaping, is_named, step_of, suggest_name

_Reading = tile.ReadOp | tile.GatherOp


class NameMask(IdiomPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        if (band := self.meaning.bands.get((op, 0))) and not is_named(op):
            meaning = tile.Meaning(band.kind, formula=f"keeps {band}")
            self.wrap([op], tile.MaskOp, meaning, rewriter)


class NameBias(IdiomPattern):
    """A vector is added to a matrix product, or is where its accumulator starts."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if is_named(op) or not isinstance(op, tile.MapOp | tile.BroadcastOp):
            return
        if does(op, "add", "fma"):
            parts = terms.addends(self.meaning[op.result])
            products = list(_products(self.meaning[op.result]))
            # The op that adds the bias has no operand in which it already meets the product.
            sums = [terms.addends(self.meaning[x]) for x in op.operands]
            vectors = [p for p in parts if not any(p in own and len(own) > 1 for own in sums)]
            axes = [x.data.order[::2] for x in products]
        else:
            vectors = [self.meaning[op.result]] if isinstance(op, tile.BroadcastOp) else []
            axes = [self.meaning.axes.of(x.result)[-2:] for x in _accumulating_from(op.result)]
        for vector in filter(None, map(_vector, vectors)):
            for pair in axes:
                if vector.data.order[0] in pair:
                    axis = int(vector.data.order[0] == pair[1])
                    formula = "x + bias" + ("" if axis else "[:, None]")
                    self.wrap(
                        [op], tile.BiasOp, tile.Meaning("bias", axis, formula=formula), rewriter
                    )
                    return


def _products(term: Term, depth: int = 2) -> Iterator[Term]:
    """Yield the matrix products of a sum. A factor may scale several pieces of k together."""
    for x in (x for part in terms.addends(term) for x in terms.split(part)[1]):
        if x.head == "matmul":
            yield x
        elif x.head == "add" and depth > 1:
            yield from _products(x, depth - 1)


def _vector(term: Term) -> Term | None:
    """Return the array of one axis that a term is a multiple of, if it is."""
    varying = [(x, n) for x, n in terms.split(term)[1].items() if x.axes]
    x, exponent = varying[0] if len(varying) == 1 else (term, 0)
    arrays = [leaf for leaf in x.walk() if leaf.head == "array"]
    if exponent != 1 or len(arrays) != 1 or x.head not in ("array", "rearranged"):
        return None
    axes = tuple(axis for axis in x.axes if isinstance(axis, int))
    return terms.make("array", data=arrays[0].data._replace(order=axes)) if len(axes) == 1 else None


def _accumulating_from(value: SSAValue) -> Iterator[tile.GemmOp]:
    for use in value.uses:
        if isinstance(user := use.operation, tile.GemmOp) and user.c is value:
            yield user
        elif isinstance(user, scf.ForOp):
            yield from _accumulating_from(user.body.block.args[use.index - 2])


class NameDequantise(IdiomPattern):
    """Narrow codes from memory become floats, on their way to a product or back to memory."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, tile.GemmOp):
            for value in dict.fromkeys((op.a, op.b)):
                self._name(value, False, rewriter)
        elif isinstance(op, tile.ReduceOp) and len(op.inputs) - op.reduction.data.seeds == 2:
            for value in dict.fromkeys(op.inputs[:2]):
                self._name(value, True, rewriter)
        elif isinstance(op, tile.WriteOp | tile.ScatterOp):
            self._name(op.tile, True, rewriter)

    def _name(self, value: SSAValue, needs_scale: bool, rewriter: PatternRewriter) -> None:
        while isinstance(value.owner, tile.PermuteOp):
            value = value.owner.source
        result = tile.block_tile_of(value)
        if (
            not isinstance(op := value.owner, Operation)
            or not is_float(result.element)
            or is_named(op)
        ):
            return
        ops = cone([value], op.parent, lambda x: isinstance(x.owner, tile.MapOp | Rearranging))
        steps = list(filter(None, map(step_of, ops)))
        inputs = {x for inner in ops for x in outside_operands(inner) if x.owner not in ops}
        leaves = {leaf for x in inputs for leaf in self.meaning[x].walk()}
        if any(isinstance(x.data, terms.Span) or x.head == "carried" for x in leaves):
            return
        arrays = [x for x in inputs if isinstance(x.owner, _Reading)]
        unpacks = any(
            step.opcode in ("and", "lop3", "shr", "bits", "prmt", "bfe") for step in steps
        )
        codes = [
            x
            for x in arrays
            if (held := tile.block_tile_of(x)).bits <= 8 or (unpacks and not is_float(held.element))
        ]
        scales = [x for x in inputs if x not in codes and is_float(tile.block_tile_of(x).element)]
        scaled = scales and any(
            step.opcode in ("mul", "fma") and is_float(step.source) for step in steps
        )
        integers = any(not is_float(tile.block_tile_of(x).element) for x in codes)
        narrow = TYPE_BITS[result.element] <= 8
        if (
            codes
            and not narrow
            and (scaled or (integers and not needs_scale))
            and escaping(ops) == [value]
        ):
            suggest_name(value, "weights")
            self.wrap(ops, tile.DequantiseOp, tile.Meaning("dequantise"), rewriter)


class NameRope(IdiomPattern):
    """
    Two values are x * cos - y * sin and y * cos + x * sin. Or one is x * cos + y * sin, where y is
    x with its halves swapped and one of them negated.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        if is_named(op) or not does(op, "sub", "add", "fma") or op.parent is None:
            return
        for x, cos, y, sin, sign in _rotations(self.meaning[op.result]):
            results: list[SSAValue] = [op.result]
            if sign < 0:
                other = terms.add(terms.product(y, cos), terms.product(x, sin))
                sums = (o.results[0] for o in op.parent.ops if does(o, "add", "fma"))
                results += [value for value in sums if self.meaning[value] is other][:1]
            if results[1:] or (sign > 0 and _swaps_and_negates(y)):
                return self._name(
                    op.parent, results, {x: "x", y: "y", cos: "cos", sin: "sin"}, rewriter
                )

    def _name(
        self,
        block: Block,
        results: list[SSAValue],
        inputs: dict[Term, str],
        rewriter: PatternRewriter,
    ) -> None:
        def enters(value: SSAValue) -> bool:
            return isinstance(value.owner, tile.MapOp) and self.meaning[value] not in inputs

        ops = cone(results, block, enters)
        for value in (x for op in ops for x in op.operands):
            if name := inputs.get(self.meaning[value]):
                suggest_name(value, name)
        for value, name in zip(results, ("new_x", "new_y"), strict=False):
            suggest_name(value, name)
        formula = "(x * cos - y * sin, y * cos + x * sin)"
        self.wrap(ops, tile.RopeOp, tile.Meaning("rope", formula=formula), rewriter)


def _rotations(term: Term) -> Iterator[tuple[Term, Term, Term, Term, float]]:
    """Yield each way to read a term as x * cos + sign * y * sin, where x and y are of one array."""
    parts = terms.addends(term)
    factors = {part: terms.split(part)[1] for part in parts}
    if len(parts) != 2 or any(list(own.values()) != [1, 1] for own in factors.values()):
        return
    for first, second in permutations(parts):
        pairs = product(permutations(factors[first]), permutations(factors[second]))
        for (x, cos), (y, sin) in pairs if parts[first] == 1 == abs(parts[second]) else ():
            # Any product of complex numbers has this form, so the angles must show as such.
            angles = cos.axes < x.axes or cos.head == "cos" or _sources(cos) != _sources(sin)
            if angles and cos.axes and cos is not sin and _sources(x) == _sources(y):
                yield x, cos, y, sin, parts[second]


def _sources(term: Term) -> set[str]:
    return {leaf.data.name for leaf in term.walk() if leaf.head == "array"}


def _swaps_and_negates(term: Term) -> bool:
    """Return whether a term joins two parts, or chooses between them, and negates one."""
    joins = (x.args[-2:] for x in term.walk() if x.head in ("rearranged", "where"))
    return any(sorted(terms.split(arg)[0] for arg in args) == [-1, 1] for args in joins)
