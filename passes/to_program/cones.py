"""Looks a few steps back from an array of references, to see how its elements are alike."""

from collections.abc import Callable, Iterator

import numpy as np

from ...analyses.trace.elements import HOLE, argument_type, byte_of
from ...analyses.trace.graph import Array, Kind
from ...analyses.trace.numbering import commutes, mix
from ...dialects.fragments import multiply_of
from ...dialects.ptx import TYPE_BITS
from .indices import Indices

INDEX = 0
"""The label of constants and of index arithmetic."""
_MOST_VISITS = 400
_MOST_DEPTH = 96


class Cones:
    def __init__(self, indices: Indices):
        self.indices, self.elements = indices, indices.elements
        kinds, steps = self.elements.kinds, self.elements.label_set(lambda k, _: k is Kind.STEP)
        self.arities = np.zeros(len(kinds), np.int64)
        for node in self.elements.nodes:
            self.arities[self.elements.node_labels[node.time]] = len(node.args)
        self.arities *= steps
        self._commutes = self.elements.label_set(lambda k, name: k is Kind.STEP and commutes(name))
        self.products = self.elements.label_set(lambda kind, _: kind is Kind.PRODUCT)
        self.selects = self.elements.label_set(lambda _, name: name.startswith("selp"))
        self.undefined = self.elements.label_set(
            lambda kind, name: (kind, name) == (Kind.UNWRITTEN, "a register")
        )
        self.simplify: Callable[[Array], Array] = lambda references: references
        """Removes selects that would only hide how elements are alike."""
        self.loads = self.elements.label_set(lambda kind, _: kind is Kind.LOAD)

    def labels(self, references: Array) -> Array:
        return np.where(self.indices.is_index(references), INDEX, self.elements.labels(references))

    def arg(self, references: Array, position: int) -> Array:
        """Return an argument of the steps that have it, and holes elsewhere."""
        has = self.arities[self.labels(references)] > position
        return np.where(has, self.elements.arg(references, position), HOLE)

    def signature(self, references: Array, depth: int) -> Array:
        """Hash the kinds of step down to a depth, whatever the order of commuting arguments."""
        labels = self.labels(references := self.simplify(references))
        # A mask is one select in some elements and several in others.
        arities = np.where(self.selects[labels], 0, self.arities[labels])
        arity = int(arities.max(initial=0)) if depth else 0
        found = mix(labels)
        parts = [self.signature(self.arg(references, n), depth - 1) for n in range(arity)]
        for n, part in enumerate(parts):
            place = np.where(self._commutes[labels] & (n < 2), 0, n)
            found = found + np.where(arities > n, mix(labels, place, part), 0)
        return found

    def aligned(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Exchange commuting arguments in some elements, so that each side is of one kind."""
        known = (a != HOLE) & (b != HOLE)
        if not known.any():
            return a, b
        last = known.size - 1 - int(known.ravel()[::-1].argmax())
        for depth in range(3):
            left, right = self.signature(a, depth), self.signature(b, depth)
            if (one := left.flat[last]) != (other := right.flat[last]):
                kept = (left == one) * 1 + (right == other)
                swaps = (right == one) * 1 + (left == other) > kept
                return np.where(swaps, b, a), np.where(swaps, a, b)
        return a, b

    def arguments(self, references: Array, label: int) -> list[Array]:
        args = [self.elements.arg(references, n) for n in range(self.arities[label])]
        if self._commutes[label]:
            args[:2] = self.aligned(*args[:2])
        return args

    def main_label(self, references: Array) -> int:
        return int(np.bincount(self.labels(references[references != HOLE]), minlength=1).argmax())

    def walk(self, references: Array) -> Iterator[tuple[Array, int]]:
        """Yield the tiles that these are computed from, down to those that are broadcast."""
        work, seen = [references], set[int]()
        distinct = len(np.unique(self.indices.of(references)))
        for tile in work:
            identity = int(mix(tile.ravel(), np.arange(tile.size)).sum())
            if identity in seen or len(seen) > _MOST_VISITS:
                continue
            seen.add(identity)
            label = self.main_label(tile)
            yield tile, label
            spread = len(np.unique(self.indices.of(tile))) < distinct
            if label != INDEX and not spread and (self.labels(tile) == label).all():
                work += map(self.simplify, self.arguments(tile, label))

    def factor_keys(self, references: Array) -> list[Array]:
        """Number the row of A and the column of B behind each element of a product."""
        return [self.indices.of_vectors(self.elements.vectors(references, n)) for n in (0, 1)]

    def positions(self, row: Array, in_memory: bool = True) -> Array:
        """
        Return where the data lies that tells the elements of a row apart: in memory, or else in
        the first MMAs that are met.
        """
        found = np.zeros(row.shape, np.int64)
        for _ in range(_MOST_DEPTH):
            labels = self.labels(row)
            if (loads := self.loads[labels]).any():
                offsets = self.elements.arg(row[loads], 3) + byte_of(row[loads])
                found[loads] = self.indices.evaluated(self.indices.loaded(row[loads])[0], offsets)
                row = np.where(loads, HOLE, row)
            if (label := self.main_label(row)) == INDEX:
                break
            if self.products[label]:
                own = np.where(labels == label, row, HOLE)
                vectors = [self.elements.vectors(own, n) for n in (0, 1)]
                if not in_memory:
                    return max(
                        vectors, key=lambda x: len(np.unique(self.indices.of_vectors(x[-1])))
                    )
                options = [self.elements.members(x, 1)[..., 0] for x in vectors]
            else:
                options = self.arguments(np.where(labels == label, row, HOLE), label)
            options = [x for x in options if self.main_label(x) != INDEX]
            if not options:
                break
            best = max(options, key=lambda x: len(np.unique(self.indices.of(x[-1]))))
            row = np.where(labels == label, best, row)
        return found


def factor_bytes(mnemonic: str) -> int:
    multiply = multiply_of(mnemonic)
    assert multiply is not None
    return max(TYPE_BITS[multiply.a_type] // 8, 1)


def step_types(mnemonic: str, arity: int) -> list[str]:
    return [argument_type(mnemonic, n) for n in range(arity)]
