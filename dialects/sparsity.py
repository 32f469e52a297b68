"""What kind of pattern the computed tiles of a GEMM form."""

from collections.abc import Collection
from dataclasses import dataclass

Cell = tuple[int, int, int]
"""Row, column and k-step, in tiles."""

_PLANES = {"d": (0, 1, 2), "a": (0, 2, 1), "b": (2, 1, 0)}


@dataclass(frozen=True)
class Structure:
    kind: str = "dense"
    """`dense`, `banded`, `causal` or `block_sparse`."""
    operand: str = ""
    """The matrix whose tiles are skipped, `a`, `b` or `d`, if one explains all gaps."""
    bandwidths: tuple[int, int] | None = None
    """For a band, the tiles that it reaches left and right of the diagonal."""


def classify(cells: Collection[Cell], tile: Cell) -> Structure:
    """
    Classify the sparsity of a grid of MMAs. `tile` is one MMA's m, n and k. Every row, column and
    k-step must occur.
    """
    extents = [len({cell[axis] for cell in cells}) for axis in range(3)]
    if len(cells) == extents[0] * extents[1] * extents[2]:
        return Structure()
    for operand, (down, across, full) in _PLANES.items():
        pattern = {(cell[down], cell[across]) for cell in cells}
        if len(pattern) * extents[full] == len(cells):
            slopes = ((tile[down], tile[across]), (1, 1), (2, 1), (1, 2))
            found = (_band(pattern, height, width, operand) for height, width in slopes)
            return next(filter(None, found), Structure("block_sparse", operand))
    return Structure("block_sparse")


def _band(pattern: set[tuple[int, int]], height: int, width: int, operand: str) -> Structure | None:
    rows, columns = (range(max(axis) + 1) for axis in zip(*pattern, strict=True))
    distances = {column * width - row * height for row, column in pattern}
    low, high = min(distances), max(distances)
    gaps = [c * width - r * height for r in rows for c in columns if (r, c) not in pattern]
    if any(low <= gap <= high for gap in gaps):
        return None
    if min(gaps) < low and high < max(gaps):
        widths = (-low // width, (high - max(height - width, 0)) // width)
        # Any two rows that overlap would be a band.
        return Structure("banded", operand, widths) if len(rows) > 2 else None
    # A triangle reaches the far corners; fewer gaps than that are only a few skipped tiles.
    reaches = len({row for row in rows if any((row, c) not in pattern for c in columns)})
    return Structure("causal", operand) if 2 * reaches >= len(rows) else None
