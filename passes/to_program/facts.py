"""What follows from the conditions that are known to hold."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .polynomials import (
    ONE,
    ZERO,
    Atom,
    Poly,
    Terms,
    conjuncts,
    divided,
    negated,
    number,
    rebuilt,
    remainder,
    with_remainders,
)


def _cases(p: Poly) -> tuple[bool, list[Poly]]:
    """Split `p >= 0` at a minimum or maximum. Return whether all cases must hold, and the cases."""
    for monomial, factor in p.terms:
        if len(monomial) == 1 and (atom := monomial[0]).op in ("min", "max"):
            rest = p - atom.poly * factor
            return (atom.op == "min") == (factor > 0), [rest + arg * factor for arg in atom.args]
    return True, []


def _with_small_constant(atom: Atom) -> Poly:
    if atom.op != "div" or atom.args[1].terms or atom.args[1].constant <= 0:
        return atom.poly
    x, d = atom.args
    whole = x.constant // d.constant
    return divided(x - d * whole, d) + whole if whole else atom.poly


def _without_rounding(p: Poly) -> Poly | None:
    """Return a lower bound, in which a multiple of `x // d` has become one of `x`."""
    for monomial, factor in p.terms:
        if len(monomial) == 1 and monomial[0].op == "div" and not monomial[0].args[1].terms:
            x, d = monomial[0].args
            if d.constant > 0 and factor % d.constant == 0:
                least = x if factor < 0 else x - d + 1
                return p - monomial[0].poly * factor + least * (factor // d.constant)
    return None


def normal_form(p: Poly) -> Poly:
    """Return the simplest polynomial that is negative exactly when this one is."""
    p = p.mapped(_with_small_constant)
    if p.divisor > 1:
        p = divided(p, number(p.divisor))
    for monomial, factor in sorted(p.terms, key=lambda term: -term[1]):
        if len(monomial) == 1 and abs(factor) == 1 and monomial[0].op == "div":
            x, d = monomial[0].args
            if not d.terms:
                rest = (p - monomial[0].poly * factor) * d
                return normal_form(rest + x if factor > 0 else rest + d - 1 - x)
    return p


class Facts:
    def __init__(self, conditions: Iterable[Poly] = (), before: Facts | None = None):
        self._atoms: set[Atom] = set(before._atoms if before else ())
        self._least: dict[Terms, int] = dict(before._least if before else {})
        """Lower bounds, for polynomials in normal form without their constant."""
        self._decided: dict[Atom, bool | None] = {}
        self._lower: dict[Terms, float] = {}
        for atom in (atom for p in conditions if p.terms for atom in conjuncts(p)):
            self._atoms.add(atom)
            if atom.op in ("ge", "eq"):
                self._add(atom.args[0])
            if atom.op == "eq":
                self._add(-atom.args[0])

    def _add(self, p: Poly) -> None:
        p = normal_form(p)
        self._least[p.terms] = max(-p.constant, self._least.get(p.terms, -p.constant))
        every, cases = _cases(p)
        for case in cases if every else ():
            self._add(case)

    def _by_terms(self, p: Poly) -> float:
        """Return a lower bound, from what is known of each term."""
        total: float = 0
        for monomial, factor in p.terms:
            unit = Poly(((monomial, 1 if factor > 0 else -1),))
            total += abs(factor) * max(unit.bounds[0], self._least.get(unit.terms, -math.inf))
        return total

    def is_non_negative(self, p: Poly) -> bool:
        if p.bounds[0] >= 0 or not p.terms:
            return p.bounds[0] >= 0
        p = normal_form(p)
        if p.terms not in self._lower:
            bare = Poly(p.terms)
            bounds = (
                least + (bare - Poly(known)).bounds[0] for known, least in self._least.items()
            )
            self._lower[p.terms] = max(self._by_terms(bare), max(bounds, default=-math.inf))
        if self._lower[p.terms] + p.constant >= 0:
            return True
        if (bound := _without_rounding(p)) and self.is_non_negative(bound):
            return True
        every, cases = _cases(p)
        return bool(cases) and (all if every else any)(map(self.is_non_negative, cases))

    def decide(self, condition: Poly) -> bool | None:
        """Return whether a condition holds, or None if that does not follow."""
        if not condition.terms:
            return bool(condition.constant)
        verdicts = [self.decide_atom(atom) for atom in conjuncts(condition)]
        return False if False in verdicts else None if None in verdicts else True

    def decide_atom(self, atom: Atom) -> bool | None:
        if atom not in self._decided:
            self._decided[atom] = self._decide(atom)
        return self._decided[atom]

    def _decide(self, atom: Atom) -> bool | None:
        if atom in self._atoms or negated(atom.poly).atom in self._atoms:
            return atom in self._atoms
        if atom.op == "data":
            return None
        p, holds = atom.args[0], self.is_non_negative
        if atom.op == "not":
            return None if (verdict := self.decide(p)) is None else not verdict
        if atom.op == "eq" and any(_divides(p, known) for known in self._atoms):
            return True
        if holds(-p - 1) or (atom.op == "eq" and holds(p - 1)):
            return False
        return True if holds(p) and (atom.op == "ge" or holds(-p)) else None

    def tidy(self, p: Poly) -> Poly:
        """Fold what the facts and the ranges of the leaves decide."""
        return _with_ceilings(with_remainders(p.mapped(self._tidy_atom)))

    def _tidy_atom(self, atom: Atom) -> Poly:
        if not atom.args:
            return atom.poly
        args = [self.tidy(arg) for arg in atom.args]
        a, b, holds = args[0], args[-1], self.is_non_negative
        if atom.op in ("min", "max") and (holds(a - b) or holds(b - a)):
            return a if holds(a - b) == (atom.op == "max") else b
        if atom.op in ("div", "mod"):
            if holds(a) and holds(b - a - 1):
                return ZERO if atom.op == "div" else a
            if atom.op == "mod" and (inner := a.atom) and inner.op == "mod":
                outer = inner.args[1]
                if not b.terms and not outer.terms and outer.constant % b.constant == 0:
                    return remainder(inner.args[0], b)
        found = rebuilt(atom, args)
        if atom.is_condition and (verdict := self.decide(found)) is not None:
            return ONE if verdict else ZERO
        return found


def essential(conditions: Iterable[Poly], given: Facts) -> list[Poly]:
    """Leave out the conditions that follow from the others."""
    kept = list(dict.fromkeys(conditions))
    for p in kept[::-1]:
        if p.terms and Facts((q for q in kept if q is not p), given).decide(p):
            kept.remove(p)
    return kept


def _divides(p: Poly, known: Atom) -> bool:
    """Return whether `p` is `x % a`, and `known` is `x % b == 0` for a multiple b of a."""
    a, b = p.atom, known.args[0].atom if known.op == "eq" else None
    if not a or not b or {a.op, b.op} != {"mod"} or a.args[1].terms or b.args[1].terms:
        return False
    return a.args[0] == b.args[0] and b.args[1].constant % a.args[1].constant == 0


def _with_ceilings(p: Poly) -> Poly:
    """Write `(x - 1) // d + 1` as `(x + d - 1) // d`."""
    if (atom := Poly(p.terms).atom) and atom.op == "div" and not atom.args[1].terms:
        x, d = atom.args
        if x.constant < 0 < p.constant:
            return divided(x + d * p.constant, d)
    return p
