"""The dataflow graph as SVG."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element

from .dataflow import Dataflow, Node
from .descriptor import Kernel
from .folding import Folder
from .graph_layout import Box, lay_out
from .markup import Linker, shortened, svg, tag

_WIDEST = 240
_TITLE_HEIGHT, _NOTE_HEIGHT = 25, 13


def _box(node: Node) -> Box:
    """Wide enough for the average letters of a sans-serif font."""
    widths = (len(node.title) * 7.8, *(len(note) * 5.7 for note in node.notes))
    return Box(min(max(widths) + 22, _WIDEST), _TITLE_HEIGHT + len(node.notes) * _NOTE_HEIGHT)


def _node(node: Node, box: Box, link: Linker) -> Element:
    left = box.x - box.width / 2
    radius = _TITLE_HEIGHT / 2 if node.style in ("shared", "global") else 5
    notes = (
        tag("text", shortened(note, 38), x=box.x, y=box.y + 30 + n * _NOTE_HEIGHT, class_="note")
        for n, note in enumerate(node.notes)
    )
    return link(
        node.lines,
        tag("title", "\n".join([node.title, *node.notes])),
        tag("rect", x=left, y=box.y, width=box.width, height=box.height, rx=radius, class_="box"),
        tag("text", shortened(node.title, 28), x=box.x, y=box.y + 17, class_="name"),
        *notes,
        class_=node.style,
    )


def _ports(routes: Sequence[list[Box]]) -> dict[tuple[Box, Box], float]:
    """Where on a box the edge to another meets it: as near as may be, and clear of the others."""
    partners: dict[tuple[Box, bool], set[Box]] = defaultdict(set)
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        partners[upper, False].add(lower)
        partners[lower, True].add(upper)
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


def _edge(
    route: list[Box], ports: dict[tuple[Box, Box], float], upward: bool, roles: set[str]
) -> list[Element]:
    points = [
        point
        for upper, lower in pairwise(route)
        for point in ((ports[upper, lower], upper.y + upper.height), (ports[lower, upper], lower.y))
    ]
    points = points[::-1] if upward else points
    path = "M{:.1f},{:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise(points):
        path += "C{0:.1f},{2:.1f} {1:.1f},{2:.1f} {1:.1f},{3:.1f}".format(x0, x1, (y0 + y1) / 2, y1)
    (x, y), back = points[-1], 6 if upward else -6
    return [
        tag("path", d=path, class_="edge"),
        tag("path", d=f"M{x:.1f},{y:.1f}l-3.5,{back}h7z", class_="arrow"),
        tag("text", ",".join(sorted(roles - {""})), x=x + 7, y=y + 3 + back, class_="note role"),
    ]


def graph(kernel: Kernel, fold: Folder, link: Linker) -> Element | None:
    flow = Dataflow(kernel, fold)
    boxes = {node: _box(node) for node in flow.nodes}
    if not boxes:
        return None
    drawing = lay_out(list(boxes.values()), [(boxes[a], boxes[b]) for a, b in flow.edges])
    ports = _ports(drawing.routes)
    edges = (
        part
        for ((start, _), roles), route in zip(flow.edges.items(), drawing.routes, strict=True)
        for part in _edge(route, ports, route[0] is not boxes[start], roles)
    )
    nodes = tag("g", *(_node(node, box, link) for node, box in boxes.items()), text_anchor="middle")
    return svg(drawing.width, drawing.height, *edges, nodes, class_="graph")
