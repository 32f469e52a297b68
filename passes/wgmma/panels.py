"""Groups a region's MMAs into panels: dense grids that can be issued at one point."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from xdsl.ir import Operation, OpResult

from ...analyses.union_find import grouped
from ...dialects import ptx
from ...dialects.fragments import Multiply
from .scheduling import SchedulingRegion
from .target import SM90

_Item = TypeVar("_Item")
Chain = list[ptx.MmaOp]

_MOST_COLUMNS = 32
"""The widest wgmma has n = 256."""


@dataclass(eq=False)
class Panel:
    """`rows[r][c][k]` multiplies A fragment (r, k) by B fragment (c, k), and feeds step k + 1."""

    rows: list[list[Chain]]

    @property
    def multiply(self) -> Multiply:
        multiply = self.rows[0][0][0].multiply
        assert multiply is not None
        return multiply

    @property
    def columns(self) -> int:
        return len(self.rows[0])

    @property
    def steps(self) -> int:
        return len(self.rows[0][0])

    @property
    def fragment_registers(self) -> int:
        """The number of registers in the accumulator of one chain."""
        return len(self.rows[0][0][0].results)

    @property
    def ops(self) -> list[ptx.MmaOp]:
        return [op for row in self.rows for chain in row for op in chain]


def split_evenly(items: Sequence[_Item], most: int, unit: int = 1) -> Iterator[Sequence[_Item]]:
    """Split into the fewest runs of at most `most` items, in multiples of `unit`."""
    most = max(most // unit, 1)
    units = math.ceil(len(items) / unit)
    length = math.ceil(units / math.ceil(units / most)) * unit
    return (items[start : start + length] for start in range(0, len(items), length))


def find_panels(
    region: SchedulingRegion, chosen: Collection[ptx.MmaOp], fit: bool = True
) -> list[Panel]:
    """Return panels in dependence order. With `fit`, one wgmma covers a k-step of a row."""
    # Panels that continue each other must hold their columns in the same order.
    origin: dict[Operation | None, int] = {}
    for op in region.ops:
        if isinstance(op, ptx.MmaOp):
            source = region.continued(op)
            origin[op] = origin[source] if source in origin else region.position[op]

    panels: list[Panel] = []
    for chains in _independent_chains(region, chosen):
        chains.sort(key=lambda chain: origin[chain[0]])
        rows = grouped(chains, lambda chain: (chain[0].mnemonic, *(op.a for op in chain)))
        grids = grouped(
            rows, lambda row: (row[0][0].mnemonic, *(tuple(op.b for op in x) for x in row))
        )
        found = [panel for grid in grids for panel in (_fitted(grid) if fit else [Panel(grid)])]
        panels += _by_urgency(found, region)
    return panels


def _independent_chains(
    region: SchedulingRegion, chosen: Collection[ptx.MmaOp]
) -> Iterator[list[Chain]]:
    """Yield sets of chains in program order. A set ends where an MMA needs one of its results."""
    ending_in: dict[Operation | None, Chain] = {}
    dependent: set[Operation] = set()
    for op in region.ops:
        if isinstance(op, ptx.MmaOp) and op in chosen:
            source = region.continued(op)
            inputs = (*op.a, *op.b, *(() if source in ending_in else op.c))
            if any(isinstance(x, OpResult) and x.op in dependent for x in inputs):
                yield list(ending_in.values())
                ending_in, dependent = {}, set()
            ending_in[op] = [*ending_in.pop(source, ()), op]
            dependent.add(op)
        elif not dependent.isdisjoint(region.predecessors(op)):
            dependent.add(op)
    if ending_in:
        yield list(ending_in.values())


def _fitted(rows: list[list[Chain]]) -> Iterator[Panel]:
    """Cut a grid of chains into panels whose accumulators fit in registers."""
    registers = len(rows[0][0][0].results)
    for band in split_evenly(rows, SM90.panel_rows):
        most = min(SM90.row_registers, SM90.panel_registers // len(band)) // registers
        for columns in split_evenly(range(len(band[0])), min(most, _MOST_COLUMNS), unit=2):
            yield Panel([[row[column] for column in columns] for row in band])


def _by_urgency(panels: list[Panel], region: SchedulingRegion) -> list[Panel]:
    """
    Move each small panel ahead of those whose results are needed later.

    In a chunked MLP this starts the next chunk's first product before this chunk's activation, so
    that the two overlap.
    """
    last = len(region.ops)

    def first_need(panel: Panel) -> int:
        ends = (chain[-1] for row in panel.rows for chain in row)
        users = (use.operation for op in ends for result in op.results for use in result.uses)
        return min((region.position.get(user, last) for user in users), default=last)

    ordered: list[Panel] = []
    for panel in panels:
        size = len(panel.rows) * panel.columns * panel.fragment_registers
        need = first_need(panel) if size <= SM90.small_panel_registers else last
        place = next(
            index
            for index in count(len(ordered), -1)
            if index == 0 or first_need(ordered[index - 1]) <= need
        )
        ordered.insert(place, panel)
    return ordered
