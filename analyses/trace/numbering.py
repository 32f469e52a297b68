"""
Value numbers for a trace: elements with equal numbers have equal bits, whatever the data.

A number is a 64-bit hash of a step and of its arguments' numbers, sorted where the step commutes.
"""

import zlib
from functools import cache

import numpy as np

from ...dialects.tile.formula import operator
from .elements import HOLE, Elements, byte_of, element_of, size_of
from .graph import ACCESS, Array, Kind, Node

_COMMUTATIVE = frozenset({"add", "mul", "fma", "mad", "min", "max", "and", "or", "xor"})
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SCRAMBLE = np.uint64(0xD6E8FEB86659FD93)


def mix(*parts: Array | int) -> Array:
    """Hash arrays of 64-bit integers together, element by element."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state + np.asarray(part).astype(np.uint64) + _ODD) * _SCRAMBLE
        state ^= state >> np.uint64(29)
    return state


def mix_along(numbers: Array) -> Array:
    """Hash the last axis, in its order."""
    return mix(numbers, np.arange(int(numbers.shape[-1]))).sum(axis=-1)


@cache
def commutes(mnemonic: str) -> bool:
    """Return whether a step's first two arguments may change places."""
    return operator(mnemonic).opcode in _COMMUTATIVE


def step_number(mnemonic: str, args: list[Array]) -> Array:
    """Return the numbers of a step's results, given those of its arguments."""
    if commutes(mnemonic):
        args = [np.minimum(*args[:2]), np.maximum(*args[:2]), *args[2:]]
    return mix(zlib.crc32(mnemonic.encode()), *args)


class Numbering:
    """Call `number` on each node in order. A subclass may know more about some nodes."""

    def __init__(self, elements: Elements):
        self.elements = elements
        self._numbers = np.zeros(elements.trace.element_count, np.uint64)
        self._factors: dict[int, tuple[Array, int]] = {}
        """By the name of its first vector: the numbers of a factor's vectors, and their length."""
        self._vectors: tuple[Array, Array] | None = None

    def of(self, references: Array) -> Array:
        """Return the references' numbers; 0 for a hole."""
        found = self._numbers[element_of(references)]
        constant = references < 0
        if (parts := ~constant & (references & ACCESS != 0)).any():
            # An access's number counts bytes, so that any load of the same bytes agrees.
            taken = mix(found + byte_of(references).astype(np.uint64), size_of(references))
            found = np.where(parts, taken, found)
        if constant.any():
            found = np.where(constant, mix(references), found)
            found[references == HOLE] = 0
        return found

    def of_vectors(self, vectors: Array) -> Array:
        """Return the numbers of what `Elements.vectors` names, once all nodes have theirs."""
        if self._vectors is None:
            factors = self._factors.items()
            self._vectors = (
                np.concatenate([start + k * np.arange(x.size) for start, (x, k) in factors]),
                np.concatenate([x.ravel() for _, (x, _) in factors]),
            )
        names, numbers = self._vectors
        return np.where(vectors < 0, np.uint64(0), numbers[np.searchsorted(names, vectors)])

    def assign(self, node: Node, numbers: Array) -> None:
        self._numbers[node.start : node.start + node.count] = numbers.ravel()

    def copy(self, references: Array, others: Array) -> None:
        """Give elements the numbers of others that are known to equal them."""
        self._numbers[element_of(references)] = self.of(others)

    def place(self, node: Node) -> tuple[Array, Array]:
        """Return, for each access of a load, a number for its base and mask, and its offset."""
        address, mask, bias, _ = self.elements.args[node.time]
        return mix(self.of(address), self.of(mask)), bias

    def _of_factor(self, node: Node, position: int) -> Array:
        """Return the numbers of a product's rows of A or columns of B."""
        start, factor = (
            self.elements.vector_base(node, position),
            self.elements.args[node.time][position],
        )
        if start not in self._factors:
            self._factors[start] = mix_along(self.of(factor)), factor.shape[-1]
        return self._factors[start][0]

    def number(self, node: Node) -> None:
        args, name = self.elements.args[node.time], zlib.crc32(node.name.encode())
        if node.kind is Kind.STEP:
            found = step_number(node.name, [self.of(arg) for arg in args])
        elif node.kind is Kind.LOAD:
            base, offsets = self.place(node)
            found = mix(name, base) + offsets.astype(np.uint64)
        elif node.kind is Kind.PRODUCT:
            rows, columns = (self._of_factor(node, position) for position in (0, 1))
            found = mix(name, rows[:, :, None], columns[:, None, :], self.of(args[2]))
        elif node.kind is Kind.CONSTANT:
            assert node.values is not None
            found = mix(1, node.values)
        else:
            found = mix(name, 0 if node.kind is Kind.INPUT else node.time, np.arange(node.count))
        self.assign(node, found)
