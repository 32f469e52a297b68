"""The geometry of tile grids and memory maps, which templates/figures.svg draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...analyses.memory.facts import Buffer
from ...analyses.ranges import Range, spell_bytes
from ...dialects.ptx.names import demangled
from . import words
from .descriptor import Kernel
from .document import Link
from .folding import Folder, series, span
from .memory import handover
from .multiplies import Load, cut_of, gemm_groups, loads, structure

_WIDTH, _MARGIN, _ROW = 500, 52, 15
_TILE_AXES = {"a": (0, 2), "b": (2, 1), "d": (0, 1)}
"""Which of a step's row, column and k run down and across each matrix."""


@dataclass(frozen=True)
class Grid:
    name: Link
    caption: str
    cells: Sequence[tuple[int, int]]
    """The row and column of each filled cell."""
    largest_cell: int

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + max(row for row, _ in self.cells), 1 + max(column for _, column in self.cells)

    @property
    def cell_size(self) -> int:
        return max(2, min(self.largest_cell, 280 // max(self.shape)))


def tile_grids(kernel: Kernel, fold: Folder) -> Iterator[Grid]:
    """Yield, for each GEMM that skips tiles, the tiles of the matrix that explains the gaps."""
    for group in gemm_groups(kernel, fold):
        if (gemm := group[0]).structure != "dense":
            down, across = _TILE_AXES[gemm.sparse_operand or "a"]
            cells = sorted({(step[down], step[across]) for step in gemm.steps})
            name = Link(series((other.index for other in group), "G"), gemm.lines, cut_of(group))
            axes = f"{'mnk'[down]} runs down and {'mnk'[across]} across"
            yield Grid(name, f"is {structure(gemm)}; {axes}", cells, 18)


def fragment_grids(kernel: Kernel, fold: Folder) -> Iterator[Grid]:
    for group in fold.all(kernel.phases, lambda phase: phase.grid):
        if grid := group[0].grid:
            name = Link(series(phase.index for phase in group), group[0].lines, cut_of(group))
            dense = all(kernel.gemms[n - 1].structure == "dense" for p in group for n in p.gemms)
            caption = "k-steps of a dense GEMM" if dense and grid.kind == "banded" else ""
            yield Grid(name, caption, grid.cells, 7)


@dataclass(frozen=True)
class Bars:
    """Ranges of bytes that are one link."""

    style: str
    lines: Sequence[int]
    tooltip: str
    spans: list[tuple[float, float]]
    """The left edge and the width of each."""
    top: float
    height: float
    text: str = ""


@dataclass
class Map:
    """Bytes run from left to right, between `start` and `end`."""

    caption: str
    start: int
    end: int
    height: float
    labels: list[tuple[str, float]]
    """The text in the left margin, and its baseline."""
    bars: list[Bars] = field(default_factory=list[Bars])
    width: int = _WIDTH
    margin: int = _MARGIN

    def x(self, offset: float) -> float:
        return _MARGIN + (offset - self.start) / (self.end - self.start) * (_WIDTH - _MARGIN)

    def spans(self, ranges: Sequence[Range]) -> list[tuple[float, float]]:
        edges = ((self.x(start), self.x(end)) for start, end in ranges)
        return list(dict.fromkeys((round(a, 1), round(max(b - a, 1), 1)) for a, b in edges))

    @property
    def ticks(self) -> list[int]:
        step = 1 << max((self.end - self.start) // 6, 1).bit_length()
        return [*range(0, self.end - step // 2, step), self.end]


def _extent(ranges: Sequence[Range]) -> Range:
    start, end = span(ranges)
    return min(start, 0), max(end, 1)


def _weight_map(title: str, buffer: Buffer, rows: dict[str, list[Load]]) -> Map:
    used = [r for row in rows.values() for load in row for r in load.place.ranges]
    labels = [(name, number * _ROW + 10.0) for number, name in enumerate(("all", *rows))]
    drawn = Map(title, *_extent([*buffer.ranges, *used]), len(labels) * _ROW, labels)
    whole = f"all warps and iterations: {spell_bytes(buffer.ranges)}"
    drawn.bars.append(Bars("other", buffer.lines, whole, drawn.spans(buffer.ranges), 1, _ROW - 4))
    for number, row in enumerate(rows.values(), 1):
        for phase, role, place in sorted(row, key=lambda load: load.role):
            where = words.clauses(spell_bytes(place.ranges), words.strides(place.strides))
            tooltip, spans = f"{role} of phase {phase.index}: {where}", drawn.spans(place.ranges)
            style, top = f"operand-{role.lower()}", number * _ROW + 1
            drawn.bars.append(Bars(style, span([place.lines]), tooltip, spans, top, _ROW - 4))
    return drawn


def weight_maps(kernel: Kernel, fold: Folder) -> Iterator[Map]:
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
            yield _weight_map(kernel.known_as(buffer.name), buffer, rows)


def shared_maps(kernel: Kernel) -> Iterator[Map]:
    """Lines are spaced by events, so that a short life shows as well as a long one."""
    numbered = [pair for pair in enumerate(kernel.shared_regions, 1) if pair[1].ranges]
    for regions in Folder().all(numbered, lambda pair: pair[1].buffer):
        name = regions[0][1].buffer
        declared = [(0, v.size) for v in kernel.shared_variables if v.name == name and v.size]
        extent = _extent([*declared, *(r for _, region in regions for r in region.ranges)])
        events = sorted({line for _, region in regions for line in region.live})
        y = {line: number * _ROW + 4 for number, line in enumerate(events)}
        drawn = Map(
            demangled(name), *extent, len(events) * _ROW - 4, [(f"L{n}", y[n] + 4) for n in events]
        )
        for number, region in regions:
            top, height = y[region.live[0]], max(y[region.live[1]] - y[region.live[0]], 4)
            start, end = map(drawn.x, span(region.ranges))
            buffers = tuple(map(kernel.known_as, region.from_buffers))
            text = f"S{number} {handover(replace(region, from_buffers=buffers))}"
            tooltip = f"{text}: bytes {spell_bytes(region.ranges)}"
            label = f"S{number}" * (end - start > 20)
            label = words.shortened(text, int((end - start) / 6.3)) if end - start > 80 else label
            spans = drawn.spans(region.ranges)
            drawn.bars.append(
                Bars("region shared", region.live, tooltip, spans, top, height, label)
            )
        yield drawn
