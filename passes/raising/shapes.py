"""Layouts for sets of elements."""

from collections.abc import Sequence
from typing import TypeVar

from ...analyses.union_find import grouped
from ...dialects.layout import COLUMN, ROW, Coordinate, Digit, Layout, bits_of, fit_digits

_Item = TypeVar("_Item")


def fitted(lanes: Sequence[Digit], offsets: Sequence[Coordinate]) -> Layout | None:
    """The layout with its elements at these offsets from the first, in this order."""
    top, left = offsets[0]
    digits = fit_digits([(row - top, column - left) for row, column in offsets])
    return None if digits is None else Layout(tuple(lanes), digits)


def grids(
    lanes: Sequence[Digit], located: Sequence[tuple[_Item, Coordinate]]
) -> list[tuple[list[_Item], Layout]]:
    """As few tiles as hold these items, each at its place. Pairs lie as the first lanes do."""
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
    """For elements that nothing gives coordinates: a row to a lane."""
    return Layout((Digit(32, ROW, 1),), (Digit(count, COLUMN, 1),))


def narrowed(lanes: Sequence[Digit], axis: int, equal: int, run: int = 1) -> tuple[Digit, ...]:
    """
    The lanes when each holds only `run` elements along an axis, and those whose numbers differ in
    the bits of `equal` hold the same ones.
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
    """Its lanes, with columns of their own for those that it says are copies but may differ."""
    digits, stride = bits_of(layout.lanes), layout.shape[COLUMN]
    for bit, digit in enumerate(digits):
        if not digit.stride and varying >> bit & 1:
            digits[bit], stride = Digit(2, COLUMN, stride), 2 * stride
    return tuple(digits)
