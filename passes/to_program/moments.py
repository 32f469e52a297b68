"""
Builds statistics that each thread updates element by element: Welford's mean and sum of squared
deviations, and the sum of an online softmax.

They are recognised by their values at a random point. The program then has the plain sums, and
is no longer exact.
"""

import math
from collections.abc import Callable

import numpy as np

from ...analyses.exact_functions import EXACT_COMPARISONS, EXACT_FUNCTIONS, EXPONENT_OF_ONE
from ...analyses.number_formats import FORMATS, decode
from ...analyses.trace.elements import element_of
from ...analyses.trace.graph import FALSE, Array, Kind, Node
from ...dialects.tile import formula
from .builder import Builder, Request
from .reductions import reduced, term_tiles
from .trees import expand, family_of
from .values import Value, mapped, reshaped, splat


def _select(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


def _saturated(x: Array) -> Array:
    return x.clip(0, 1)


def _power_of_two(x: Array, *_: Array) -> Array:
    return np.exp2(x - EXPONENT_OF_ONE)


_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "max", "min", "ex2", "fma")
_ORDERS = ("lt", "le", "gt", "ge")
_STATISTICS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda x: x.mean(axis=1),
    "squares": lambda x: x.var(axis=1) * x.shape[1],
    "exp": lambda x: np.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1),
    "exp2": lambda x: np.exp2(x - x.max(axis=1, keepdims=True)).sum(axis=1),
}
_LEAST_DEPTH = 12
_FEWEST_MERGES = 5
_MOST_ROOTS = 1 << 16
_MOST_INPUT_STEPS = 2


class Samples:
    """The trace's f32 arithmetic over the reals, with a random number for every other element."""

    def __init__(self, builder: Builder):
        self._builder, elements = builder, builder.elements
        count = elements.trace.element_count
        self.depths = np.zeros(count, np.int32)
        """The longest chain of arithmetic that leads to each element."""
        self._values = np.zeros(count)
        for node in (x for x in elements.nodes if not builder.loops.place(x.iterations).scope):
            if node.kind is Kind.STEP and node.data and (function := self._function(node)):
                args = [self.resolved(x) for x in elements.args[node.time]]
                span = slice(node.start, node.start + node.count)
                with np.errstate(all="ignore"):
                    self._values[span] = function(*map(self.of, args))
                self.depths[span] = 1 + np.maximum.reduce([self.depth_of(x) for x in args])

    def _function(self, node: Node) -> Callable[..., Array] | None:
        kind = formula.operator(node.name)
        if node.name == "selp.b32":  # Two sums may be joined in the order of their maxima.
            return _select if self.depth_of(node.args[2]).all() else None
        if kind.opcode in ("shl", "bits"):
            near = np.abs(self.of(node.args[0]) - EXPONENT_OF_ONE) < 128
            return _power_of_two if (node.args[1] == ~23).all() and near.all() else None
        if kind.source != "f32" or len(node.args) > 2 + (kind.opcode == "fma"):
            return None
        if kind.opcode == "setp":
            order = kind.modifiers[0][:2]
            return EXACT_COMPARISONS[order] if order in _ORDERS else None
        if kind.opcode == "cvt":
            return _saturated if "sat" in kind.modifiers and kind.result == "f32" else None
        return EXACT_FUNCTIONS[kind.opcode] if kind.opcode in _ARITHMETIC else None

    def resolved(self, references: Array) -> Array:
        """Unlike the builder, take each element's side of a mask that cuts through a tile."""
        cones, folded = self._builder.cones, self._builder.indices.folded
        while True:
            references = self._builder.resolved(references, ())
            a, b, tests = (cones.arg(references, n) for n in range(3))
            tests = folded(tests, 1)
            if not (known := cones.selects[cones.labels(references)] & (tests < 0)).any():
                return folded(references, 32)
            references = np.where(known, np.where(tests == FALSE, b, a), references)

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
        _, step = builder.elements.kinds[builder.cones.main_label(roots)]
        small = not request.scope and len(roots) <= _MOST_ROOTS and request.element == "f32"
        if not small or not step.startswith(("add", "fma")):
            return None
        samples = self._samples = self._samples or Samples(builder)
        if samples.depth_of(roots).min() < _LEAST_DEPTH:
            return None
        for depth in range(_MOST_INPUT_STEPS + 1):
            inputs = samples.inputs(roots[-1:], depth)
            if (name := _statistic(samples, roots[-1:], inputs[None])) is None:
                continue
            if _is_plain_sum(builder, roots[-1:], len(inputs)):
                return None
            builder.exact = False
            # Lanes that merge in different orders end with the same number but for rounding.
            builder.identify(roots, samples.of(roots).astype(np.float32))
            rows = [samples.inputs(root, depth) for root in roots[:, None]]
            if len({*map(len, rows)}) == 1 and _statistic(samples, roots, np.stack(rows)) == name:
                return _plainly(builder, request, np.stack(rows), name)
        _unroll_before_merges(builder, roots[-1:])
        return None


def _unroll_before_merges(builder: Builder, root: Array) -> None:
    """
    Unroll a loop whose results meet many divisions on their way to `root`. Those are likely to be
    merges of Welford's moments, which `Samples` can only evaluate outside loops.
    """
    elements, loops = builder.elements, builder.loops
    work, divisions, last = {int(elements.node_of(root)[0])}, 0, None
    for node in reversed(elements.nodes):
        if node.time not in work:
            continue
        if node.kind is Kind.PRODUCT:
            return
        if scope := loops.place(node.iterations).scope:
            last = last or scope[0]
        else:
            divisions += node.name.startswith(("div", "rcp"))
        work.update(elements.inputs[node.time])
    if last and divisions >= _FEWEST_MERGES:
        builder.choices.unroll(last.loop)


def _is_plain_sum(builder: Builder, root: Array, count: int) -> bool:
    """Return whether an element is a sum of so many terms, which a program can state exactly."""
    family = family_of(builder, builder.cones.main_label(root))
    trees = family and expand(builder, family, root, whole=True)
    return trees is not None and (trees.leaves >= 0).sum() == count


@np.errstate(all="ignore")
def _statistic(samples: Samples, roots: Array, inputs: Array) -> str | None:
    """Return the key in `_STATISTICS` of what the roots are of their rows of inputs."""
    x, found = samples.of(inputs), samples.of(roots)
    for name, statistic in _STATISTICS.items() if x.shape[1] >= _LEAST_DEPTH else ():
        if np.allclose(found, statistic(x), rtol=2e-6, atol=0):
            return name
    return None


def _plainly(builder: Builder, request: Request, inputs: Array, name: str) -> Value:
    inputs = np.take_along_axis(inputs, np.argsort(builder.cones.positions(inputs)), axis=1)
    x = term_tiles(builder, request, inputs, "f32")

    def step(mnemonic: str, first: Value, *others: Value | float) -> Value:
        args = (
            y if isinstance(y, Value) else splat(formula.encode(y, "f32") or 0, "f32", ())
            for y in others
        )
        return mapped(mnemonic, [first, *args], "f32", first.shape)

    if name.startswith("exp"):
        lowered = step("sub.rn.f32", x, reduced("max", "max.f32", [x]))
        exponent = lowered if name == "exp2" else step("mul.rn.f32", lowered, math.log2(math.e))
        made = reduced("add", "add.rn.f32", [step("ex2.approx.f32", exponent)])
    else:
        made = step("div.rn.f32", reduced("add", "add.rn.f32", [x]), inputs.shape[1])
    if name == "squares":
        made = reduced("add", "add.rn.f32", [step("sub.rn.f32", x, made)] * 2)
    made.source = request.source
    builder.settle(request)
    return reshaped(made, request.shape)
