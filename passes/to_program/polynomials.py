"""
The index arithmetic of a trace: polynomials over unbounded integers.

A polynomial's atoms are symbols and whatever is not a sum or product, such as `x // 8`. A condition
is an atom that is 0 or 1, so a conjunction is a product and a select is a sum. Divisors are taken
to be positive.

A trace has a polynomial for each element, and those of a tile must keep one shape if they are to
become one formula. So the constructors here leave constants where they are, and fold by range only
when `tidy` is called.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

Bounds: TypeAlias = tuple[float, float]
_WRAP = 1 << 26
"""A remainder by a multiple of this only stands for the width of a register."""
_serials = itertools.count()


@dataclass(eq=False)
class Atom:
    """Equal atoms are one object."""

    op: str
    """A key of `OPERATIONS`, `table`, or for a leaf what kind of thing `label` is."""
    args: tuple[Poly, ...]
    label: Any
    bounds: Bounds
    serial: int = field(default_factory=_serials.__next__)

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset[Atom]().union(*(arg.leaves for arg in self.args)) or frozenset((self,))

    @cached_property
    def is_condition(self) -> bool:
        return self.op in ("ge", "eq", "not") or (self.op == "data" and self.bounds == (0, 1))

    @property
    def poly(self) -> Poly:
        return Poly((((self,), 1),))


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
_atoms = WeakValueDictionary[Hashable, Atom]()


def _atom(op: str, args: tuple[Poly, ...], bounds: Bounds, label: Hashable = None) -> Poly:
    key = (op, args, label, bounds)
    if (found := _atoms.get(key)) is None:
        found = _atoms[key] = Atom(op, args, label, bounds)
    return found.poly


def leaf(kind: str, label: Hashable, low: float, high: float) -> Poly:
    return _atom(kind, (), (low, high), label)


def _serial(atom: Atom) -> int:
    return atom.serial


def _product(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    return tuple(sorted((*a, *(x for x in b if not (x.is_condition and x in a))), key=_serial))


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


@dataclass(frozen=True)
class Poly:
    terms: Terms = ()
    constant: int = 0

    @staticmethod
    def of(items: Iterable[tuple[Monomial, int]]) -> Poly:
        sums: dict[Monomial, int] = {}
        for monomial, factor in items:
            sums[monomial] = sums.get(monomial, 0) + factor
        constant = sums.pop((), 0)
        terms = sorted((t for t in sums.items() if t[1]), key=lambda t: [*map(_serial, t[0])])
        return Poly(tuple(terms), constant)

    @property
    def items(self) -> Terms:
        return (*self.terms, ((), self.constant)) if self.constant else self.terms

    def __add__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly(self.terms, self.constant + other)
        if not self.terms or not other.terms:
            return Poly(self.terms or other.terms, self.constant + other.constant)
        return Poly.of((*self.items, *other.items))

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            terms = tuple((monomial, factor * other) for monomial, factor in self.terms)
            return Poly(terms if other else (), self.constant * other)
        if not self.terms or not other.terms:
            return self * other.constant if self.terms else other * self.constant
        return Poly.of((_product(a, b), x * y) for a, x in self.items for b, y in other.items)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    @cached_property
    def bounds(self) -> Bounds:
        low = high = self.constant
        for monomial, factor in self.terms:
            ends = reduce(_times, (atom.bounds for atom in monomial), (factor, factor))
            low, high = low + ends[0], high + ends[1]
        return low, high

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset[Atom]().union(*(atom.leaves for atom in self.atoms()))

    @cached_property
    def conditions(self) -> frozenset[Atom]:
        """All that it holds, however deep."""
        own = frozenset(atom for atom in self.atoms() if atom.is_condition)
        return own.union(*(arg.conditions for atom in self.atoms() for arg in atom.args))

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial, _ in self.terms for atom in monomial)

    def depends_on(self, *kinds: str) -> bool:
        return any(atom.op in kinds for atom in self.leaves)

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is just one."""
        match self.terms:
            case (((only,), 1),) if not self.constant:
                return only
            case _:
                return None

    @property
    def divisor(self) -> int:
        """The greatest common divisor of the terms' factors; 0 for a constant."""
        return math.gcd(*(factor for _, factor in self.terms))

    def split(self, chosen: Callable[[Monomial, int], bool]) -> tuple[Poly, Poly]:
        """Return the chosen terms, and the others with the constant."""
        taken = tuple(term for term in self.terms if chosen(*term))
        return Poly(taken), Poly(tuple(t for t in self.terms if t not in taken), self.constant)

    def factor_of(self, atom: Atom) -> Poly:
        """Return what the atom is multiplied by."""
        having = ((m, m.index(atom), factor) for m, factor in self.terms if atom in m)
        return Poly.of((m[:place] + m[place + 1 :], factor) for m, place, factor in having)

    def mapped(self, replace: Callable[[Atom], Poly]) -> Poly:
        """Return the polynomial with each of its own atoms replaced."""
        products = (math.prod(map(replace, m), start=number(factor)) for m, factor in self.terms)
        return sum(products, number(self.constant))

    def substituted(self, values: Mapping[Atom, Poly]) -> Poly:
        def replace(atom: Atom) -> Poly:
            if not atom.args or atom.leaves.isdisjoint(values):
                return values.get(atom, atom.poly)
            return rebuilt(atom, [arg.substituted(values) for arg in atom.args])

        return self.mapped(replace)

    def evaluate(self, values: dict[Atom, Any]) -> Any:
        """Return the value, given numbers or arrays for the leaves. Other atoms' are added."""
        for atom in self.atoms():
            if atom not in values:
                args = [arg.evaluate(values) for arg in atom.args]
                if atom.op == "table":
                    values[atom] = np.take(atom.label, args[0], mode="clip")
                else:
                    values[atom] = OPERATIONS[atom.op][0](*args)
        products = (math.prod((values[x] for x in m), start=factor) for m, factor in self.terms)
        return sum(products, self.constant)


def number(value: int) -> Poly:
    return Poly((), value)


ZERO, ONE = number(0), number(1)


def divided(a: Poly, b: Poly) -> Poly:
    """Return `a // b`."""
    if b.terms or b.constant <= 0:
        return _atom("div", (a, b), (0, a.bounds[1]) if a.bounds[0] >= 0 else (-math.inf, math.inf))
    d = b.constant
    whole, rest = a.split(lambda _, factor: factor % d == 0)
    whole = Poly(tuple((monomial, factor // d) for monomial, factor in whole.terms))
    if not rest.terms or (_is_bit_set(rest) and rest.bounds[1] < d):
        return whole + rest.constant // d
    if (inner := Poly(rest.terms).atom) and inner.op == "div" and not inner.args[1].terms:
        return whole + divided(inner.args[0] + inner.args[1] * rest.constant, inner.args[1] * d)
    low, high = (end if math.isinf(end) else end // d for end in rest.bounds)
    return whole + _atom("div", (rest, b), (low, high))


def remainder(a: Poly, b: Poly) -> Poly:
    """Return `a % b`."""
    if not b.terms and b.constant > 0:
        _, a = a.split(lambda _, factor: factor % b.constant == 0)
        if not a.terms:
            return number(a.constant % b.constant)
        if (atom := a.atom) and atom.op == "or" and b.constant & b.constant - 1 == 0:
            return bit_or(*(remainder(x, b) for x in atom.args))
        flags = Poly.of((monomial, factor % b.constant) for monomial, factor in a.items)
        if _is_bit_set(flags) and flags.bounds[1] < b.constant:
            return flags
    return _atom("mod", (a, b), (0, max(b.bounds[1] - 1, 0)))


def with_remainders(p: Poly) -> Poly:
    """Replace each `x - d * (x // d)`, which is how compilers write it, by `x % d`."""
    for atom in dict.fromkeys(p.atoms()):
        if atom.op == "div" and (factor := p.factor_of(atom)).items:
            x, d = atom.args
            times = -factor.items[0][1] // d.items[0][1] if d.items else 0
            if factor == d * -times and set((x * times).terms) <= set(p.terms):
                return with_remainders(p + (remainder(x, d) - x + d * atom.poly) * times)
    return p


def _extreme(op: str, pick: Callable[[float, float], float]) -> Callable[[Poly, Poly], Poly]:
    def make(a: Poly, b: Poly) -> Poly:
        if a.terms == b.terms:
            return Poly(a.terms, int(pick(a.constant, b.constant)))
        bounds = pick(a.bounds[0], b.bounds[0]), pick(a.bounds[1], b.bounds[1])
        return _atom(op, (a, b) if a.terms else (b, a), bounds)

    return make


minimum, maximum = _extreme("min", min), _extreme("max", max)


def is_flag(monomial: Monomial) -> bool:
    return all(atom.is_condition for atom in monomial)


def _tested(op: str, p: Poly, test: Callable[[int], bool]) -> Poly:
    if not p.terms:
        return number(test(p.constant))
    (monomial, factor), *others = p.terms
    if others or not is_flag(monomial):
        # `condition ? x : -1` is how kernels pass on that there is no index.
        shared = [x for x in monomial if x.is_condition and all(x in m for m, _ in others)]
        if shared and not test(p.constant):
            return shared[0].poly * _tested(op, p.factor_of(shared[0]) + p.constant, test)
        return _atom(op, (p,), (0, 1))
    flag, without, with_it = Poly(((monomial, 1),)), test(p.constant), test(p.constant + factor)
    return number(without) if without == with_it else flag if with_it else negated(flag)


def at_least_zero(p: Poly) -> Poly:
    for sign, tested in ((ONE, p), (ZERO, -p - 1)) if len(p.terms) == 1 else ():
        if (atom := tested.atom) and atom.op == "or":  # Two signs, tested at once.
            both = math.prod(map(at_least_zero, atom.args), start=ONE)
            return both if sign == ONE else negated(both)
    return _tested("ge", p, lambda value: value >= 0)


def is_zero(p: Poly) -> Poly:
    if not p.constant and all(is_flag(m) and factor > 0 for m, factor in p.terms):
        return math.prod((negated(Poly(((m, 1),))) for m, _ in p.terms), start=ONE)
    for bits, wanted in ((Poly(p.terms), -p.constant), (Poly((-p).terms), p.constant)):
        if bits.terms[1:] and _is_bit_set(bits) and all(x & x - 1 == 0 for _, x in bits.terms):
            flags = ((Poly(((m, 1),)), wanted & x) for m, x in bits.terms)
            reachable = number(not wanted & ~_possible_bits(bits))
            return math.prod((flag if on else negated(flag) for flag, on in flags), start=reachable)
    return _tested("eq", -p if p.terms and p.terms[0][1] < 0 else p, lambda value: value == 0)


def negated(p: Poly) -> Poly:
    """Return the opposite of a condition."""
    if not p.terms:
        return number(not p.constant)
    if (atom := p.atom) and atom.op in ("ge", "not"):
        return at_least_zero(-atom.args[0] - 1) if atom.op == "ge" else atom.args[0]
    return _atom("not", (p,), (0, 1))


def conjuncts(p: Poly) -> Monomial:
    """Return the conditions that all hold exactly when this one does; it must not be constant."""
    (monomial, factor), *others = p.terms
    if others or factor != 1 or p.constant or not is_flag(monomial):
        return _atom("ge", (p - 1,), (0, 1)).terms[0][0]
    return monomial


def replaced(p: Poly, values: Mapping[Atom, Poly]) -> Poly:
    """Replace conditions, wherever they stand."""

    def replace(atom: Atom) -> Poly:
        if atom in values or all(x.conditions.isdisjoint(values) for x in atom.args):
            return values.get(atom, atom.poly)
        return rebuilt(atom, [replaced(arg, values) for arg in atom.args])

    return p.mapped(replace)


def _wraps(atom: Atom) -> bool:
    return atom.op == "mod" and not atom.args[1].terms and atom.args[1].constant % _WRAP == 0


def can_simplify(p: Poly) -> bool:
    """Return whether `assuming` may change a polynomial."""
    return bool(p.conditions) or any(map(_wraps, p.atoms()))


def assuming(condition: Poly, p: Poly) -> Poly:
    """Simplify an address that only matters where a condition holds, and then does not wrap."""
    p = replaced(p, dict.fromkeys(conjuncts(condition) if condition.terms else (), ONE))
    return p.mapped(lambda atom: atom.args[0] if _wraps(atom) else atom.poly)


def selected(condition: Poly, a: Poly, b: Poly) -> Poly:
    if not (condition.terms and a.terms and b.terms and (a - b).depends_on("block", "data")):
        return negated(condition) * b if a == ZERO else b + condition * (a - b)
    if (test := condition.atom) and (test.op == "not" or _is_upper_bound(test)):
        return selected(negated(condition), b, a)
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    return _atom("where", (condition, a, b), bounds)


def _is_upper_bound(test: Atom) -> bool:
    """Return True for just one of a comparison and its opposite."""
    moving = (
        test.args[0].split(lambda m, _: any(x.op != "argument" for x in m))[0]
        if test.args
        else ZERO
    )
    return test.op == "ge" and bool(moving.terms) and moving.terms[0][1] < 0


def _possible_bits(p: Poly) -> int:
    """Return a mask of the bits that may be set."""
    if not p.terms:
        return p.constant
    if _is_bit_set(p):
        return reduce(lambda a, b: a | b, (factor for _, factor in p.items))
    step, (low, high) = math.gcd(p.divisor, p.constant), p.bounds
    below = (1 << int(high).bit_length()) - 1 if low >= 0 and high < math.inf else -1
    return below & -(step & -step)


def _is_bit_set(p: Poly) -> bool:
    """Return whether each term is a condition that sets bits of its own."""
    factors = [factor for _, factor in p.items]
    apart = sum(factors) == reduce(lambda a, b: a | b, factors, 0) and min(factors, default=0) >= 0
    return apart and all(is_flag(monomial) for monomial, _ in p.terms)


def _bitwise(op: str, a: Poly, b: Poly) -> Poly:
    a, b = (b, a) if not a.terms else (a, b)
    apply, step = OPERATIONS[op][0], a.divisor & -a.divisor
    if not a.terms:
        return number(apply(a.constant, b.constant))
    if not _possible_bits(a) & _possible_bits(b):
        return ZERO if op == "and" else a + b
    if not b.terms and op != "and" and 0 <= b.constant < step:
        return Poly(a.terms, apply(a.constant, b.constant))
    if not b.terms and op == "xor" and b.constant == -1:
        return -a - 1
    if op == "and" and not b.terms and not _possible_bits(a) & ~b.constant:
        return a
    if op == "and" and _is_bit_set(a) and (_is_bit_set(b) or not b.terms):
        return Poly.of((_product(m, n), x & y) for m, x in a.items for n, y in b.items)
    if not b.terms and op == "and":
        low = b.constant & -b.constant
        size = b.constant // low + 1
        if size & size - 1 == 0:  # One run of bits, which for a size of zero has no end.
            field = divided(a, number(low))
            fits = field.bounds[0] >= 0 and (field.bounds[1] < size or size * low >= 1 << 31)
            return (field if not size or fits else remainder(field, number(size))) * low
    bits = _possible_bits(a) | _possible_bits(b)
    return _atom(op, (a, b), (0, bits) if bits >= 0 else (-math.inf, math.inf))


def bit_and(a: Poly, b: Poly) -> Poly:
    return _bitwise("and", a, b)


def bit_or(a: Poly, b: Poly) -> Poly:
    return _bitwise("or", a, b)


def bit_xor(a: Poly, b: Poly) -> Poly:
    return _bitwise("xor", a, b)


def power_of_two(exponent: Poly) -> Poly:
    if not exponent.terms:
        return number(1 << min(max(exponent.constant, 0), 62))
    return _atom("exp2", (exponent,), (1, math.inf))


def table(entries: Iterable[int], index: Poly) -> Poly:
    listed = tuple(entries)
    if not index.terms:
        return number(listed[min(max(index.constant, 0), len(listed) - 1)])
    # Tables that differ by an offset or a factor become one.
    rises = [entry - listed[0] for entry in listed]
    step = math.gcd(*rises) * (1 if next(filter(None, rises), 0) > 0 else -1)
    if listed[0] or step != 1:
        return (table((x // step for x in rises), index) * step if step else ZERO) + listed[0]
    return _atom("table", (index,), (min(listed), max(listed)), listed)


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """Give a lambda its parameter's type."""
    return function


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return function


OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Poly]]] = {
    "div": (_binary(lambda a, b: a // np.maximum(b, 1)), divided),
    "mod": (_binary(lambda a, b: a % np.maximum(b, 1)), remainder),
    "min": (np.minimum, minimum),
    "max": (np.maximum, maximum),
    "ge": (_unary(lambda a: (a >= 0) * 1), at_least_zero),
    "eq": (_unary(lambda a: (a == 0) * 1), is_zero),
    "not": (_unary(lambda a: (a == 0) * 1), negated),
    "and": (_binary(lambda a, b: a & b), bit_and),
    "or": (_binary(lambda a, b: a | b), bit_or),
    "xor": (_binary(lambda a, b: a ^ b), bit_xor),
    "exp2": (_unary(lambda a: 1 << np.clip(a, 0, 62)), power_of_two),
    "where": (np.where, selected),
}
"""How to compute each atom from numbers, and how to make it from polynomials."""


def rebuilt(atom: Atom, args: list[Poly]) -> Poly:
    return table(atom.label, *args) if atom.op == "table" else OPERATIONS[atom.op][1](*args)
