"""Groups a stretch's multiplies into dense panels, each of which can run at one point."""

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
from .scheduling import Stretch

_Item = TypeVar("_Item")
Chain = list[ptx.MmaOp]

_ROW_REGISTERS = 80
_PANEL_REGISTERS = 128
_SMALL_PANEL_REGISTERS = 32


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
        """In the accumulator of one chain."""
        return len(self.rows[0][0][0].results)

    @property
    def ops(self) -> list[ptx.MmaOp]:
        return [op for row in self.rows for chain in row for op in chain]


def evenly(items: Sequence[_Item], most: int, unit: int = 1) -> Iterator[Sequence[_Item]]:
    """As few runs of at most `most` as will do, of like lengths that are multiples of `unit`."""
    most = max(most // unit, 1)
    units = math.ceil(len(items) / unit)
    length = math.ceil(units / math.ceil(units / most)) * unit
    return (items[start : start + length] for start in range(0, len(items), length))


def continued(op: ptx.MmaOp) -> ptx.MmaOp | None:
    """The like multiply whose results are this one's C, and nothing else."""
    first = op.c[0]
    if isinstance(first, OpResult) and isinstance(source := first.op, ptx.MmaOp):
        alone = all(result.has_one_use() for result in source.results)
        if alone and source.mnemonic == op.mnemonic and tuple(source.results) == op.c:
            return source
    return None


def find_panels(stretch: Stretch, chosen: Collection[ptx.MmaOp], fit: bool = True) -> list[Panel]:
    """In an order in which they can run. With `fit`, each is small enough for one wgmma a step."""
    # Panels that continue each other must hold their columns in the same order.
    origin: dict[Operation | None, int] = {}
    for op in stretch.ops:
        if isinstance(op, ptx.MmaOp):
            source = continued(op)
            origin[op] = origin[source] if source in origin else stretch.position[op]

    panels: list[Panel] = []
    for chains in _independent_chains(stretch, chosen):
        chains.sort(key=lambda chain: origin[chain[0]])
        rows = grouped(chains, lambda chain: (chain[0].mnemonic, *(op.a for op in chain)))
        grids = grouped(
            rows, lambda row: (row[0][0].mnemonic, *(tuple(op.b for op in x) for x in row))
        )
        found = [panel for grid in grids for panel in (_fitted(grid) if fit else [Panel(grid)])]
        panels += _by_urgency(found, stretch)
    return panels


def _independent_chains(stretch: Stretch, chosen: Collection[ptx.MmaOp]) -> Iterator[list[Chain]]:
    """Sets of chains in program order; a set ends where a multiply needs one of its results."""
    ending_in: dict[Operation | None, Chain] = {}
    dependent: set[Operation] = set()
    for op in stretch.ops:
        if isinstance(op, ptx.MmaOp) and op in chosen:
            source = continued(op)
            inputs = (*op.a, *op.b, *(() if source in ending_in else op.c))
            if any(isinstance(x, OpResult) and x.op in dependent for x in inputs):
                yield list(ending_in.values())
                ending_in, dependent = {}, set()
            ending_in[op] = [*ending_in.pop(source, ()), op]
            dependent.add(op)
        elif not dependent.isdisjoint(stretch.predecessors(op)):
            dependent.add(op)
    if ending_in:
        yield list(ending_in.values())


def _fitted(rows: list[list[Chain]]) -> Iterator[Panel]:
    """Cut so that the accumulators fit in registers."""
    registers = len(rows[0][0][0].results)
    for band in evenly(rows, 4):
        most = min(_ROW_REGISTERS, _PANEL_REGISTERS // len(band)) // registers
        for columns in evenly(range(len(band[0])), min(most, 32), unit=2):
            yield Panel([[row[column] for column in columns] for row in band])


def _by_urgency(panels: list[Panel], stretch: Stretch) -> list[Panel]:
    """
    A small panel goes before those whose results are needed later. In a chunked MLP that starts the
    next chunk's first product before this chunk's activation, so that the two overlap.
    """
    last = len(stretch.ops)

    def first_need(panel: Panel) -> int:
        ends = (chain[-1] for row in panel.rows for chain in row)
        users = (use.operation for op in ends for result in op.results for use in result.uses)
        return min((stretch.position.get(user, last) for user in users), default=last)

    ordered: list[Panel] = []
    for panel in panels:
        size = len(panel.rows) * panel.columns * panel.fragment_registers
        need = first_need(panel) if size <= _SMALL_PANEL_REGISTERS else last
        place = next(
            index
            for index in count(len(ordered), -1)
            if index == 0 or first_need(ordered[index - 1]) <= need
        )
        ordered.insert(place, panel)
    return ordered
