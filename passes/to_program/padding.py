"""
Finds where an element is known to be zero.

A copy that its mask skips leaves the old contents of shared memory. Those are mostly zero for the
very same reason, and then the copy equals a load that fills with zeros.
"""

import math

import numpy as np

from ...analyses.trace.elements import HOLE, element_of
from ...analyses.trace.graph import FALSE, Array
from .cones import Cones
from .indices import Polys
from .polynomials import ONE, ZERO, Poly, conjuncts


def _common(p: Poly, q: Poly) -> Poly:
    if ZERO in (p, q) or ONE in (p, q):
        return q if p == ZERO else p if q == ZERO else ONE
    return math.prod((x.poly for x in conjuncts(p) if x in conjuncts(q)), start=ONE)


def _without(p: Poly, q: Poly) -> Poly:
    if not p.terms or not q.terms:
        return p
    return math.prod((x.poly for x in conjuncts(p) if x not in conjuncts(q)), start=ONE)


class Padding:
    def __init__(self, cones: Cones):
        self._cones, self._indices, elements = cones, cones.indices, cones.elements
        self._terms = np.zeros(elements.trace.element_count, np.int32)
        for node in elements.nodes:
            if node.data and cones.selects[elements.node_labels[node.time]]:
                sides = [self._support(x) for x in elements.args[node.time][:2]]
                if any(side.terms.any() for side in sides):
                    found = self._indices.combine("common", _common, *sides)
                    self._terms[node.start : node.start + node.count] = found.terms

    def _support(self, references: Array) -> Polys:
        """Return conditions without which the elements are zero."""
        cones = self._cones
        masks = np.where(
            cones.loads[cones.labels(references)], cones.elements.arg(references, 1), HOLE
        )
        usable = (masks != HOLE) & self._indices.is_index(masks)
        terms = self._indices.polys(np.where(usable, masks, HOLE), "pred").terms
        terms = np.where(usable, terms, self._terms[element_of(references)])
        return Polys(terms, ((terms == 0) & (references != FALSE)).astype(np.int64))

    def predicates(self, selects: Array) -> Polys:
        """Return the conditions of selects, less those without which both sides are zero."""
        own = self._indices.polys(self._cones.elements.arg(selects, 2), "pred")
        return self._indices.combine("without", _without, own, self._support(selects))
