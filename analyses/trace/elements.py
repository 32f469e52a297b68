"""A trace as flat arrays, so that many references can be followed at once, whatever their nodes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import operator
from .graph import ACCESS, BYTE, ELEMENT_SHIFT, SIZE_SHIFT, Array, Kind, Node, Store, Trace

HOLE = np.iinfo(np.int64).min
"""Stands in an array of references for an element that is absent, or does not matter."""
CONSTANT = 0
"""The label of constants."""
_MOST_ARGS = 4


def argument_type(mnemonic: str, position: int) -> str:
    """Return the PTX type of a step's argument."""
    kind = operator(mnemonic)
    return kind.source if (kind.opcode, position) == ("bits", 2) else kind.argument(position)


def sized(references: Array, size: int) -> Array:
    """Return the references with the number of bytes that their user takes from an access."""
    marked = references & ~(3 << SIZE_SHIFT) | size.bit_length() - 1 << SIZE_SHIFT
    return np.where((references >= 0) & (references & ACCESS != 0), marked, references)


def size_of(references: Array) -> Array:
    return 1 << (references >> SIZE_SHIFT & 3)


def byte_of(references: Array) -> Array:
    return references & BYTE


def element_of(references: Array) -> Array:
    """Return the elements' numbers; 0 for constants and holes."""
    return np.maximum(references, 0) >> ELEMENT_SHIFT


def _arguments(node: Node, factor_bytes: Callable[[str], int]) -> list[Array]:
    if node.kind is Kind.STEP:
        sizes = (TYPE_BITS[argument_type(node.name, n)] // 8 for n in range(len(node.args)))
        return [sized(arg, max(size, 1)) for arg, size in zip(node.args, sizes, strict=True)]
    if node.kind is Kind.PRODUCT:
        (a, b, c), size = node.args, factor_bytes(node.name)
        return [sized(a, size), sized(b, size).swapaxes(1, 2), sized(c, node.size)]
    if node.kind is Kind.LOAD:
        assert node.bias is not None and node.values is not None
        return [*node.args, node.bias, node.values]
    return []


class Elements:
    """
    Every method takes an array of references of any shape, and gives one entry for each. A load's
    arguments are its address, its mask, the bias of the address and the offset that it had.
    """

    def __init__(self, trace: Trace, factor_bytes: Callable[[str], int]):
        self.trace = trace
        nodes = self.nodes = trace.nodes
        self._node = trace.node_numbers()
        self.starts = np.array([node.start for node in nodes])
        self.kinds: list[tuple[Kind, str]] = [(Kind.CONSTANT, "")]
        """The kind and name of each label."""
        labels = {kind: number for number, kind in enumerate(self.kinds)}
        self.node_labels = np.array(
            [labels.setdefault((node.kind, node.name), len(labels)) for node in nodes]
        )
        self.kinds = list(labels)
        self._bases = np.zeros((len(nodes), _MOST_ARGS), np.int64)
        self._shapes = np.ones((len(nodes), 3), np.int64)
        # Only the pages that are written take memory.
        sizes = [sum(a.size for a in n.args) + 2 * n.count * (n.kind is Kind.LOAD) for n in nodes]
        self._pool, used = np.empty(sum(sizes) + 1, np.int64), 0
        self.args: list[list[Array]] = []
        """Each node's; a product's B is `[w, n, k]`."""
        factors: dict[object, int] = {}
        for node in nodes:
            self.args.append([])
            for position, arg in enumerate(_arguments(node, factor_bytes)):
                start = used
                if node.kind is Kind.PRODUCT and position < 2:
                    start = factors.setdefault((id(node.args[position]), position, node.name), used)
                view = self._pool[start : start + arg.size].reshape(arg.shape)
                if start == used:
                    view[...], used = arg, used + arg.size
                self._bases[node.time, position] = start
                self.args[-1].append(view)
            if node.kind is Kind.PRODUCT:
                self._shapes[node.time] = (*node.args[2].shape[1:], node.args[0].shape[2])

    def node_of(self, references: Array) -> Array:
        """Return the nodes' indices; 0 for constants and holes."""
        return self._node[element_of(references)]

    def nodes_in(self, references: Array) -> list[Node]:
        found = np.flatnonzero(np.bincount(self.node_of(references[references >= 0])))
        return [self.nodes[number] for number in found.tolist()]

    def labels(self, references: Array) -> Array:
        return np.where(references < 0, CONSTANT, self.node_labels[self.node_of(references)])

    def label_set(self, accepts: Callable[[Kind, str], bool]) -> Array:
        """Return a flag for each label."""
        return np.array([accepts(*kind) for kind in self.kinds])

    def arg(self, references: Array, position: int) -> Array:
        """Return an argument of steps or loads, or the C of products; a hole for any constant."""
        nodes = self.node_of(references)
        places = self._bases[nodes, position] + element_of(references) - self.starts[nodes]
        return np.where(references < 0, HOLE, self._pool.take(np.asarray(places), mode="clip"))

    def vectors(self, references: Array, position: int) -> Array:
        """Name the row of A (0) or column of B (1) that each element of a product multiplies."""
        nodes = self.node_of(references)
        m, n, k = (self._shapes[nodes, axis] for axis in range(3))
        local = element_of(references) - self.starts[nodes]
        number = local // (m * n) * n + local % n if position else local // n
        return np.where(references < 0, -1, self._bases[nodes, position] + number * k)

    def members(self, vectors: Array, length: int) -> Array:
        """Return the references in each of `vectors`, along a new last axis."""
        found = self._pool[np.maximum(vectors, 0)[..., None] + np.arange(length)]
        return np.where(vectors[..., None] < 0, HOLE, found)

    def vector_base(self, node: Node, position: int) -> int:
        return int(self._bases[node.time, position])

    @cached_property
    def inputs(self) -> list[list[int]]:
        """For each node, the nodes of its arguments."""
        found: list[list[int]] = []
        for node in self.nodes:
            numbers = [self.node_of(arg[arg >= 0]) for arg in node.args]
            found.append(np.unique(np.concatenate(numbers)).tolist() if numbers else [])
        return found

    @cached_property
    def from_memory(self) -> Array:
        """For each node, whether it depends on more than the kernel's scalar arguments."""
        found: list[bool] = []
        for node, inputs in zip(self.nodes, self.inputs, strict=True):
            own = node.kind not in (Kind.STEP, Kind.INPUT, Kind.CONSTANT)
            found.append(own or any(found[number] for number in inputs))
        return np.array(found)

    @cached_property
    def in_place_stores(self) -> list[Store]:
        """The stores to buffers that are also read."""
        loaded = {name for _, name in self.kinds}
        return [store for store in self.trace.stores if store.buffer in loaded]

    @cached_property
    def live(self) -> Array:
        """For each element, whether a store may depend on it."""
        found = np.zeros(len(self._node), np.bool_)
        for store in self.trace.stores:
            found[element_of(np.concatenate((store.elements, store.address, store.mask)))] = True
        for node in reversed(self.nodes):
            wanted = found[node.start : node.start + node.count]
            for arg in node.args if wanted.any() else ():
                found[element_of(arg[wanted] if arg.shape == wanted.shape else arg)] = True
        return found

    @cached_property
    def users(self) -> Array:
        """For each node and label, whether a live element with that label uses it."""
        found = np.zeros((len(self.nodes), len(self.kinds)), np.bool_)
        for node, label, inputs in zip(self.nodes, self.node_labels, self.inputs, strict=True):
            wanted = self.live[node.start : node.start + node.count]
            if node.kind is Kind.STEP and not wanted.all():
                for arg in node.args:
                    found[self.node_of(arg[wanted & (arg >= 0)]), label] = True
            else:
                found[inputs, label] = True
        return found
