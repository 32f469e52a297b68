"""Lines up what two surveyed kernels write, cell by cell."""

from typing import NamedTuple

import numpy as np

from ...analyses.proof.fingerprints import UNDEFINED
from ...analyses.proof.outputs import Contents
from ...analyses.trace.graph import Array
from .survey import Survey
from .witness import Focus


class Cells(NamedTuple):
    """The cells of one buffer that either kernel writes."""

    item: int
    """The bytes of an element, of which a cell may be a part."""
    offsets: Array
    sides: tuple[Contents, Contents]
    unequal: Array
    """The offsets at which the fingerprints differ."""

    def elements(self, offsets: Array) -> Array:
        return np.unique(offsets // self.item)


def line_up(surveys: tuple[Survey, Survey], name: str, elements: Array | None) -> Cells:
    """Compare the fingerprints of some elements of a buffer; for None, of all."""
    item = surveys[0].subject.launch.buffers[name].itemsize
    size = min(survey.cell_size(name) for survey in surveys)
    a, b = sides = [survey.outputs.contents(name, size) for survey in surveys]
    offsets = np.union1d(a.offsets, b.offsets)
    if elements is not None:
        offsets = offsets[np.isin(offsets // item, elements)]
    ours, theirs = numbers = [survey.outputs.initial(name, offsets, size) for survey in surveys]
    for side, found in zip(sides, numbers, strict=True):
        _, places, rows = np.intersect1d(offsets, side.offsets, True, return_indices=True)
        found[places] = side.numbers[rows]
    return Cells(item, offsets, (a, b), offsets[(ours != theirs) | (ours == UNDEFINED)])


def focus_on(surveys: tuple[Survey, Survey], cells: dict[str, Cells]) -> Focus | None:
    """Return the blocks that write each buffer's first unequal cell, if they are fewer than all."""
    unequal = {name: found for name, found in cells.items() if len(found.unequal)}
    blocks: list[list[int]] = []
    for side in (0, 1):
        writes = (x.sides[side].writes_to(int(x.unequal[0])) for x in unequal.values())
        blocks.append(sorted({int(n) for x in writes for n in x.threads >> 10}) or [0])
    if not unequal or all(len(x) >= s.blocks_run for x, s in zip(blocks, surveys, strict=True)):
        return None
    elements: dict[str, Array | None] = {}
    for name, found in unequal.items():
        by_others = [
            side.writes.offsets[~np.isin(side.writes.threads >> 10, chosen)]
            for side, chosen in zip(found.sides, blocks, strict=True)
        ]
        shared = found.elements(np.concatenate(by_others))
        elements[name] = np.setdiff1d(found.elements(found.unequal), shared)
    return Focus((blocks[0], blocks[1]), elements)
