"""RMS norm and LayerNorm: x, perhaps less its mean, over the root of its row's sum of squares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..elements.nodes import Node, cone, core, in_order
from ..elements.numeric import Samples, Trial
from ..elements.reductions import Term, Total, Totals, is_square, term_of
from .coverage import NARROWEST, Cover, part_of_row
from .divisions import Divisions, Scaled, Scaling, Statistic, factors, finished
from .functions import number
from .idiom import AT_RUN_TIME, Idiom


@dataclass(frozen=True)
class _Epsilon:
    """What keeps a divisor from zero."""

    value: float | None = 0.0
    """None if it is known only at run time."""
    is_floor: bool = False
    """Whether it is a lower bound, and not added."""

    def __bool__(self) -> bool:
        return self.value != 0

    def __str__(self) -> str:
        return AT_RUN_TIME if self.value is None else number(self.value)

    def applied(self, text: str, name: str) -> str:
        return text if not self else f"max({text}, {name})" if self.is_floor else f"{text} + {name}"


@dataclass(frozen=True)
class _Variance:
    """`squares / count` with an epsilon, perhaps less the square of the mean."""

    squares: Total
    means: dict[Node, Total]
    subtracts_mean: bool
    count: float
    epsilon: _Epsilon
    constant: bool
    """Whether `count` is known before the kernel runs."""
    outer: _Epsilon = field(default_factory=_Epsilon)
    """An epsilon that is applied to the root."""


@dataclass
class _Centring:
    """The subtraction of a mean from some elements."""

    means: dict[Node, Total] = field(default_factory=dict[Node, Total])
    steps: list[Node] = field(default_factory=list[Node])
    elements: list[Node] = field(default_factory=list[Node])

    def add(self, other: _Centring) -> None:
        self.means |= other.means
        self.steps += other.steps
        self.elements += other.elements


def _has_fixed_slope(node: Node, steps: Sequence[Node], given: Mapping[Node, Samples]) -> bool:
    """Return whether a node's rise between two samples is the same whatever a trial makes up."""
    trials = Trial(steps, given), Trial(steps, given, lambda _: Trial.ARBITRARY / 2)
    rises = [values[2] - values[1] for trial in trials if (values := trial[node]) is not None]
    return bool(np.isclose(rises[0], rises[-1], rtol=0.05, atol=0))


def _epsilon(at_zero: float, steps: Sequence[Node], trial: Trial, offset: float = 0.0) -> _Epsilon:
    """Return the epsilon of some steps, given their value for a sum of zero."""
    written = any(at_zero in step.constants for step in steps)
    known = at_zero == 0 or written or not trial.inputs
    is_floor = any(step.opcode == "max" and step.constants != [0] for step in steps)
    return _Epsilon(float(at_zero + offset) if known else None, is_floor)


def _variance(node: Node, statistic: Statistic) -> _Variance | None:
    roots = [root for root, total in statistic.totals.items() if all(map(is_square, total.terms))]
    if len(roots) != 1 or len(statistic.totals) > 2:
        return None
    means = statistic.totals.copy()
    squares = means.pop(roots[0])
    given = {roots[0]: np.array([0.0, 1024.0, 2048.0, 2048.0])}
    given |= dict.fromkeys(means, np.array([0.0, 0.0, 0.0, 32.0]))
    trial = Trial(statistic.steps, given)
    if (values := trial[node]) is None:
        return None
    none, some, twice, with_mean = values
    if not (some > none and abs(twice - 2 * some + none) < 0.03 * twice):
        return None
    count = 1024 / (twice - some)
    epsilon = _epsilon(none, statistic.steps, trial, squares.offset / count)
    constant = _has_fixed_slope(node, statistic.steps, given)
    return _Variance(squares, means, with_mean < twice, count, epsilon, constant)


def _after_root(root: Node, variance: _Variance, scaling: Scaling) -> _Variance | None:
    """Take in what happens between a square root and the division by it: a factor, an epsilon."""
    path = scaling.path
    end = next((n for n, node in enumerate(path) if node.opcode in ("div", "rcp")), 0)
    steps = [node for node in path[1:end] if node.opcode in ("add", "max", "mul", "fma")]
    if not steps:
        return variance
    given = {root: np.array([0.0, 64.0, 128.0])}
    trial = Trial(path[:end], given)
    if (values := trial[path[end - 1]]) is None or not values[2] > values[1]:
        return None
    square = float((values[2] - values[1]) / 64) ** 2
    square = 1.0 if abs(square - 1) < 0.03 else square
    inner = variance.epsilon
    constant = _has_fixed_slope(path[end - 1], path[:end], given)
    value = inner.value and (inner.value * square if constant else None)
    return replace(
        variance,
        count=variance.count / square,
        constant=variance.constant and constant,
        epsilon=replace(inner, value=value),
        outer=_epsilon(values[0], steps, trial),
    )


class _Norm:
    """Tries to read one square root as the divisor of a norm."""

    def __init__(self, divisions: Divisions, root: Node, variance: _Variance):
        self.divisions, self.root, self.variance = divisions, root, variance
        self.welford = divisions.found[root].welford
        self.means: Totals = self.welford.means if self.welford else divisions.sums
        self.applied = divisions.scalings(root, inverted=root.opcode == "rsqrt")
        self.values = {term[0] for term in variance.squares.terms}
        self.centring = _Centring(variance.means.copy())

    def _term(self, x: Node) -> Term:
        return (core(x),) if self.welford else term_of(x)

    def _mean_in(self, value: Node) -> _Centring | None:
        """Match x less a multiple of the sum of x."""
        divisions = self.divisions
        for x in value.variables if value.opcode in ("sub", "add", "fma") else ():
            for other in (arg for arg in value.variables if arg is not x):
                mean = divisions.statistic(other, self.means)
                totals, sort = list(mean.totals.values()), divisions.sort(self._term(x))
                if len(totals) == 1 and (
                    totals[0].sort == sort
                    or divisions.is_reloaded(x, lambda n, t=totals[0]: self._term(n) in t.terms)
                ):
                    return _Centring(mean.totals, [*mean.steps, value], [x])
        return None

    def _scales_the_mean(self, scaling: Scaling) -> bool:
        if not self.centring.means or any(map(self._mean_in, factors(scaling.factor))):
            return False
        totals = self.divisions.statistic(scaling.factor, self.means).totals
        return totals.keys() == self.centring.means.keys()

    def _scalings_of_x(self) -> list[Scaling]:
        """Where the squares are of x itself, find its centring and look past that to x."""
        bare: list[Scaling] = []
        for scaling in self.applied:
            for found in filter(None, map(self._mean_in, factors(scaling.factor))):
                bare.append(replace(scaling, factor=found.elements[0]))
                self.centring.add(found)
        # Or x and its mean are scaled apart.
        return bare or self.applied * any(map(self._scales_the_mean, self.applied))

    def _scaled(self) -> Scaled:
        if self.variance.means or self.welford:
            scalings = self._scalings_of_x()
        else:
            scalings = self.applied
            for found in filter(None, map(self._mean_in, in_order(self.values))):
                self.centring.add(found)
        if self.variance.means and not self.variance.subtracts_mean:
            fault = "the variance does not subtract the mean's square"
            return Scaled(self.applied, Cover(fault=fault))
        terms: set[Term] = {(value,) for value in self.values}
        scaled = self.divisions.of_terms(scalings, terms, lambda node: (core(node),))
        # A running mean has many spellings, so one that is not found is no sign of a fault.
        # Nor is the scaling of a product, which may be of x: the rows' factors commute with it.
        results = self.divisions.kernel.results
        deferred = all(any(x in results for x in factors(s.factor)) for s in self.applied)
        deferred &= results.keys().isdisjoint(cone(self.values, lambda _: False, 4096) or ())
        if scaled.scalings or deferred or (self.welford and not scalings):
            return scaled
        return Scaled(self.applied, Cover(fault="what it scales is not what its variance is of"))

    def _mean_divisor(self) -> float | None:
        """Return the constant that the mean's sum is divided by, if there is one."""
        centring = self.centring
        if self.welford or not centring.elements:
            return None
        x, value = centring.elements[-1], centring.steps[-1]
        given = {x: np.zeros(1)} | dict.fromkeys(centring.means, np.array([1024.0]))
        steps = cone([value], lambda node: node in given or node not in centring.steps) or []
        trial = Trial(steps, given)
        values = trial[value]
        return None if values is None or trial.inputs or not values[0] else -1024 / float(values[0])

    def _mean_fault(self, scaled: Scaled) -> Cover | None:
        coverage, variance, means = self.divisions.coverage, self.variance, self.centring.means
        users = self.divisions.users(variance.squares, self.root, scaled)
        one_pass = variance.means or self.welford
        elements = set(map(self._term, self.values if one_pass else self.centring.elements))
        for mean in means.values():
            if fault := coverage.narrower_than(variance.squares, mean, users):
                return fault
            if self.welford and self.welford.omits_a_pair(mean):
                return Cover(fault="it merges two means, and the variance lacks their distance")
        if fault := coverage.shortfall("mean", means.values(), elements, variance.squares, users):
            return fault
        if (divisor := self._mean_divisor()) is None:
            return None
        if divisor < 0:
            return Cover(fault="the mean is added, not subtracted")
        # A row may be padded, so the variance's divisor is the better witness. It may be one less.
        averaged = variance.constant and abs(variance.count - 1) > 0.02
        agrees = averaged and -0.01 <= divisor / variance.count - 1 <= 0.01 + 1 / variance.count
        if not averaged or agrees:
            return None
        counts = f"{divisor:.4g} and its variance by {variance.count:.4g}"
        return Cover(fault=f"its mean divides by {counts}")

    def _cover(self, scaled: Scaled) -> Cover | None:
        variance = self.variance
        cover = scaled.fault or self.divisions.cover(variance.squares, self.root, scaled)
        if cover is None or (cover.width or NARROWEST) < NARROWEST:
            return None
        if cover.width and variance.constant and variance.count > 1.5 * cover.width:
            whole = round(variance.count / cover.width) * cover.width
            if abs(variance.count / whole - 1) < 0.02:
                return part_of_row(cover.width, whole)
        if cover.fault:
            return cover
        for mean in self.centring.means.values():
            if (other := self.divisions.cover(mean, self.root, scaled)) and other.fault:
                return other
        fault = self._mean_fault(scaled) if self.centring.means else None
        # An L2 norm has no divisor that could confirm the width of a head.
        width = cover.width if abs(variance.count - 1) < 0.02 else variance.count
        return fault or cover.confirmed(width if variance.constant else None)

    def _nodes(self) -> set[Node]:
        squares, means = self.variance.squares, list(self.centring.means.values())
        squared = (user for value in self.values for user in value.users if user.opcode == "mul")
        nodes = {node for node in squared if term_of(node) in squares.terms}
        nodes.update(self.divisions.found[self.root].steps, self.centring.steps)
        nodes.update(*(total.nodes() for total in (squares, *means)))
        nodes.update(*(scaling.path for scaling in self.applied))
        # The elements may be centred again for the output.
        again = (self._mean_in(x) for s in self.applied if means for x in factors(s.factor))
        nodes.update(*(found.steps for found in again if found))
        return nodes | self.welford.arithmetic(squares, means) if self.welford else nodes

    def _gain_and_bias(self, nodes: set[Node], scaled: Scaled) -> tuple[bool, bool]:
        own = {scaling.product for scaling in scaled.scalings}
        products = {s.product for s in self.applied if not self._scales_the_mean(s)}
        onward = {u for p in products for n in (p, *p.users) if core(n) is p for u in n.users}
        gain = products != own or any(
            len(node.variables) > 1 and node.opcode in ("mul", "fma") for node in onward - nodes
        )
        gain = gain or any(len(list(factors(scaling.factor))) > 2 for scaling in scaled.scalings)
        return gain, any(node.opcode in ("fma", "add") for node in products | onward)

    def idiom(self) -> Idiom | None:
        scaled = self._scaled()
        if not scaled.scalings:
            return None
        if (variance := _after_root(self.root, self.variance, scaled.scalings[0])) is None:
            return None
        self.variance = variance
        if (cover := self._cover(scaled)) is None:
            return None
        nodes, centred = self._nodes(), bool(self.centring.means)
        gain, bias = self._gain_and_bias(nodes, scaled)
        x = "(x - mean(x))" if centred else "x"
        inner, outer = variance.epsilon, variance.outer
        under = f"{'mean' if abs(variance.count - 1) > 0.02 else 'sum'}({x}^2)"
        outer_name = "outer_epsilon" if inner else "epsilon"
        divisor = outer.applied(f"sqrt({inner.applied(under, 'epsilon')})", outer_name)
        divisor = f"({divisor})" if outer and not outer.is_floor else divisor
        method = "E[x^2] - E[x]^2" if variance.means else "two passes" * centred
        facts = {
            "epsilon": str(inner),
            **({outer_name: str(outer)} if outer else {}),
            "divisor": f"{variance.count:.4g}" if variance.constant else AT_RUN_TIME,
            "root": "rsqrt" if self.root.opcode == "rsqrt" else "sqrt and divide",
            "variance": "Welford" if self.welford else method,
            "gain": "yes" if gain else "no",
            "bias": "yes" if bias else "no",
        }
        formula = f"{x} / {divisor}" + " * gain" * gain + " + bias" * bias
        kind = "layer_norm" if centred else "rms_norm"
        return finished(Idiom(kind, nodes, formula, facts), cover)


def norm_at(divisions: Divisions, root: Node) -> Idiom | None:
    """Return the norm, or the near miss, that divides by this square root."""
    variance = _variance(root.args[0], divisions.found[root])
    return variance and _Norm(divisions, root, variance).idiom()
