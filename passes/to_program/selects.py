"""
Finds the conditions of selects that make no difference.

A copy or load that its mask skips leaves the old contents behind. Those are mostly zero for the
very same reason, or else reach only stores that the same mask skips.
"""

import math

import numpy as np

from ...analyses.trace.elements import HOLE, element_of
from ...analyses.trace.graph import FALSE, Array, Kind, Node
from .cones import Cones
from .indices import Polys
from .polynomials import ONE, ZERO, Poly, conjuncts, negated

_UNUSED, _NEVER = -1, -2


def _common(p: Poly, q: Poly) -> Poly:
    if ZERO in (p, q) or ONE in (p, q):
        return q if p == ZERO else p if q == ZERO else ONE
    return math.prod((x.poly for x in conjuncts(p) if x in conjuncts(q)), start=ONE)


def _without(p: Poly, q: Poly) -> Poly:
    if not p.terms or not q.terms:
        return ONE if q == ZERO else p
    return math.prod((x.poly for x in conjuncts(p) if x not in conjuncts(q)), start=ONE)


def _conditions(terms: Array) -> Polys:
    return Polys(terms.clip(min=0).astype(np.int64), np.isin(terms, (0, _UNUSED)).astype(np.int64))


class Selects:
    """Each condition is kept as the number of its terms, and 0 stands for one that always holds."""

    def __init__(self, cones: Cones):
        self._cones, self._indices, elements = cones, cones.indices, cones.elements
        self._supports = np.zeros(elements.trace.element_count, np.int32)
        self._demands = np.full(elements.trace.element_count, _UNUSED, np.int32)
        labels = elements.node_labels
        selects = [
            node for node in elements.nodes if node.data and cones.selects[labels[node.time]]
        ]
        self._reloads = np.zeros(elements.trace.element_count if selects else 1, np.int64)
        """For each select that only loads an element again, the first load; else zero."""
        for node in selects:
            self._find_reloads(node)
            sides = [self._support(x) for x in elements.args[node.time][:2]]
            if any(side.terms.any() for side in sides):
                found = self._indices.combine("common", _common, *sides)
                never = (found.terms == 0) & (found.constants == 0)
                span = slice(node.start, node.start + node.count)
                self._supports[span] = np.where(never, _NEVER, found.terms)
        if selects:
            self._find_demands(selects[0].time)

    def _find_reloads(self, node: Node) -> None:
        """After a guarded store, a compiler reloads what it fears that the store has changed."""
        cones, indices = self._cones, self._indices
        a, b, tests = map(self.without_reloads, cones.elements.args[node.time])
        for again, first in (a, b), (b, a):
            labels = cones.labels(first)
            places = cones.loads[labels] & (labels == cones.labels(again)) & indices.is_index(tests)
            if not places.any():
                return
            taken = indices.polys(tests[places], "pred")
            if again is b:
                taken = indices.combine("not.pred", negated, taken)
            ours, theirs = (
                np.stack([*offsets, *indices.combine("and.pred", Poly.__mul__, mask, taken)])
                for offsets, mask in (indices.loaded(x[places]) for x in (again, first))
            )
            places[places] = np.all(ours == theirs, axis=0)
            self._reloads[node.start : node.start + node.count][places] = first[places]

    def without_reloads(self, references: Array) -> Array:
        first = self._reloads.take(element_of(references), mode="clip")
        return np.where(first > 0, first, references)

    def _support(self, references: Array) -> Polys:
        """Return conditions without which the elements are zero."""
        cones = self._cones
        loads = cones.loads[cones.labels(references)]
        masks = np.where(loads, cones.elements.arg(references, 1), HOLE)
        usable = loads & self._indices.is_index(masks)
        terms, constants = self._indices.polys(np.where(usable, masks, HOLE), "pred")
        never = (references == FALSE) | (usable & (terms == 0) & (constants == 0))
        terms = np.where(usable, terms, self._supports[element_of(references)])
        return _conditions(np.where(never, _NEVER, terms))

    def _demand(self, references: Array, conditions: Array | int) -> None:
        """Note that elements matter where some conditions hold."""
        places, known = element_of(references), self._demands
        wanted = np.where((known[places] == _UNUSED) | (known[places] == conditions), conditions, 0)
        known[places] = wanted
        known[places[known[places] != wanted]] = 0

    def _find_demands(self, earliest: int) -> None:
        """Follow the masks of stores back, to find where each element matters."""
        cones, indices, elements = self._cones, self._indices, self._cones.elements
        for store in elements.trace.stores:
            masks = np.where(indices.is_index(store.mask), store.mask, HOLE)
            self._demand(store.elements, indices.polys(masks, "pred").terms)
            self._demand(np.concatenate((store.address, store.mask)), 0)
        for node in (node for node in elements.nodes[: earliest - 1 : -1] if node.data):
            demands = self._demands[node.start : node.start + node.count]
            for position, arg in enumerate(node.args if (used := demands != _UNUSED).any() else ()):
                if (node.kind, position) == (Kind.PRODUCT, 2):
                    arg = arg.ravel()
                elif node.kind is not Kind.STEP:
                    self._demands[element_of(arg)] = 0
                    continue
                wanted = used
                if position == 1 and cones.selects[elements.node_labels[node.time]]:
                    tests = np.where(indices.is_index(node.args[2]), node.args[2], FALSE)
                    own = indices.polys(tests, "pred")
                    left = indices.combine("without", _without, own, _conditions(demands))
                    wanted = used & ((left.terms != 0) | (left.constants == 0))
                self._demand(arg[wanted], demands[wanted])

    def predicates(self, selects: Array) -> Polys:
        """Return the conditions of selects, less the parts that make no difference."""
        found = self._indices.polys(self._cones.elements.arg(selects, 2), "pred")
        for known in (self._support(selects), _conditions(self._demands[element_of(selects)])):
            found = self._indices.combine("without", _without, found, known)
        return found
