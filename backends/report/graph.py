"""The geometry of the dataflow graph, which templates/graph.svg draws."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from .dataflow import Dataflow, Node
from .descriptor import Kernel
from .folding import Folder
from .graph_layout import Box, lay_out

_WIDEST = 250
_TITLE_HEIGHT, _NOTE_HEIGHT = 25, 13

Point = tuple[float, float]


@dataclass(frozen=True)
class Arrow:
    points: list[Point]
    """From the source to the target."""
    upward: bool
    label: str


@dataclass(frozen=True)
class Graph:
    width: float
    height: float
    boxes: dict[Node, Box]
    arrows: list[Arrow]


def _box(node: Node) -> Box:
    """Return a box that is wide enough for the average letters of a sans-serif font."""
    widths = (len(node.title) * 7.8, *(len(note) * 5.7 for note in node.notes))
    return Box(min(max(widths) + 22, _WIDEST), _TITLE_HEIGHT + len(node.notes) * _NOTE_HEIGHT)


def _ports(routes: Sequence[list[Box]]) -> dict[tuple[Box, Box], float]:
    """Return where each edge meets each box: near the other box, and clear of the other edges."""
    partners: dict[tuple[Box, bool], dict[Box, None]] = defaultdict(dict)
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        partners[upper, False][lower] = partners[lower, True][upper] = None
    ports: dict[tuple[Box, Box], float] = {}
    for (box, _), others in partners.items():
        share = box.width * 0.8 / len(others)
        for number, other in enumerate(sorted(others, key=lambda other: other.x)):
            start = box.x - box.width * 0.4 + number * share
            slack = min(share / 2, 14)
            ports[box, other] = min(
                max((box.x + other.x) / 2, start + slack), start + share - slack
            )
    return ports


def graph(kernel: Kernel, fold: Folder) -> Graph | None:
    flow = Dataflow(kernel, fold)
    flow.name_common_inputs()
    if not (boxes := {node: _box(node) for node in flow.nodes}):
        return None
    drawing = lay_out(list(boxes.values()), [(boxes[a], boxes[b]) for a, b in flow.edges])
    ports = _ports(drawing.routes)
    arrows: list[Arrow] = []
    for ((start, _), roles), route in zip(flow.edges.items(), drawing.routes, strict=True):
        points: list[Point] = []
        for upper, lower in pairwise(route):
            points += (ports[upper, lower], upper.y + upper.height), (ports[lower, upper], lower.y)
        upward = route[0] is not boxes[start]
        arrows.append(Arrow(points[::-1] if upward else points, upward, ", ".join(sorted(roles))))
    return Graph(drawing.width, drawing.height, boxes, arrows)
