"""Layouts for sets of elements."""

from collections.abc import Sequence
from typing import TypeVar

from xdsl.ir import SSAValue

from ...analyses.union_find import grouped
from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW, Coordinate, Digit, Layout, bits_of, fit_digits

_Item = TypeVar("_Item")


def fitted(lanes: Sequence[Digit], offsets: Sequence[Coordinate]) -> Layout | None:
    """Return the layout with its elements at these offsets from the first, in this order."""
    top, left = offsets[0]
    digits = fit_digits([(row - top, column - left) for row, column in offsets])
    return None if digits is None else Layout(tuple(lanes), digits)


def view_of(
    source: SSAValue, numbers: Sequence[int], layout: Layout, builder: ptx.Builder
) -> SSAValue | None:
    """Build a slice and a relayout that put these distinct elements at the layout's offsets."""
    element, have = tile.tile_of(source).element, tile.layout_of(source)
    moves = sorted(zip(numbers, layout.element_offsets, strict=True))
    before = [have.element_offsets[number] for number, _ in moves]
    after = [offset for _, offset in moves]
    part, relabelled = fitted(have.lanes, before), fitted(layout.lanes, after)
    if part is None or relabelled is None or after[0] != (0, 0):
        return None
    if len(moves) < have.count:
        if len(set(have.element_offsets)) < have.count:
            return None
        corner, types = tile.Corner(*before[0]), [tile.tile_type(element, part)]
        builder.ops.append(tile.SliceOp.of([source], types, corner, at=builder.at))
        source = builder.ops[-1].results[0]
    if part != relabelled:
        types = [tile.tile_type(element, relabelled)]
        builder.ops.append(tile.RelayoutOp.of([source], types, at=builder.at))
        source = builder.ops[-1].results[0]
    return source


def grids(
    lanes: Sequence[Digit], located: Sequence[tuple[_Item, Coordinate]]
) -> list[tuple[list[_Item], Layout]]:
    """Put items at their places in as few tiles as possible, along the first lanes' axis."""
    axis = lanes[0].axis if lanes and lanes[0].stride else COLUMN

    def arranged(part: Sequence[tuple[_Item, Coordinate]]) -> tuple[list[_Item], Layout] | None:
        part = sorted(part, key=lambda entry: (entry[1][1 - axis], entry[1][axis]))
        offsets = [offset for _, offset in part]
        layout = fitted(lanes, offsets) if len(set(offsets)) == len(part) else None
        return layout and ([item for item, _ in part], layout)

    if whole := arranged(located):
        return [whole]
    lines = grouped(located, lambda entry: entry[1][1 - axis])
    found: list[tuple[list[_Item], Layout]] = []
    for alike in grouped(lines, lambda line: frozenset(offset[axis] for _, offset in line)):
        part = [entry for line in alike for entry in line]
        found.append(arranged(part) or ([item for item, _ in part], unshaped(len(part))))
    return found


def unshaped(count: int) -> Layout:
    """Return a layout for elements that have no coordinates: each lane holds one row."""
    return Layout((Digit(32, ROW, 1),), (Digit(count, COLUMN, 1),))


def narrowed(lanes: Sequence[Digit], axis: int, equal: int, run: int = 1) -> tuple[Digit, ...]:
    """
    Return the lanes when each holds only `run` elements along an axis, and those whose numbers
    differ in the bits of `equal` hold the same ones.
    """
    digits: list[Digit] = []
    for bit, digit in enumerate(bits_of(lanes)):
        if digit.axis != axis or not digit.stride:
            digits.append(digit)
        elif equal >> bit & 1:
            digits.append(Digit(2, axis, 0))
        else:
            digits.append(Digit(2, axis, run))
            run *= 2
    return tuple(digits)


def without_false_copies(layout: Layout, varying: int) -> tuple[Digit, ...]:
    """Return the lanes, with new columns for those that are said to be copies but may differ."""
    digits, stride = bits_of(layout.lanes), layout.shape[COLUMN]
    for bit, digit in enumerate(digits):
        if not digit.stride and varying >> bit & 1:
            digits[bit], stride = Digit(2, COLUMN, stride), 2 * stride
    return tuple(digits)
