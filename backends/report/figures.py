"""Fragment grids, and maps of weights and of shared memory."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ...analyses.memory.facts import Buffer
from ...analyses.ranges import Range, spell_bytes
from . import words
from .descriptor import Grid, Kernel
from .folding import Folder, series, span
from .markup import Linker, shortened, svg, tag
from .memory import handover
from .multiplies import Load, gemm_groups, loads

_WIDTH, _MARGIN, _ROW = 500, 52, 15
_HUES = 4


def _grid(grid: Grid) -> Element:
    size = max(2, min(7, 240 // max(grid.a_fragments, grid.b_fragments)))
    width, height = grid.b_fragments * size + 1, grid.a_fragments * size + 1
    side = size - 1
    cells = "".join(f"M{b * size + 1},{a * size + 1}h{side}v{side}h-{side}z" for a, b in grid.cells)
    ground = tag("rect", width=width, height=height, class_="ground")
    return svg(width, height, ground, tag("path", d=cells, class_="mark"), class_="gemm")


def fragment_grids(kernel: Kernel, fold: Folder, link: Linker) -> Iterator[Element]:
    for group in fold.all(kernel.phases, lambda phase: phase.grid):
        if grid := group[0].grid:
            name = series(phase.index for phase in group)
            caption = tag("figcaption", link(group[0].lines, name), f" {grid.kind}")
            yield tag("figure", link(group[0].lines, _grid(grid)), caption)


class _Axis:
    """Bytes, from left to right."""

    def __init__(self, ranges: Sequence[Range]):
        start, end = span(ranges)
        self.start, self.end = min(start, 0), max(end, 1)

    def x(self, offset: float) -> float:
        return _MARGIN + (offset - self.start) / (self.end - self.start) * (_WIDTH - _MARGIN)

    def marks(self, ranges: Sequence[Range], y: float, height: float) -> Element:
        widths = ((self.x(a), max(self.x(b) - self.x(a), 1)) for a, b in ranges)
        bars = dict.fromkeys(f"M{x:.1f},{y}h{w:.1f}v{height}h-{w:.1f}z" for x, w in widths)
        return tag("path", d="".join(bars), class_="mark")

    def ticks(self, height: float) -> Iterator[Element]:
        step = 1 << max((self.end - self.start) // 6, 1).bit_length()
        for offset in [*range(0, self.end - step // 2, step), self.end]:
            x, anchor = self.x(offset), "end" if offset == self.end else "middle"
            yield tag("path", d=f"M{x:.1f},0v{height + 3}", class_="tick")
            yield tag("text", str(offset), x=x, y=height + 14, text_anchor=anchor, class_="note")


def _label(text: str, y: float) -> Element:
    return tag("text", shortened(text, 8), x=_MARGIN - 6, y=y, text_anchor="end", class_="note")


def _map(caption: str, axis: _Axis, height: float, parts: Sequence[Element]) -> Element:
    drawing = svg(_WIDTH, height + 18, *axis.ticks(height), *parts, class_="map")
    return tag("figure", tag("figcaption", caption), drawing)


def _weight_map(buffer: Buffer, rows: dict[str, list[Load]], link: Linker) -> Element:
    used = [r for row in rows.values() for load in row for r in load.place.ranges]
    axis = _Axis([*buffer.ranges, *used])
    whole = tag("title", f"all warps and trips: {spell_bytes(buffer.ranges)}")
    parts = [
        _label("all", 10),
        link(buffer.lines, whole, axis.marks(buffer.ranges, 1, _ROW - 4), class_="other"),
    ]
    for number, (name, row) in enumerate(rows.items(), 1):
        parts.append(_label(name, number * _ROW + 10))
        for phase, role, place in sorted(row, key=lambda load: load.role):
            where = words.clauses(spell_bytes(place.ranges), words.strides(place.strides))
            title = tag("title", f"{role} of phase {phase.index}: {where}")
            marks = axis.marks(place.ranges, number * _ROW + 1, _ROW - 4)
            style = {"A": "hue2", "B": "hue0", "C": "hue1"}[role]
            parts.append(link(span([place.lines]), title, marks, class_=style))
    caption = f"{buffer.name}: the first warp's A (green), B (blue) and C (amber) in its first trip"
    return _map(caption, axis, (len(rows) + 1) * _ROW, parts)


def weight_maps(kernel: Kernel, fold: Folder, link: Linker) -> Iterator[Element]:
    names = {
        gemm.index: series((other.index for other in group), "G")
        for group in gemm_groups(kernel, fold)
        for gemm in group
    }
    everything = loads(kernel)
    for buffer in kernel.buffers:
        rows: dict[str, list[Load]] = {}
        for load in everything:
            if load.place.buffer == buffer.name:
                rows.setdefault(names[load.phase.gemms[0]], []).append(load)
        if rows:
            yield _weight_map(buffer, rows, link)


def shared_maps(kernel: Kernel, link: Linker) -> Iterator[Element]:
    """Lines are spaced by events, so that a short life shows as well as a long one."""
    numbered = [pair for pair in enumerate(kernel.shared_regions, 1) if pair[1].ranges]
    for regions in Folder().all(numbered, lambda pair: pair[1].buffer):
        name = regions[0][1].buffer
        declared = [(0, v.size) for v in kernel.shared_variables if v.name == name and v.size]
        axis = _Axis([*declared, *(r for _, region in regions for r in region.ranges)])
        events = sorted({line for _, region in regions for line in region.live})
        y = {line: number * _ROW + 4 for number, line in enumerate(events)}
        parts = [_label(f"L{line}", y[line] + 4) for line in events]
        for number, region in regions:
            top, height = y[region.live[0]], max(y[region.live[1]] - y[region.live[0]], 4)
            start, end = map(axis.x, span(region.ranges))
            text = f"S{number} {handover(region)}"
            label = shortened(text, int((end - start) / 6.3)) if end - start > 80 else f"S{number}"
            parts.append(
                link(
                    region.live,
                    tag("title", f"{text}: bytes {spell_bytes(region.ranges)}"),
                    axis.marks(region.ranges, top, height),
                    tag("text", label, x=start + 3, y=top + 11.5) if end - start > 20 else None,
                    class_=f"region hue{number % _HUES}",
                )
            )
        yield _map(f"{name}: bytes across, live lines down", axis, len(events) * _ROW - 4, parts)
