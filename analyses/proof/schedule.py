"""Groups a trace's nodes into batches that can be evaluated at once."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..trace.graph import ACCESS, DATA, ELEMENT_SHIFT, Array, Kind, Node, Trace

_CACHED_ELEMENTS = 1 << 14


class Batch:
    """Nodes of one kind, name and size, none of which needs another."""

    def __init__(self, nodes: list[Node]):
        self.nodes = nodes
        first = nodes[0]
        self.kind, self.name, self.size, self.data = first.kind, first.name, first.size, first.data
        self.args = [_joined([node.args[n] for node in nodes]) for n in range(len(first.args))]

    @cached_property
    def elements(self) -> Array:
        counts = np.array([node.count for node in self.nodes])
        starts = np.array([node.start for node in self.nodes]) - np.cumsum(counts) + counts
        return np.repeat(starts, counts) + np.arange(int(counts.sum()))

    def joined(self, field: str) -> Array | None:
        """Return the nodes' `values` or `bias` as int64, if all have them."""
        arrays = [getattr(node, field) for node in self.nodes]
        if any(array is None or array.dtype.kind == "V" for array in arrays):
            return None
        return _joined(arrays).astype(np.int64)


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _likeness(node: Node) -> tuple[object, ...]:
    """Tell steps apart by their constants too, as some rules hold only for certain ones."""
    firsts = [arg.item(0) if arg.size and node.kind is Kind.STEP else 0 for arg in node.args]
    sorts = [first if first < 0 else first & (DATA | ACCESS) for first in firsts]
    return node.kind, node.name, node.size, node.data, *sorts


def batches(trace: Trace) -> Iterator[Batch]:
    """Yield all nodes, each as soon as its arguments have been yielded."""
    depths = np.zeros(trace.element_count, np.int32)
    groups: dict[tuple[int, tuple[object, ...]], list[Node]] = defaultdict(list)
    for node in trace.nodes:
        depth = 0
        if node.args and node.count:
            # Constants are clipped to the first element, which has no arguments.
            elements = np.concatenate(node.args, axis=None) >> ELEMENT_SHIFT
            depth = depths.take(elements, mode="clip").max().item() + 1
            depths[node.start : node.start + node.count] = depth
        groups[depth, _likeness(node)].append(node)
    del depths
    for key in sorted(groups, key=lambda key: key[0]):
        nodes, count = list[Node](), 0
        for node in groups[key]:
            nodes.append(node)
            if (count := count + node.count) >= _CACHED_ELEMENTS:
                yield Batch(nodes)
                nodes, count = [], 0
        if count:
            yield Batch(nodes)
