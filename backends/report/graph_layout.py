"""A layered drawing of a directed graph, from the top down."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

_GAP_ACROSS, _GAP_DOWN = 18, 24
_WIRE_WIDTH = 4


@dataclass(eq=False)
class Box:
    """A node, or the place where an edge passes through a layer."""

    width: float
    height: float
    x: float = 0
    """Of the middle."""
    y: float = 0
    """Of the top."""
    above: list["Box"] = field(default_factory=list["Box"])


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    routes: list[list[Box]]
    """For each edge, the boxes from its upper end to its lower one."""


def _in_order(boxes: Sequence[Box], edges: Sequence[tuple[Box, Box]]) -> list[Box]:
    """Producers before consumers; of a cycle, the box that was given first comes first."""
    following: dict[Box, list[Box]] = defaultdict(list)
    for start, end in edges:
        following[start].append(end)
    seen: set[Box] = set()
    finished: list[Box] = []
    stack: list[tuple[Box | None, Iterator[Box]]] = [(None, iter(boxes))]
    while stack:
        if (box := next((b for b in stack[-1][1] if b not in seen), None)) is not None:
            seen.add(box)
            stack.append((box, iter(following[box])))
        elif (box := stack.pop()[0]) is not None:
            finished.append(box)
    return finished[::-1]


def _spread(layer: list[Box]) -> None:
    """Moves overlapping boxes apart by the least squares; wires give way to nodes."""
    distances = ((a.width + b.width) / 2 + _GAP_ACROSS for a, b in pairwise(layer))
    offsets = list(accumulate(distances, initial=0.0))
    pools: list[tuple[float, float, int]] = []
    for box, offset in zip(layer, offsets, strict=True):
        mean, weight, count = box.x - offset, box.width**2, 1
        while pools and pools[-1][0] > mean:
            other, its_weight, its_count = pools.pop()
            mean = (mean * weight + other * its_weight) / (weight + its_weight)
            weight, count = weight + its_weight, count + its_count
        pools.append((mean, weight, count))
    means = (mean for mean, _, count in pools for _ in range(count))
    for box, offset, mean in zip(layer, offsets, means, strict=True):
        box.x = mean + offset


def lay_out(boxes: Sequence[Box], edges: Sequence[tuple[Box, Box]]) -> Drawing:
    """Sets the boxes' places. There must be a box, and no edge from one to itself."""
    place = {box: number for number, box in enumerate(_in_order(boxes, edges))}
    downward = [(a, b) if place[a] < place[b] else (b, a) for a, b in edges]
    rank = dict.fromkeys(boxes, 0)
    lowest: dict[Box, list[Box]] = defaultdict(list)
    for upper, lower in sorted(downward, key=lambda edge: place[edge[0]]):
        rank[lower] = max(rank[lower], rank[upper] + 1)
        lowest[upper].append(lower)
    for box in boxes:
        if not rank[box] and lowest[box]:  # An input stands just above its first use.
            rank[box] = min(rank[lower] for lower in lowest[box]) - 1
    layers: list[list[Box]] = [[] for _ in range(max(rank.values()) + 1)]
    for box in boxes:
        layers[rank[box]].append(box)
    routes: list[list[Box]] = []
    for upper, lower in downward:
        wires = [Box(_WIRE_WIDTH, 0) for _ in range(rank[upper] + 1, rank[lower])]
        for number, wire in enumerate(wires, rank[upper] + 1):
            layers[number].append(wire)
        routes.append([upper, *wires, lower])
        for first, second in pairwise(routes[-1]):
            second.above.append(first)
    bottom = -_GAP_DOWN
    for layer in filter(None, layers):
        for box in layer:
            box.x = (
                fmean([b.x for b in box.above], [b.width for b in box.above]) if box.above else 0
            )
        layer.sort(key=lambda box: box.x)
        _spread(layer)
        # Edges that go far sideways need room to be told apart.
        sideways = sum(max(abs(box.x - b.x) - 100, 0) for box in layer for b in box.above)
        top, height = bottom + _GAP_DOWN + min(sideways / 12, 60), max(box.height for box in layer)
        for box in layer:
            box.y, box.height = top, box.height or height
        bottom = top + height
    placed = [box for layer in layers for box in layer]
    left = min(box.x - box.width / 2 for box in placed)
    for box in placed:
        box.x -= left
    return Drawing(max(box.x + box.width / 2 for box in placed), bottom, routes)
