"""The dataflow graph: GEMMs, the epilogues between them, and the memory that they go through."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from xml.etree.ElementTree import Element

from . import words
from .descriptor import Kernel
from .folding import Folder, series, span
from .graph_layout import Box, lay_out
from .markup import Linker, shortened, svg, tag
from .memory import region_groups
from .multiplies import gemm_groups, shape, sources_of, structure, together, types

_WIDEST = 240
_TITLE_HEIGHT, _NOTE_HEIGHT = 25, 13


@dataclass(eq=False)
class Node:
    style: str
    title: str
    lines: Sequence[int]
    notes: list[str] = field(default_factory=list[str])


class Dataflow:
    def __init__(self, kernel: Kernel, fold: Folder):
        self.edges: dict[tuple[Node, Node], set[str]] = defaultdict(set)
        """The operands that each edge supplies."""
        self.gemms: dict[int, Node] = {}
        self.regions: dict[int, Node] = {}
        self._add_gemms(kernel, fold)
        self._add_memory(kernel, fold)
        for gemm in kernel.gemms:
            for role, source in sources_of(gemm.operands):
                direct = [source.gemm] if source.gemm and not source.regions else []
                self._join(self._origins(direct, source.regions), self.gemms[gemm.index], role)

    @property
    def nodes(self) -> list[Node]:
        joined = (node for edge in self.edges for node in edge)
        return sorted(dict.fromkeys((*self.gemms.values(), *joined)), key=lambda n: n.lines[0])

    def _origins(self, gemms: Iterable[int], regions: Iterable[int]) -> list[Node]:
        return [*(self.gemms[n] for n in gemms), *(self.regions[n] for n in regions)]

    def _join(self, starts: Iterable[Node], end: Node, role: str = "") -> None:
        for start in starts:
            if start is not end:
                self.edges[start, end].add(role)

    def _add_gemms(self, kernel: Kernel, fold: Folder) -> None:
        for group in gemm_groups(kernel, fold):
            first = group[0]
            roles: dict[str, set[str]] = defaultdict(set)
            for role, source in sources_of(first.operands):
                if source.direct and source.placement and source.placement.space != "shared":
                    roles[source.placement.buffer].add(role)
            repeats = len(group) > 1 and f"{len(group)} alike"
            notes = [
                words.clauses(types(first), first.loop and "per trip", separator=", "),
                structure(first) if first.structure != "dense" else "",
                words.clauses(repeats, together(kernel, first), separator=", "),
                *(f"{', '.join(sorted(roles[name]))} from {name}" for name in roles),
            ]
            title = f"{series((gemm.index for gemm in group), 'G')} \u00b7 {shape(first)}"
            node = Node("gemm", title, first.lines, [note for note in notes if note])
            self.gemms.update((gemm.index, node) for gemm in group)

    def _add_memory(self, kernel: Kernel, fold: Folder) -> None:
        readers: dict[str, list[Node]] = defaultdict(list)
        for group in region_groups(kernel, fold):
            size = sum(region.bytes_written for region in group.values())
            title = words.clauses(
                f"shared {series(group, 'S')}", size and f"{size} B", separator=", "
            )
            node = Node("shared", title, span(region.live for region in group.values()))
            self.regions.update(dict.fromkeys(group, node))
            for region in group.values():
                self._join(self._origins(region.from_gemms, ()), node)
                for name in region.from_buffers:
                    readers[name].append(node)
        writers: dict[str, list[Node]] = defaultdict(list)
        for write in kernel.writes:
            writers[write.buffer] += self._origins(write.gemms, write.regions)
        for node, ends in _buffers(kernel, readers):
            for end in ends:
                self._join([node], end)
        for node, starts in _buffers(kernel, writers):
            self._join(starts, node)


def _buffers(kernel: Kernel, partners: dict[str, list[Node]]) -> Iterator[tuple[Node, list[Node]]]:
    """Buffers that have the same partners share a node."""
    lines = {buffer.name: buffer.lines for buffer in kernel.buffers}
    for first, *others in Folder().all(partners, lambda name: frozenset(partners[name])):
        notes = [f"and {words.names(others)}"] if others else []
        where = span(lines.get(name, (0, 0)) for name in (first, *others))
        yield Node("global", first, where, notes), partners[first]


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
