"""Names softmaxes and norms. The op that completes one is the first whose term contains it."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...analyses.idioms.functions import number
from ...analyses.program import terms
from ...analyses.program.functions import functions_ending_in, outside_operands
from ...analyses.program.samples import loops_around
from ...analyses.program.terms import Term
from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from .groups import IdiomPattern, cone, does, downstream, escaping, is_named, suggest_name

_Arithmetic = (
    tile.MapOp
    | tile.ReduceOp
    | tile.FunctionOp
    | tile.ReshapeOp
    | tile.BroadcastOp
    | tile.PermuteOp
)
_NORMS = {
    "layer_norm": ("layer_norm", "(x - mean(x)) / sqrt(variance(x) + epsilon)"),
    "rms_norm": ("rms_norm", "x / sqrt(mean(x^2) + epsilon)"),
    "l2_norm": ("rms_norm", "x / sqrt(sum(x^2) + epsilon)"),
}
_SOFTMAX = "exp(x - max(x)) / sum(exp(x - max(x)))"


def _is_exp(op: Operation) -> bool:
    return does(op, "ex2") or (
        isinstance(op, tile.FunctionOp) and op.meaning.data.kind in ("exp", "exp2")
    )


def _reduces(op: Operation, combiner: str) -> bool:
    return isinstance(op, tile.ReduceOp) and op.reduction.data.combiner == combiner


def _size(value: SSAValue) -> int:
    return math.prod(shape_of(value))


def _meaning(kind: str, named: Term, formula: str, **facts: str) -> tile.Meaning:
    span = named.data
    axis = int(span.axis == span.order[-1]) if span.axis in span.order else -1
    return tile.Meaning(kind, axis, span.count, tuple(facts.items()), formula)


class _CompletingPattern(IdiomPattern):
    def completed(self, op: Operation, heads: Collection[str]) -> Term | None:
        """Return the softmax or norm that an op's result contains and its operands do not."""
        if not isinstance(op, tile.MapOp) or is_named(op):
            return None
        new = self.meaning[op.result].marks.difference(*(self.meaning[x].marks for x in op.inputs))
        return max((x for x in new if x.head in heads), key=lambda x: x.serial, default=None)


class NameOnlineSoftmax(IdiomPattern):
    """A loop keeps a maximum and a sum of exponentials, and rescales all that depends on them."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: scf.ForOp, rewriter: PatternRewriter) -> None:
        solved, body = self.meaning.loops[op], op.body.block
        sums = {
            n: x
            for n in solved.rescaled
            for part in terms.addends(self.meaning[op.results[n]])
            for x in terms.split(part)[1]
            if x.head == "sum" and all(f.head == "exp" for f in terms.split(x.args[0])[1])
        }
        if not sums or len(solved.maxima) != 1 or body.last_op is None:
            return
        top, yielded = solved.maxima[0], body.last_op.operands
        if any(solved.carried[top] in solved.yielded[n].marks for n in solved.unsolved):
            return

        def enters(value: SSAValue) -> bool:
            return isinstance(value.owner, _Arithmetic)

        before = cone([yielded[top]], body, enters)
        maxima = [x for x in before if _reduces(x, "max")]
        carried = [body.args[1 + n] for n in (top, *sums)]
        candidates = before | cone([yielded[n] for n in sums], body, enters)
        ops = {*maxima} | downstream([*carried, *(x.results[0] for x in maxima)], candidates)
        inputs = {x for inner in ops for x in outside_operands(inner)}
        scaled = (x.owner for x in inputs if isinstance(x.owner, tile.MapOp))
        ops |= {x for x in scaled if x.parent is body and inputs.issuperset(x.operands)}
        for value in (x for inner in ops if _is_exp(inner) for x in inner.results):
            suggest_name(value, "weights" if _size(value) > _size(carried[0]) else "rescale")
        for n, name in (top, "row_max"), *((n, "row_sum") for n in sums):
            for value in yielded[n], op.results[n]:
                suggest_name(value, name)
        _name_scores(ops)
        total = next(iter(sums.values()))
        meaning = _meaning("online_softmax", total, _SOFTMAX)
        # Under a causal mask, one block sweeps only a part of the row.
        width = self.meaning.axes.extent(total.data.axis) or meaning.width
        self.wrap(ops, tile.SoftmaxOp, replace(meaning, width=width), rewriter)


def _name_scores(ops: Collection[Operation]) -> None:
    inputs = [
        x
        for op in ops
        for x in outside_operands(op)
        if x.owner not in ops and tile.is_block_tile(x)
    ]
    if largest := max(inputs, key=_size, default=None):
        for value in (x for x in inputs if _size(x) == _size(largest)):
            if not isinstance(value.owner, tile.ReadOp | tile.GatherOp):
                suggest_name(value, "scores")


class NameSoftmax(_CompletingPattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (named := self.completed(op, ("softmax", "normalised"))) is None:
            return
        exponential = named.head == "softmax"
        weights = {*terms.split(terms.exp(named.args[0]) if exponential else named.args[0])[1]}

        def enters(value: SSAValue) -> bool:
            holds = not weights.isdisjoint(self.meaning[value].walk())
            return holds and isinstance(value.owner, _Arithmetic | tile.GemmOp)

        ops = cone(op.operands, op.parent, enters) | {op}
        if exponential:
            if not any(_reduces(x, "add") for x in ops) and _follows_online_softmax(op):
                return
            found = self._shift(ops)
            meaning = _meaning("softmax", named, _SOFTMAX if found else "exp(x) / sum(exp(x))")
        elif found := self._increasing(ops, named):
            meaning = _meaning("softmax", named, "f(x) / sum(f(x))", exponential="not exp")
        else:
            return
        if products := {x for x in ops if self._weighs(x, weights)}:
            # The division waits for a matmul, so the idiom is the weights and their sums.
            sums = [x.results[0] for x in ops - products if _reduces(x, "add")]
            later = downstream([*sums, *(x.results[0] for x in products)], ops)
            ops -= products | later - {x.owner for x in sums}
            for value in escaping(ops):
                suggest_name(value, "row_sum" if value in sums else "weights")
        elif len(terms.addends(self.meaning[op.results[0]])) > 1 and len(ops) > 1:
            ops.remove(op)  # An `fma` that divides also adds something else.
        _name_scores(ops | found)
        if not self.wrap(ops | found, tile.SoftmaxOp, meaning, rewriter):
            self.wrap([op], tile.SoftmaxOp, meaning, rewriter)

    def _weighs(self, op: Operation, weights: Collection[Term]) -> bool:
        """Return whether an op sums the products of the weights with something else."""
        if not isinstance(op, tile.ReduceOp) or len(op.inputs) - op.reduction.data.seeds < 2:
            return isinstance(op, tile.GemmOp)
        return any({*self.meaning[x].walk()}.isdisjoint(weights) for x in op.inputs[:2])

    def _shift(self, ops: Collection[Operation]) -> set[Operation]:
        """Return the ops that take a maximum and subtract it, before the exponentials."""

        def enters(value: SSAValue) -> bool:
            shifts = any(x.head == "max" for x in self.meaning[value].walk())
            return shifts and isinstance(value.owner, _Arithmetic)

        inputs = [x for op in ops if _is_exp(op) for x in outside_operands(op)]
        before = cone(inputs, next(iter(ops)).parent, enters)
        maxima = [op for op in before if _reduces(op, "max")]
        return {*maxima} | downstream((op.results[0] for op in maxima), before)

    def _increasing(self, ops: Collection[Operation], named: Term) -> set[Operation]:
        """Return the ops of f, if the weights are a positive, increasing f of one value."""
        found: set[Operation] = set()
        weights = [x for op in ops for x in op.results if self.meaning[x] is named.args[0]]
        for function in (f for x in weights for f in functions_ending_in(x)):
            y = function(np.linspace(-8, 8, 65))
            if (np.diff(y) >= 0).all() and 0 < y[0] < y[-1] and len(function.ops) > len(found):
                found = {*function.ops}
        return found


def _follows_online_softmax(op: Operation) -> bool:
    outermost = [op, *loops_around(op)][-1]
    sources = cone(outside_operands(outermost), outermost.parent, lambda _: True)
    inner = (x for source in sources for x in source.walk() if isinstance(x, tile.SoftmaxOp))
    return any(x.meaning.data.kind == "online_softmax" for x in inner)


class NameNorm(_CompletingPattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (named := self.completed(op, _NORMS)) is None:
            return
        x, epsilon = named.args
        parts = {*terms.split(x)[1]}

        def enters(value: SSAValue) -> bool:
            term = self.meaning[value]
            made_of_x = {*terms.split(term)[1]} == parts and terms.split(term)[1] == terms.split(x)[
                1
            ]
            return (
                isinstance(value.owner, _Arithmetic) and not made_of_x and parts <= {*term.walk()}
            )

        ops = cone(op.results, op.parent, enters) | {op}
        for value in (v for inner in ops for v in (*inner.results, *outside_operands(inner))):
            coefficient, factors = terms.split(self.meaning[value])
            if terms.subtract(x, self.meaning[value]).head == "mean":
                suggest_name(value, "centred")
            if coefficient == 1 and len(factors) == 1 and _size(value) < _size(op.results[0]):
                ((factor, exponent),) = factors.items()
                if exponent == -0.5 or (factor.head == "mean" and factor.args[0] is x):
                    suggest_name(value, "rstd" if exponent == -0.5 else "mean")
        while (user := op.results[0].get_user_of_unique_use()) and self._is_affine(user, op, named):
            ops.add(op := user)
        kind, formula = _NORMS[named.head]
        size = terms.as_number(epsilon)
        written = (
            number(size)
            if size is not None
            else epsilon.data
            if epsilon.head == "number"
            else "known at run time"
        )
        meaning = _meaning(kind, named, formula, epsilon=written)
        # Statistics that are also stored stay outside.
        stored = [value for value in escaping(ops) if value.owner is not op]
        rest = ops - cone(stored, op.parent, lambda value: value.owner in ops)
        for part in rest, {op}:
            if self.wrap(part, tile.NormOp, meaning, rewriter):
                return

    def _is_affine(self, user: Operation, op: Operation, named: Term) -> bool:
        """Return whether an op applies a gain or a bias: a vector along the normalised axis."""
        others = [self.meaning[x] for x in user.operands if x.owner is not op]
        vectors = bool(others) and all(
            [*x.axes] == [named.data.axis] and not x.marks for x in others
        )
        return vectors and does(user, "mul", "add", "fma") and user.parent is op.parent
