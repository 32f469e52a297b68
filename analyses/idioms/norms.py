"""RMS norm and LayerNorm: x, perhaps less its mean, over the root of its row's sum of squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..elements.nodes import Node, core
from ..elements.numeric import Trial
from ..elements.reductions import Total, term_of
from .coverage import Cover, part_of_row
from .divisions import Divisions, Scaled, Scaling, Statistic, factors, finished
from .functions import number
from .idiom import Idiom

_NARROWEST = 8
"""Anything less is more likely the length of a vector in space."""


@dataclass(frozen=True)
class _Variance:
    """`squares / count + epsilon`, perhaps less the square of the mean."""

    squares: Total
    means: dict[Node, Total]
    subtracts_mean: bool
    count: float
    epsilon: float | None
    """None if it is known only at run time."""
    constant: bool
    """Whether `count` is known before the kernel runs."""


def _variance(node: Node, statistic: Statistic) -> _Variance | None:
    roots = [
        root
        for root, total in statistic.totals.items()
        if all(len(term) == 2 and term[0] is term[1] for term in total.terms)
    ]
    if len(roots) != 1 or len(statistic.totals) > 2:
        return None
    means = statistic.totals.copy()
    squares = means.pop(roots[0])
    given = {roots[0]: np.array([0.0, 1024.0, 2048.0, 2048.0])}
    trial = Trial(statistic.steps, given | dict.fromkeys(means, np.array([0.0, 0.0, 0.0, 32.0])))
    if (values := trial[node]) is None:
        return None
    none, some, twice, with_mean = values
    if not (some > none and abs(twice - 2 * some + none) < 0.03 * twice):
        return None
    count = 1024 / (some - none)
    written = any(none in step.constants for step in statistic.steps)
    epsilon = none + squares.offset / count if written or not trial.inputs else None
    arbitrary = any(np.isclose(count, Trial.ARBITRARY**power, rtol=0.01) for power in (1, -1))
    return _Variance(squares, means, with_mean < twice, count, epsilon, not arbitrary)


def _mean_in(divisions: Divisions, value: Node) -> tuple[Node, Statistic] | None:
    """If a value is x less a multiple of the sum of x: x, and that multiple."""
    for x in value.variables if value.opcode in ("sub", "add", "fma") else ():
        for other in (arg for arg in value.variables if arg is not x):
            mean = divisions.statistic(other, divisions.sums)
            if [total.sort for total in mean.totals.values()] == [divisions.sort(term_of(x))]:
                return x, Statistic(mean.totals, [*mean.steps, value])
    return None


def _is_mean(divisions: Divisions, scaling: Scaling, means: dict[Node, Total]) -> bool:
    if not means or any(_mean_in(divisions, factor) for factor in factors(scaling.factor)):
        return False
    return divisions.statistic(scaling.factor, divisions.sums).totals.keys() == means.keys()


def _uncentred(
    divisions: Divisions, scalings: Sequence[Scaling], means: dict[Node, Total]
) -> tuple[list[Scaling], list[Node]]:
    """Where the squares are of x itself: the scalings as of x, and the steps that centre it."""
    bare: list[Scaling] = []
    steps: list[Node] = []
    for scaling in scalings:
        for factor in factors(scaling.factor):
            if found := _mean_in(divisions, factor):
                bare.append(replace(scaling, factor=found[0]))
                steps += found[1].steps
    # Or x and its mean are scaled apart.
    apart = not bare and any(_is_mean(divisions, scaling, means) for scaling in scalings)
    return list(scalings) if apart else bare, steps


def norm_at(divisions: Divisions, root: Node) -> Idiom | None:
    statistic = divisions.found[root]
    if (variance := _variance(root.args[0], statistic)) is None:
        return None
    values = {term[0] for term in variance.squares.terms}
    scalings = applied = divisions.scalings(root, inverted=root.opcode == "rsqrt")
    means, centring = variance.means.copy(), list[Node]()
    if means:
        scalings, centring = _uncentred(divisions, scalings, means)
    else:
        for _, mean in filter(None, (_mean_in(divisions, value) for value in values)):
            means |= mean.totals
            centring += mean.steps
    scaled = divisions.of_terms(scalings, {(value,) for value in values}, lambda n: (core(n),))
    if not scaled.scalings:
        scaled = Scaled(applied, Cover(fault="what it scales is not what its variance is of"))
    if variance.means and not variance.subtracts_mean:
        scaled = Scaled(applied, Cover(fault="the variance does not subtract the mean's square"))
    if not scaled.scalings:
        return None

    cover = scaled.fault
    for total in (*means.values(), variance.squares):
        cover = cover if cover and cover.fault else divisions.cover(total, root, scaled)
    if cover is None or (cover.width or _NARROWEST) < _NARROWEST:
        return None
    if cover.width and variance.constant and variance.count > 1.5 * cover.width:
        whole = round(variance.count / cover.width) * cover.width
        cover = part_of_row(cover.width, whole) if abs(variance.count / whole - 1) < 0.02 else cover

    squared = (user for value in values for user in value.users if user.opcode == "mul")
    nodes = {
        *statistic.steps,
        *centring,
        *(n for n in squared if term_of(n) in variance.squares.terms),
    }
    nodes.update(*(total.nodes() for total in (variance.squares, *means.values())))
    nodes.update(*(scaling.path for scaling in applied))
    of_elements = [s for s in applied if not _is_mean(divisions, s, means)]
    return finished(_described(root, variance, bool(means), nodes, of_elements, scaled), cover)


def _described(
    root: Node,
    variance: _Variance,
    centred: bool,
    nodes: set[Node],
    applied: Sequence[Scaling],
    scaled: Scaled,
) -> Idiom:
    own = {scaling.product for scaling in scaled.scalings}
    products = {scaling.product for scaling in applied}
    onward = {u for p in products for n in (p, *p.users) if core(n) is p for u in n.users}
    gain = products != own or any(
        len(node.variables) > 1 and node.opcode in ("mul", "fma") for node in onward - nodes
    )
    gain = gain or any(len(list(factors(scaling.factor))) > 2 for scaling in scaled.scalings)
    bias = any(node.opcode in ("fma", "add") for node in products | onward)
    averaged = abs(variance.count - 1) > 0.02
    x = "(x - mean(x))" if centred else "x"
    formula = f"{x} / sqrt({'mean' if averaged else 'sum'}({x}^2) + epsilon)"
    unknown = "known at run time"
    facts = {
        "epsilon": unknown if variance.epsilon is None else number(variance.epsilon),
        "divisor": f"{variance.count:.4g}" if variance.constant else unknown,
        "root": "rsqrt" if root.opcode == "rsqrt" else "sqrt and divide",
        "variance": "E[x^2] - E[x]^2" if variance.means else "two passes" * centred,
        "gain": "yes" if gain else "no",
        "bias": "yes" if bias else "no",
    }
    kind = "layer_norm" if centred else "rms_norm"
    return Idiom(kind, nodes, formula + " * gain" * gain + " + bias" * bias, facts)
