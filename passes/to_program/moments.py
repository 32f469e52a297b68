"""
Builds means and sums of squared deviations that were computed by updates, as in Welford's method.

Such a result is a polynomial in its inputs, so it is recognised by its value at a random point.
The program then has the plain sums, and is no longer exact.
"""

from collections.abc import Callable

import numpy as np

from ...analyses.number_formats import FORMATS, decode
from ...analyses.trace.elements import element_of
from ...analyses.trace.graph import Array, Kind
from ...dialects.tile import formula
from .builder import Builder, Request
from .reductions import reduced, term_tiles
from .trees import expand, family_of
from .values import Value, mapped, reshaped, splat


def _fma(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "fma": _fma,
}
_LEAST_DEPTH = 12
_MOST_ROOTS = 1024
_MOST_INPUT_STEPS = 2


class Samples:
    """The trace's f32 arithmetic over the reals, with a random number for every other element."""

    def __init__(self, builder: Builder):
        self._builder, elements = builder, builder.elements
        count = elements.trace.element_count
        self.depths = np.zeros(count, np.int32)
        """The longest chain of arithmetic that leads to each element."""
        self._values = np.zeros(count)
        for node in elements.nodes:
            kind = formula.operator(node.name) if node.kind is Kind.STEP and node.data else None
            if kind and kind.result == "f32" and kind.opcode in _ARITHMETIC:
                args = [self.resolved(x) for x in elements.args[node.time]]
                span = slice(node.start, node.start + node.count)
                with np.errstate(all="ignore"):
                    self._values[span] = _ARITHMETIC[kind.opcode](*map(self.of, args))
                self.depths[span] = 1 + np.maximum.reduce([self.depth_of(x) for x in args])

    def resolved(self, references: Array) -> Array:
        return self._builder.indices.folded(self._builder.resolved(references, ()), 32)

    def depth_of(self, references: Array) -> Array:
        return self.depths[element_of(references)]

    def of(self, references: Array) -> Array:
        constants = decode((~references.clip(max=-1)).astype(np.uint32), FORMATS["f32"])
        random = 1 + (self._builder.indices.of(references) >> np.uint64(11)) / 2.0**50
        computed = np.where(self.depth_of(references), self._values[element_of(references)], random)
        return np.where(references < 0, constants, computed)

    def inputs(self, root: Array, depth: int) -> Array:
        """Return the distinct elements of at most this depth that one element is made from."""
        cones, found, seen = (
            self._builder.cones,
            list[Array](),
            np.zeros(len(self.depths), np.bool_),
        )
        while len(root):
            inner = self.depth_of(root) > depth
            found.append(root[~inner])
            root = root[inner & ~seen[element_of(root)]]
            seen[element_of(root)] = True
            args = np.concatenate([cones.arg(root, n) for n in range(3)])
            args = self.resolved(np.unique(args[args >= 0])) if len(root) else root
            root = args[args >= 0]
        inputs = np.unique(np.concatenate(found))
        return inputs[np.unique(self.of(inputs), return_index=True)[1]]


class Moments:
    """A rule that keeps its samples between requests."""

    def __init__(self) -> None:
        self._samples: Samples | None = None

    def __call__(self, builder: Builder, request: Request) -> Value | None:
        roots = request.references[request.known]
        _, name = builder.elements.kinds[builder.cones.main_label(roots)]
        small = not request.scope and len(roots) <= _MOST_ROOTS and request.element == "f32"
        if not small or not name.startswith(("add", "fma")):
            return None
        samples = self._samples = self._samples or Samples(builder)
        if samples.depth_of(roots).min() < _LEAST_DEPTH:
            return None
        for depth in range(_MOST_INPUT_STEPS + 1):
            if (
                order := _order(samples, roots[-1:], samples.inputs(roots[-1:], depth)[None])
            ) is None:
                continue
            if _is_plain_sum(builder, roots[-1:], len(samples.inputs(roots[-1:], depth))):
                return None
            rows = [samples.inputs(root, depth) for root in roots[:, None]]
            if len({*map(len, rows)}) == 1 and _order(samples, roots, np.stack(rows)) == order:
                return _moment(builder, request, np.stack(rows), order)
        return None


def _is_plain_sum(builder: Builder, root: Array, count: int) -> bool:
    """Return whether an element is a sum of so many terms, which a program can state exactly."""
    family = family_of(builder, builder.cones.main_label(root))
    trees = family and expand(builder, family, root, whole=True)
    return trees is not None and (trees.leaves >= 0).sum() == count


def _order(samples: Samples, roots: Array, inputs: Array) -> int | None:
    """Return 1 if the roots are their inputs' means, and 2 if their sums of squared deviations."""
    x = samples.of(inputs)
    for order, wanted in enumerate((x.mean(axis=1), x.var(axis=1) * x.shape[1]), 1):
        if x.shape[1] >= _LEAST_DEPTH and np.allclose(samples.of(roots), wanted, rtol=2e-6, atol=0):
            return order
    return None


def _moment(builder: Builder, request: Request, inputs: Array, order: int) -> Value:
    inputs = np.take_along_axis(inputs, np.argsort(builder.cones.positions(inputs)), axis=1)
    x = term_tiles(builder, request, inputs, "f32")
    total = reduced("add", "add.rn.f32", [x])
    count = splat(formula.encode(inputs.shape[1], "f32") or 0, "f32", ())
    made = mapped("div.rn.f32", [total, count], "f32", total.shape)
    if order == 2:
        deviation = mapped("sub.rn.f32", [x, made], "f32", x.shape)
        made = reduced("add", "add.rn.f32", [deviation, deviation])
    builder.exact, made.source = False, request.source
    builder.settle(request)
    return reshaped(made, request.shape)
