"""
Expressions over the reals, of arrays with named axes, in a normal form.

Sums and products are flat and ordered, `exp` of a sum is a product, and a reduction holds only the
factors that vary along its axis. So however a kernel shifts, scales and delays the division of a
softmax or a norm, the same term comes out, and `product` can give that its name.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

Weights: TypeAlias = Mapping["Term", float]
"""The coefficients of a sum, or the exponents of a product."""

NAMED = frozenset(("softmax", "normalised", "layer_norm", "rms_norm", "l2_norm"))
_TRACKED = NAMED | {"carried"}
_PRECISION = 2e-6
"""Constants are f32, so the product of log2(e) and ln(2) is only this close to 1."""


@dataclass(frozen=True)
class Span:
    """What a `sum`, `mean`, `max`, `min` or `matmul` runs over."""

    axis: int | None
    order: tuple[int | None, ...]
    """The axes of the tile that is reduced; for a matmul m, k and n."""
    count: int
    """How many elements it has taken."""
    covered: tuple[int, int] | None = None
    """Their coordinates, once the loops around it have run."""
    partial: bool = False
    """Whether several partial results remain to be combined."""


@dataclass(frozen=True, eq=False)
class Term:
    """Equal terms are one object."""

    head: str
    args: tuple[Term, ...]
    data: Any
    """The weights of an `add` or `product`, a `Span`, or what tells leaves apart."""
    axes: frozenset[Hashable]
    """The axes and loops along which it varies."""
    serial: int

    @cached_property
    def marks(self) -> frozenset[Term]:
        """The softmaxes, norms and loop-carried values that it contains."""
        own = frozenset([self] if self.head in _TRACKED else [])
        return own.union(*(arg.marks for arg in self.args))

    @cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.args), default=0)

    @property
    def weights(self) -> dict[Term, float]:
        return dict(zip(self.args, self.data, strict=True))

    def walk(self) -> Iterator[Term]:
        """Yield each subterm once, this one first."""
        seen, work = set[Term]([self]), list[Term]([self])
        while work:
            yield (term := work.pop())
            work += [arg for arg in dict.fromkeys(term.args) if arg not in seen]
            seen.update(term.args)


_TERMS: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()
_SERIALS = count()


def make(head: str, *args: Term, data: Any = None, axes: Iterable[Hashable] | None = None) -> Term:
    """Return the term with these parts. Unless told, it varies as its arguments do."""
    along = (
        frozenset[Hashable]().union(*(a.axes for a in args)) if axes is None else frozenset(axes)
    )
    rounded = tuple(f"{weight:.5e}" for weight in data) if head in ("add", "product") else data
    key = head, args, rounded, along
    if (term := _TERMS.get(key)) is None:
        term = _TERMS[key] = Term(head, args, data, along, next(_SERIALS))
        _ = term.marks, term.depth  # Its arguments have theirs, so nothing recurses deeply.
    return term


ONE, ZERO = make("product", data=()), make("add", data=())


def _merged(pairs: Iterable[tuple[Term, float]]) -> dict[Term, float]:
    found: dict[Term, float] = {}
    for term, weight in pairs:
        total = found.get(term, 0) + weight
        if math.isfinite(total):
            cancels = abs(total) <= _PRECISION * abs(weight)
            whole = abs(total) < 1e3 and abs(total - round(total)) <= _PRECISION * abs(total)
            total = 0 if cancels else round(total) if whole else total
        found[term] = total
    return {term: found[term] for term in sorted(found, key=lambda t: t.serial) if found[term]}


def _weighted(head: str, weights: Weights) -> Term:
    if list(weights.values()) == [1]:
        return next(iter(weights))
    return make(head, *weights, data=tuple(weights.values()))


def addends(term: Term) -> dict[Term, float]:
    if term.head != "add":
        return {term: 1}
    return _merged((x, c * d) for part, c in term.weights.items() for x, d in addends(part).items())


def split(term: Term) -> tuple[float, dict[Term, float]]:
    """Return a term's coefficient, and its factors with their exponents."""
    coefficient = 1.0
    if term.head == "add" and len(term.args) < 2:
        coefficient, term = (term.data[0], term.args[0]) if term.args else (0, ONE)
    return coefficient, term.weights if term.head == "product" else {term: 1}


def number(value: float) -> Term:
    return scaled(ONE, value)


def as_number(term: Term) -> float | None:
    coefficient, factors = split(term)
    return None if factors else coefficient


def scaled(term: Term, factor: float) -> Term:
    coefficient, factors = split(term)
    return _weighted("add", _merged([(_weighted("product", factors), coefficient * factor)]))


def _sum(weights: Weights) -> Term:
    return _weighted("add", _merged(weights.items()))


def add(*terms: Term) -> Term:
    terms = tuple(term for term in terms if term is not ZERO)
    if len(terms) == 1:
        return terms[0]
    weights = _merged(pair for term in terms for pair in addends(term).items())
    return _sum(_with_norms(_with_variances(_with_joined_pieces(weights))))


def subtract(a: Term, b: Term) -> Term:
    return add(a, scaled(b, -1))


def product(*terms: Term) -> Term:
    parts = list(map(split, terms))
    coefficient = math.prod(c for c, _ in parts)
    factors = _merged(pair for _, own in parts for pair in own.items())
    return _named(coefficient, factors)


def _of(factors: Weights, coefficient: float = 1) -> Term:
    return scaled(_weighted("product", _merged(factors.items())), coefficient)


def power(term: Term, exponent: float) -> Term:
    if term is ZERO and exponent > 0:
        return ZERO
    coefficient, factors = split(term)
    signless = coefficient < 0 or any(n % 2 == 0 for n in factors.values())
    huge = not coefficient or not abs(exponent * math.log(abs(coefficient))) < 500
    if huge or (exponent % 1 and signless):
        return _of({term: exponent})
    return _of({x: n * exponent for x, n in factors.items()}, coefficient**exponent)


def _expanded(term: Term) -> dict[Term, float]:
    """Multiply scalars into the sums that they scale."""
    found: list[tuple[Term, float]] = []
    for part, coefficient in addends(term).items():
        factors = split(part)[1]
        varying = [(x, n) for x, n in factors.items() if x.axes]
        if len(varying) == 1 and varying[0][0].head == "add" and varying[0][1] == 1:
            scalars = _of({x: n for x, n in factors.items() if not x.axes})
            inner = _expanded(varying[0][0]).items()
            found += [
                (x if x.head == "mask" else product(x, scalars), c * coefficient) for x, c in inner
            ]
        else:
            found.append((part, coefficient))
    return _merged(found)


def exp(term: Term) -> Term:
    parts = _expanded(term).items()
    if (ONE, -math.inf) in parts:
        return ZERO
    return _of({make("exp", x): 1 if x.head == "mask" and c > 0 else c for x, c in parts})


def exponent_of(factors: Weights) -> Term:
    """Return t, for the factors that make up exp(t)."""
    return _sum({x.args[0]: n for x, n in factors.items() if x.head == "exp"})


def log(term: Term) -> Term:
    coefficient, factors = split(term)
    rest = _of({x: n for x, n in factors.items() if x.head != "exp"}, coefficient)
    return add(exponent_of(factors), ZERO if rest is ONE else make("log", rest))


def contraction(head: str, span: Span, args: Iterable[Term], axes: Iterable[Hashable]) -> Term:
    """Return a reduction or a matmul that varies along `axes`, and as its arguments still do."""
    outside: list[Term] = []
    inside: list[Term] = []
    for arg in args:
        coefficient, factors = split(arg)
        moved = {x: n for x, n in factors.items() if span.axis not in x.axes}
        if head in ("max", "min") or span.axis is None or len(moved) == len(factors):
            coefficient, moved = 1, {}
        outside.append(_of(moved, coefficient))
        inside.append(product(arg, power(outside[-1], -1)) if outside[-1] is not ONE else arg)
    along = {axis for arg in inside for axis in arg.axes if axis != span.axis}.union(axes)
    return product(*outside, make(head, *inside, data=span, axes=along))


def _changed(term: Term, head: str, **changes: Any) -> Term:
    return make(head, *term.args, data=replace(term.data, **changes), axes=term.axes)


def _with_joined_pieces(weights: dict[Term, float]) -> dict[Term, float]:
    """Join sums and matmuls that run over adjacent parts of an axis."""
    pieces = [
        (x.data.covered, part, x)
        for part in weights
        for x, n in split(part)[1].items()
        if n == 1 and x.head in ("sum", "matmul") and x.data.covered
    ]
    pieces.sort(key=lambda piece: piece[0])
    for place, ((low, high), part, x) in enumerate(pieces):
        for (start, end), other, y in pieces[place + 1 :]:
            alike = (x.head, x.args, x.axes, weights[part]) == (
                y.head,
                y.args,
                y.axes,
                weights[other],
            )
            rest = product(part, power(x, -1))
            if alike and (high == start or low == high) and rest is product(other, power(y, -1)):
                covered = low if low < high else start, end
                whole = _changed(x, x.head, covered=covered, count=x.data.count + y.data.count)
                kept = {t: c for t, c in weights.items() if t not in (part, other)}
                joined = product(rest, whole), weights[part]
                return _with_joined_pieces(_merged([*kept.items(), joined]))
    return weights


def _with_variances(weights: dict[Term, float]) -> dict[Term, float]:
    """Write mean(x^2) - mean(x)^2 as mean((x - mean(x))^2)."""
    for square in [term for term in weights if term.head == "mean"]:
        for part, coefficient in weights.items():
            factors = list(split(part)[1].items())
            mean, exponent = factors[0] if len(factors) == 1 else (ONE, 0)
            if (mean.head, exponent, coefficient) == ("mean", 2, -weights[square]) and (
                power(mean.args[0], 2) is square.args[0]
            ):
                centred = power(subtract(mean.args[0], mean), 2)
                variance = make("mean", centred, data=square.data, axes=square.axes)
                kept = {t: c for t, c in weights.items() if t not in (part, square)}
                return _merged([*kept.items(), (variance, weights[square])])
    return weights


def _with_norms(weights: dict[Term, float]) -> dict[Term, float]:
    """Find a norm that has been multiplied out, as in x * r - mean(x) * r."""
    roots = [x for part in weights for x, n in split(part)[1].items() if n == -0.5]
    for root in dict.fromkeys(roots):
        group = [part for part in weights if split(part)[1].get(root) == -0.5]
        shared = set(split(group[0])[1].items()).intersection(*(split(p)[1].items() for p in group))
        common = _of(dict(shared), weights[group[0]])
        rest = _sum(
            {
                _of(_merged([*split(p)[1].items(), *((x, -n) for x, n in shared)])): weights[p]
                / weights[group[0]]
                for p in group
            }
        )
        for sign in (1, -1) if group[1:] else ():
            whole = product(
                scaled(common, sign), _sum({x: sign * c for x, c in addends(rest).items()})
            )
            if whole.marks - rest.marks - common.marks:
                kept = {t: c for t, c in weights.items() if t not in group}
                return _merged([*kept.items(), *addends(whole).items()])
    return weights


def _without(factors: Weights, *parts: Weights) -> dict[Term, float] | None:
    """Divide by parts of a product, or return None unless they cancel."""
    removed = [(x, -n) for part in parts for x, n in part.items()]
    rest = _merged([*factors.items(), *removed])
    return None if any(x in rest for x, _ in removed) else rest


def _softmax(factors: Weights, total: Term) -> Term | None:
    """Return the product, if `total` is the sum of some of its factors, or of a sum's weights."""
    (coefficient, body), span = split(total.args[0]), total.data
    if coefficient != 1:
        return None
    exponential = all(x.head == "exp" for x in body)
    head, arg = ("softmax", exponent_of(body)) if exponential else ("normalised", total.args[0])
    named = make(head, arg, data=replace(span, covered=None), axes=arg.axes | total.axes)
    if (rest := _without(factors, body, {total: -1})) is not None:
        return product(_of(rest), named)
    for x in (x for x in factors if x.head in ("matmul", "sum") and x is not total):
        same = (x.data.axis, x.data.covered) == (span.axis, span.covered)
        if not same or (rest := _without(factors, {x: 1, total: -1})) is None:
            continue
        if x.head == "matmul" and total.args[0] in x.args:
            args = [named if side is total.args[0] else side for side in x.args]
            return product(_of(rest), make("matmul", *args, data=x.data, axes=x.axes))
        if x.head == "sum" and exponential and (values := _without(split(x.args[0])[1], body)):
            weighted = _of({**values, named: 1}, split(x.args[0])[0])
            return product(_of(rest), make("sum", weighted, data=x.data, axes=x.axes))
    return None


def _norm(factors: Weights, root: Term) -> Term | None:
    """Return the product, if `root` is the mean square of some of its factors, plus a constant."""
    varying = [
        (x, c)
        for x, c in addends(root).items()
        if any(t.head in ("sum", "mean") for t in split(x)[1])
    ]
    if len(varying) != 1:
        return None
    part, coefficient = varying[0]
    epsilon = subtract(root, scaled(part, coefficient))
    total = next(t for t in split(part)[1] if t.head in ("sum", "mean"))
    scale = scaled(product(part, power(total, -1)), coefficient)
    x = {factor: n / 2 for factor, n in split(total.args[0])[1].items()}
    rest = _without(factors, x, {root: -0.5})
    if (
        rest is None
        or epsilon.axes
        or scale.axes
        or total.data.partial
        or split(total.args[0])[0] != 1
        or any(n % 1 for n in x.values())
    ):
        return None
    head, arg = "rms_norm" if total.head == "mean" else "l2_norm", _of(x)
    for mean in (t for t in arg.args if t.head == "mean" and arg.head == "add"):
        if head == "rms_norm" and subtract(mean.args[0], mean) is arg:
            head, arg = "layer_norm", mean.args[0]
    span, epsilon = replace(total.data, covered=None), product(epsilon, power(scale, -1))
    named = make(head, arg, epsilon, data=span, axes=arg.axes | total.axes)
    return product(_of(rest), power(scale, -0.5), named)


def _mean(coefficient: float, factors: Weights, total: Term) -> Term | None:
    """Return the product, if its coefficient and sizes divide `total` by its number of terms."""
    sizes = {x: n for x, n in factors.items() if x.head == "size" and x.data[1]}
    for divisors in sizes, dict[Term, float]():
        factor = (
            coefficient * total.data.count * math.prod(x.data[1] ** n for x, n in divisors.items())
        )
        if abs(abs(factor) - 1) < 1e-3 < total.data.count - 1:
            rest = _without(factors, divisors, {total: 1}) or {}
            return product(_of(rest, math.copysign(1, factor)), _changed(total, "mean"))
    return None


def _named(coefficient: float, factors: dict[Term, float]) -> Term:
    for x, n in factors.items():
        whole_sum = x.head == "sum" and not x.data.partial
        if whole_sum and n == 1 and (found := _mean(coefficient, factors, x)):
            return found
        if whole_sum and n == -1 and (found := _softmax(factors, x)):
            return scaled(found, coefficient)
        if n == -0.5 and (found := _norm(factors, x)):
            return scaled(found, coefficient)
        if x.head == "mask" and len(factors) > 1 and not any(y.axes for y in factors if y is not x):
            return scaled(x, math.copysign(1, coefficient))
    return _of(factors, coefficient)


def substituted(term: Term, replacements: Mapping[Term, Term]) -> Term:
    """Replace terms that are or contain carried values, and normalise again."""
    done = dict(replacements)
    wanted = frozenset[Term]().union(*(old.marks for old in replacements))
    inner = [x for x in term.walk() if x.marks & wanted]
    for x in sorted(inner, key=lambda x: x.serial):
        if x in done:
            continue
        args = [done.get(arg, arg) for arg in x.args]
        if x.head == "add":
            done[x] = add(*map(scaled, args, x.data))
        elif x.head == "product":
            done[x] = product(*map(power, args, x.data))
        elif x.head == "exp":
            done[x] = exp(*args)
        else:
            done[x] = make(x.head, *args, data=x.data, axes=x.axes)
    return done.get(term, term)
