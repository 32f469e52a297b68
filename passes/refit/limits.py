"""Finds the launches in which a block program's indices are sure to fit their registers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ...analyses.program.ranges import Range, Ranges, combined
from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from .assumptions import NoRebuild

_LARGEST = (1 << 31) - 1


@dataclass(frozen=True)
class Limits:
    arguments: Mapping[str, Range]
    grid: tuple[Range, ...]
    factor: int
    """How many times as large as in the given launch each number may be."""


def _window_fits(op: tile.ReadOp | tile.WriteOp, ranges: Ranges) -> bool:
    """Offsets beyond a view's sizes are masked, and so may wrap."""
    view, shape = op.view.owner, shape_of(op.result if isinstance(op, tile.ReadOp) else op.tile)
    assert isinstance(view, tile.StridedViewOp)
    # An offset from loaded indices is added in 64 bits.
    is_wide = isinstance(base := view.offset.owner, tile.IndexOp) and ranges.is_wide(base)
    offset = Range(0, 0) if is_wide else ranges[view.offset]
    for start, count, size, stride in zip(op.corner, shape, view.sizes, view.strides, strict=True):
        indices = Range(0, ranges[start].high + count)
        if not indices.fits(32):
            return False
        inside = Range(0, min(indices.high, ranges[size].high) - 1)
        offset = combined(offset, "+", combined(inside, "*", ranges[stride]))
    return offset.fits(32)


def _fits(op: Operation, ranges: Ranges) -> bool:
    if isinstance(op, tile.IndexOp):
        return all(part.fits(64 if ranges.is_wide(op) else 32) for part in ranges.of_parts(op))
    return not isinstance(op, tile.ReadOp | tile.WriteOp) or _window_fits(op, ranges)


def _candidates(numbers: Mapping[str, int], grid: tuple[int, ...]) -> Iterator[Limits]:
    """Yield limits from the widest to the launch itself."""
    for factor in (1 << shift for shift in range(16, -1, -1)):
        # An interval for a quotient is only tight if the divisor has a lower bound.
        for least in 0, 1:
            *sizes, x, y, z = (
                Range(least * (n // factor), min(n * factor, _LARGEST))
                for n in (*numbers.values(), *grid)
            )
            yield Limits(dict(zip(numbers, sizes, strict=True)), (x, y, z), factor)


def _assumed(program: tile.ProgramOp) -> list[Operation]:
    return [
        op.condition.owner
        for op in program.body.ops
        if isinstance(op, tile.AssumeOp) and isinstance(op.condition.owner, Operation)
    ]


def find_limits(
    program: tile.ProgramOp,
    specialised: tile.ProgramOp,
    numbers: Mapping[str, int],
    grid: tuple[int, ...],
) -> Limits:
    """
    Return ranges around a launch's numbers in which no index of `program` wraps, and none in the
    assumptions of its specialised form. That form's other indices have the same values.
    """
    for limits in _candidates(numbers, grid):
        for side, ops in (program, program.walk()), (specialised, _assumed(specialised)):
            given: dict[SSAValue, Range] = {
                side.arguments[x]: r for x, r in limits.arguments.items()
            }
            ranges = Ranges(given, limits.grid)
            if not all(_fits(op, ranges) for op in ops):
                break
        else:
            return limits
    raise NoRebuild("its offsets may not fit in 32 bits in this launch")
