"""Tells what a tile of predicates means, from its values in the example launch."""

from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.tile.shapes import shape_of
from .axes import Axes
from .indices import Integers
from .samples import Samples


@dataclass(frozen=True)
class Band:
    """Keeps the elements whose column less their row lies between two bounds, which may lack."""

    lowest: int | None
    highest: int | None
    axes: tuple[int | None, int | None]

    @property
    def kind(self) -> str:
        return "causal_mask" if None in (self.lowest, self.highest) else "window_mask"

    def __str__(self) -> str:
        def row(distance: int) -> str:
            return f"row {'+-'[distance < 0]} {abs(distance)}" if distance else "row"

        low = "" if self.lowest is None else f"{row(self.lowest)} <= "
        return f"{low}column{'' if self.highest is None else f' <= {row(self.highest)}'}"


@dataclass
class Masks:
    samples: Samples
    axes: Axes

    def _coordinates(self, value: SSAValue, place: int) -> tuple[Integers, Integers] | None:
        """Return an axis's coordinates in the whole problem, and whether they lie inside it."""
        found = self.axes.window(value, place)
        if found is None or self.axes.is_part(value, place):
            return None
        coordinates = found[1].starts[:, None] + np.arange(shape_of(value)[place])
        return coordinates, (coordinates < found[1].extent).astype(np.int64)

    def _inside(
        self, value: SSAValue, active: Integers
    ) -> tuple[list[int], Integers, Integers | None] | None:
        """Return a tile's one or two axes, what of it is in the problem, and its diagonals."""
        places = [place for place, size in enumerate(shape_of(value)) if size > 1]
        lines = [line for place in places if (line := self._coordinates(value, place))]
        if len(lines) != len(places) or len(places) not in (1, 2):
            return None
        if len(lines) == 1:
            return places, lines[0][1] * active[:, None], None
        (rows, down), (columns, across) = lines
        inside = down[:, :, None] * across[:, None] * active[:, None, None]
        return places, inside, columns[:, None] - rows[:, :, None]

    def classify(
        self, test: SSAValue, value: SSAValue, active: Integers, keeps: bool
    ) -> Band | bool:
        """
        Say what it does to `value` to keep the elements at which `test` equals `keeps`: True if it
        only cuts the problem's edges, a band, or False if it is neither.
        """
        found = self._inside(value, active)
        if found is None or self.samples.reads_memory(test):
            return False
        places, inside, diagonals = found
        kept = (self.samples.plane(test, shape_of(value), *places) != 0) == keeps
        dropped = (inside != 0) & ~kept
        if not dropped.any():
            return bool(inside.any())
        if diagonals is None or not (left := diagonals[(inside != 0) & kept]).size:
            return False
        low, high, gone = int(left.min()), int(left.max()), diagonals[dropped]
        if ((low <= gone) & (gone <= high)).any():
            return False
        rows, columns = (self.axes.of(value)[place] for place in places)
        return Band(
            low if gone.min() < low else None, high if gone.max() > high else None, (rows, columns)
        )

    def lies_within(self, value: SSAValue, active: Integers, band: Band) -> bool:
        """Return whether masking a tile by the band would change nothing."""
        found = self._inside(value, active)
        if (
            found is None
            or found[2] is None
            or tuple(self.axes.of(value)[n] for n in found[0]) != band.axes
        ):
            return False
        diagonals = found[2][found[1] != 0]
        low = band.lowest is None or (diagonals >= band.lowest).all()
        return bool(low and (band.highest is None or (diagonals <= band.highest).all()))
