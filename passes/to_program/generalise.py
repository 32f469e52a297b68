"""
Turns the polynomials of a tile's elements into one formula in its coordinates.

Terms of the same shape are matched across the elements. Their factors and constants become arrays
of numbers, for which a closed form is fitted.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias, cast

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array
from .closed_forms import Fitter, axes_of
from .facts import Facts, essential
from .indices import Polys
from .loops import Scope, counts
from .paths import Paths, strongest
from .polynomials import (
    ONE,
    Atom,
    Monomial,
    Poly,
    at_least_zero,
    conjuncts,
    negated,
    number,
    rebuilt,
    replaced,
)

Term: TypeAlias = tuple[Monomial, int]
_VECTOR_LENGTHS = (2, 4, 8, 16, 32, 64)
_MOST_SCALE = 8


@lru_cache(1 << 16)
def _shape(atom: Atom) -> tuple[Hashable, ...]:
    """Return what the atoms of a tile's elements have in common."""
    if not atom.args:
        return ("data", atom.label[0]) if atom.op == "data" else (atom.serial,)
    by = atom.args[-1].constant if atom.op in ("div", "mod") and not atom.args[-1].terms else None
    inner = (frozenset((_shapes(m), _fixed(m, x)) for m, x in arg.terms) for arg in atom.args)
    return atom.op, by, atom.label, *inner


def _fixed(monomial: Monomial, factor: int) -> int:
    """Return what does not vary of a factor: all of it for a block's id, and else its sign."""
    return factor if all(atom.op == "block" for atom in monomial) else factor > 0


def _ordered(monomial: Monomial) -> list[Atom]:
    if len(monomial) < 2:
        return list(monomial)
    return sorted(
        monomial, key=lambda atom: (hash(_shape(atom)[:3]), hash(_shape(atom)), _constants(atom))
    )


def _shapes(monomial: Monomial) -> Hashable:
    return tuple(sorted(hash(_shape(atom)) for atom in monomial))


def _constants(atom: Atom) -> list[int]:
    found: list[int] = []
    for arg in atom.args:
        found += [arg.constant, *(n for inner in arg.atoms() for n in _constants(inner))]
    return found


def _rank(term: Term) -> tuple[int, list[list[int]]]:
    return term[1], [*map(_constants, term[0])]


def _slots(terms: Sequence[tuple[Monomial, int]]) -> dict[Hashable, tuple[Monomial, int]]:
    """Name each term by its shape, and terms of one shape by their order."""
    alike: dict[Hashable, list[tuple[Monomial, int]]] = defaultdict(list)
    for term in terms:
        alike[_shapes(term[0])].append(term)
    return {
        (shape, n): term
        for shape, group in alike.items()
        for n, term in enumerate(sorted(group, key=_rank) if group[1:] else group)
    }


def _outline(monomial: Monomial) -> tuple[Hashable, ...]:
    """Return the shape of a term without that of its atoms' arguments, but for comparisons."""
    return tuple(
        frozenset((_outline(m), factor > 0) for m, factor in atom.args[0].terms)
        if atom.op == "ge"
        else _shape(atom)[:3]
        for atom in _ordered(monomial)
    )


def _matched(cases: Sequence[Sequence[Term]]) -> list[list[Term]]:
    """Return, for each kind of term, the term that each case has of it, or else zero."""
    slots = [_slots(terms) for terms in cases]
    found: list[list[Term]] = []
    for slot in dict.fromkeys(slot for case in slots for slot in case):
        terms = [case.get(slot, ((), 0)) for case in slots]
        outline = _outline(max(terms, key=_has_factor)[0])
        # An atom may lack a term in some elements, as `(x + i * n) // 8` does where i is zero.
        for other in found:
            apart = not any(x[1] and y[1] for x, y in zip(terms, other, strict=True))
            if apart and _may_merge(_outline(max(other, key=_has_factor)[0]), outline):
                other[:] = [x if x[1] else y for x, y in zip(terms, other, strict=True)]
                break
        else:
            found.append(terms)
    return found


def _may_merge(a: Sequence[Hashable], b: Sequence[Hashable]) -> bool:
    """A comparison may lack terms that the other has."""
    match a, b:
        case [frozenset()], [frozenset()]:
            x, y = (cast(frozenset[Hashable], outline[0]) for outline in (a, b))
            return x <= y or y <= x
        case _:
            return a == b


def _has_factor(term: Term) -> bool:
    return term[1] != 0


def _families(cases: Sequence[Poly]) -> list[list[Atom | None]]:
    """Split conjunctions into conditions of one shape each, with an entry for every case."""
    matched = _matched([[p.terms[0] for p in strongest([case])] for case in cases])
    return [[monomial[0] if monomial else None for monomial, _ in terms] for terms in matched]


class Generaliser:
    """
    For arrays with an axis for each loop of `scope`, and then those of `shape`. `operand` is asked
    for the atom that stands for an array of references to data.
    """

    def __init__(
        self,
        paths: Paths,
        scope: Scope,
        shape: Sequence[int],
        operand: Callable[[Array, str, Scope], Poly],
    ):
        self.paths, self.indices, self.scope = paths, paths.indices, scope
        self.axes = axes_of(scope, shape)
        self.fit = Fitter(self.axes, self.indices.choices)
        self.facts = paths.anywhere_in(scope)
        self._operand = operand

    def formula(self, polys: Polys, known: Array) -> Poly:
        found = self.facts.tidy(self._poly(self._decided(polys), known))
        for atom in (x for inner in found.atoms() if inner.args for x in inner.leaves):
            if atom.op == "counter":
                atom.label.shows_period = True
        return found

    def _decided(self, polys: Polys) -> Polys:
        """Fold the conditions that each iteration decides, such as guards on a pointer's steps."""
        found: list[tuple[tuple[int, ...], list[Poly], Array, dict[Atom, bool | None]]] = []
        for at in np.ndindex(counts(self.scope)):
            numbers, which = np.unique(polys.terms[at], return_inverse=True)
            cases = [Poly(self.indices.terms[n]) for n in map(int, numbers)]
            decide = self.paths.within(self.scope, at).decide_atom
            found.append((at, cases, which, {x: decide(x) for p in cases for x in p.conditions}))
        # The elements of a tile must keep one shape, so like conditions go together or not at all.
        kept = {_shape(x) for *_, said in found for x, holds in said.items() if holds is None}
        terms, constants = (part.copy() for part in polys)
        for at, cases, which, said in found:
            if known := {x: number(bool(v)) for x, v in said.items() if _shape(x) not in kept}:
                new = self.indices.array(replaced(p, known) for p in cases).at(which)
                terms[at], constants[at] = new.terms, constants[at] + new.constants
        return Polys(terms, constants)

    def with_operands(self, p: Poly) -> Poly:
        """Return a polynomial that is the same in all elements, with operands for its data."""
        operands: dict[Atom, Poly] = {}
        for atom in p.leaves:
            if atom.op == "exit":
                self.indices.choices.freeze(atom.label)
            if atom.op == "data":
                reference, element = self.indices.data[atom]
                operands[atom] = self._operand(np.array(reference), element, ())
        return p.substituted(operands) if operands else p

    def _poly(self, polys: Polys, known: Array) -> Poly:
        numbers, which = np.unique(np.where(known, polys.terms, 0), return_inverse=True)
        cases = [self.indices.terms[n] for n in map(int, numbers)]
        which, found = which.reshape(known.shape), self.fit.numbers(polys.constants, known)
        for terms in _matched(cases):
            factors = np.array([factor for _, factor in terms])[which]
            monomials = [_ordered(monomial) for monomial, _ in terms]
            columns = (
                [monomial[place] if monomial else None for monomial in monomials]
                for place in range(max(map(len, monomials)))
            )
            atoms = (self._atom(column, which, known & (factors != 0)) for column in columns)
            found += math.prod(atoms, start=self.fit.numbers(factors, known))
        return found

    def _atom(self, atoms: Sequence[Atom | None], which: Array, known: Array) -> Poly:
        """Generalise `atoms[which]`, which have one shape."""
        first = next(atom for atom in atoms if atom)
        filled = [atom or first for atom in atoms]
        if all(atom is first for atom in filled):
            return self.with_operands(first.poly)
        if first.op == "data":
            references = np.array([self.indices.data[atom][0] for atom in filled])[which]
            element = self.indices.data[first][1]
            return self._operand(np.where(known, references, HOLE), element, self.scope)
        if first.op == "ge" and (margins := self._at_one_scale(filled, which, known)):
            return at_least_zero(self._poly(margins, known))
        columns = (self.indices.array(x.args[n] for x in filled) for n in range(len(first.args)))
        return rebuilt(first, [self._poly(column.at(which), known) for column in columns])

    def _at_one_scale(self, tests: Sequence[Atom], which: Array, known: Array) -> Polys | None:
        """Undo a compiler's `x >= 1` for `2 * x - 1 >= 0`, in an iteration that it has peeled."""
        margins = [test.args[0] for test in tests]
        scale = math.lcm(*(p.divisor for p in margins))
        if scale > _MOST_SCALE or all(p.divisor == scale for p in margins):
            return None
        for slack in range(scale):
            factors = ((p, scale // p.divisor) for p in margins)
            found = self.indices.array(p * n + min(slack, n - 1) for p, n in factors).at(which)
            if self.fit.has_formula(found.constants, known):
                return found
        return None

    def always(self, atoms: Sequence[Atom | None], which: Array, known: Array) -> bool:
        """Return whether each condition follows from the iteration in which it is used."""
        for at in np.ndindex(counts(self.scope)):
            facts = self.paths.within(self.scope, at)
            cases = (atoms[n] for n in map(int, np.unique(which[at][known[at]])))
            if not all(atom is None or facts.decide_atom(atom) for atom in cases):
                return False
        return True

    def conditions(self, mask: Polys, known: Array) -> list[Poly]:
        """Return conditions that all hold exactly where the mask does."""
        never = (mask.terms == 0) & (mask.constants == 0)
        found = [self.fit.flags(~never, known)]
        known = known & ~never
        cases, which = self.indices.distinct(mask)
        for atoms in _families(cases):
            present = known & np.array([atom is not None for atom in atoms])[which]
            if self.always(atoms, which, present) or self._is_implied(atoms, cases):
                continue
            condition = self._atom(atoms, which, present)
            options = self._continued(condition, present)
            fitting = next((p for p in options if self._holds_at(p, known & ~present)), None)
            found.append(fitting or negated(negated(condition) * self.fit.flags(present, known)))
        tidied = (self.facts.tidy(p) for p in found)
        plain = (self._by_element(p) for x in tidied if x != ONE for p in strongest([x]) or [x])
        return essential(plain, self.facts)

    def _is_implied(self, atoms: Sequence[Atom | None], cases: Sequence[Poly]) -> bool:
        """Return whether each condition follows from the simpler ones in its conjunction."""

        def follows(atom: Atom, case: Poly) -> bool:
            size = len(atom.args[0].terms)
            simpler = [x.poly for x in conjuncts(case) if x.args and len(x.args[0].terms) < size]
            return bool(simpler and Facts(simpler, self.facts).decide_atom(atom))

        pairs = zip(atoms, cases, strict=True)
        return all(atom.op == "ge" and follows(atom, case) for atom, case in pairs if atom)

    def _continued(self, condition: Poly, present: Array) -> Iterator[Poly]:
        """Yield the condition, and if only a loop's first tile has it, how it may go on."""
        yield condition
        lead, atom = len(self.scope), condition.atom
        if lead and atom and atom.op == "ge" and not np.delete(present, 0, lead - 1).any():
            for size in sorted(present.shape[lead:]):
                yield at_least_zero(atom.args[0] + self.scope[-1].counter * size)

    def _holds_at(self, condition: Poly, places: Array) -> bool:
        variables = [axis.atom for axis in self.axes]
        used = [n for n, x in enumerate(variables) if x in condition.leaves or n < len(self.scope)]
        others = tuple(n for n in range(places.ndim) if n not in used)
        for at in np.argwhere(places.any(axis=others)).tolist():
            values = {variables[n]: number(x) for n, x in zip(used, at, strict=True)}
            instance = condition.substituted({x: p for x, p in values.items() if x})
            if not self.paths.within(self.scope, tuple(at[: len(self.scope)])).decide(instance):
                return False
        return True

    def _by_element(self, condition: Poly) -> Poly:
        """Write `8 * (i // 8) < n`, the mask of a vector, as `i < n` if n is a multiple of 8."""
        if not condition.terms or (atom := conjuncts(condition)[0]).op != "ge":
            return condition
        varying, rest = atom.args[0].split(
            lambda monomial, _: any(x.poly.depends_on("coordinate") for x in monomial)
        )
        if len(varying.leaves) != 1 or varying.bounds[1] > 0:
            return condition
        (variable,) = varying.leaves
        size = int(variable.bounds[1]) + 1
        places = -np.asarray(varying.evaluate({variable: np.arange(size)}))
        for step in _VECTOR_LENGTHS if len(np.unique(places)) < size else ():
            # The test may be on any element of the vector.
            shift = -(rest.constant + 1) % step
            groups = (places + shift) // step
            regular = (groups == groups[0] + np.arange(size) // step).all()
            if regular and self.indices.is_multiple(rest + 1 + shift, step):
                return at_least_zero(rest + shift - variable.poly - step * int(groups[0]))
        return condition
