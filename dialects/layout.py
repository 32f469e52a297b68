"""
Which thread and register hold each element of a matrix.

A layout numbers a thread's elements in register order (low bits of a register first), and splits
that number and the thread's number into mixed-radix digits. Each digit moves along one axis.
The accumulator of `mma.m16n8k16` has

    lanes = 4 columns 2 apart, 8 rows 1 apart;   elements = 2 columns 1 apart, 2 rows 8 apart

so element 3 (digits 1, 1) of lane 6 (digits 2, 1) is row 1 + 8, column 4 + 1. Twenty of these side
by side add one digit to `elements`: 20 columns 8 apart. With powers of two this is linear over
bits; a stride of zero repeats data. A layout that XORs bits, a swizzle, cannot be written.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

ROW, COLUMN = 0, 1
Coordinate = tuple[int, int]
Slot = tuple[int, int, int]
"""A row, a column, and which copy."""


class Digit(NamedTuple):
    size: int
    axis: int
    stride: int

    def __str__(self) -> str:
        return f"{self.size}{'rc'[self.axis]}{self.stride}" if self.stride else f"{self.size}x"


def digits(text: str) -> tuple[Digit, ...]:
    """Parse `4c2 8r1 2x`: 4 columns 2 apart, 8 rows 1 apart, 2 copies."""
    found: list[Digit] = []
    for word in text.split():
        if not (match := re.fullmatch(r"([1-9]\d{0,3})(?:([rc])(\d+)|x)", word)):
            raise ValueError(f"'{word}' is not a digit of a layout")
        found.append(Digit(int(match[1]), int(match[2] == "c"), int(match[3] or 0)))
    return tuple(found)


def _merged(parts: Iterable[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for size, axis, stride in parts:
        axis = axis if stride else ROW
        if merged and merged[-1].axis == axis and merged[-1].size * merged[-1].stride == stride:
            merged[-1] = Digit(merged[-1].size * size, axis, merged[-1].stride)
        elif size > 1:
            merged.append(Digit(size, axis, stride))
    return tuple(merged)


def bits_of(parts: Sequence[Digit]) -> list[Digit]:
    """Split digits whose sizes are powers of two into digits of size two."""
    return [Digit(2, d.axis, d.stride << n) for d in parts for n in range(d.size.bit_length() - 1)]


@lru_cache(maxsize=1 << 10)
def _offsets(parts: tuple[Digit, ...]) -> tuple[Coordinate, ...]:
    offsets: list[Coordinate] = [(0, 0)]
    for size, axis, stride in parts:
        steps = range(size)
        if axis == ROW:
            offsets = [(r + n * stride, c) for n in steps for r, c in offsets]
        else:
            offsets = [(r, c + n * stride) for n in steps for r, c in offsets]
    return tuple(offsets)


@lru_cache(maxsize=1 << 10)
def _slots(parts: tuple[Digit, ...]) -> dict[Slot, int]:
    copies = Counter[Coordinate]()
    slots: dict[Slot, int] = {}
    for number, offset in enumerate(_offsets(parts)):
        slots[*offset, copies[offset]] = number
        copies[offset] += 1
    return slots


def fit_digits(offsets: Sequence[Coordinate]) -> tuple[Digit, ...] | None:
    """Return the digits that enumerate exactly these offsets, or None if there are none."""
    found: list[Digit] = []
    step = 1
    while step < len(offsets):
        row, column = offsets[step]
        if (row and column) or row < 0 or column < 0:
            return None
        size = 2
        while size * step < len(offsets) and offsets[size * step] == (size * row, size * column):
            size += 1
        found.append(Digit(size, COLUMN if column else ROW, row + column))
        step *= size
    return (
        tuple(found) if step == len(offsets) and _offsets(tuple(found)) == tuple(offsets) else None
    )


@dataclass(frozen=True)
class Layout:
    lanes: tuple[Digit, ...]
    """Over the 32 lanes of a warp, or over the threads of several warps."""
    elements: tuple[Digit, ...]

    def __post_init__(self) -> None:
        # Equal maps are equal objects.
        object.__setattr__(self, "lanes", _merged(self.lanes))
        object.__setattr__(self, "elements", _merged(self.elements))

    @staticmethod
    def parse(text: str) -> Layout:
        lanes, _, elements = text.partition("|")
        return Layout(digits(lanes), digits(elements))

    def __str__(self) -> str:
        return " ".join([*map(str, self.lanes), "|", *map(str, self.elements)])

    @cached_property
    def lane_offsets(self) -> tuple[Coordinate, ...]:
        """Element e of thread t is at `lane_offsets[t] + element_offsets[e]`."""
        return _offsets(self.lanes)

    @cached_property
    def element_offsets(self) -> tuple[Coordinate, ...]:
        return _offsets(self.elements)

    @cached_property
    def slots(self) -> dict[Slot, int]:
        """The number of the element at each offset. Copies of an element are counted apart."""
        return _slots(self.elements)

    def matches(self, other: Layout) -> bool:
        """Whether each thread holds the same elements, in whatever order."""
        return self.lanes == other.lanes and self.slots.keys() == other.slots.keys()

    @cached_property
    def threads(self) -> int:
        return math.prod(digit.size for digit in self.lanes)

    @cached_property
    def count(self) -> int:
        """Elements per thread."""
        return math.prod(digit.size for digit in self.elements)

    @cached_property
    def shape(self) -> Coordinate:
        last = [0, 0]
        for size, axis, stride in self.lanes + self.elements:
            last[axis] += (size - 1) * stride
        return last[ROW] + 1, last[COLUMN] + 1

    def coordinates(self) -> list[list[Coordinate]]:
        """Return the row and column of each element of each thread."""
        return [[(r + i, c + j) for i, j in self.element_offsets] for r, c in self.lane_offsets]

    def repeated(self, axis: int, times: int) -> Layout:
        """Return `times` copies along an axis, which a thread holds one after another."""
        return Layout(self.lanes, (*self.elements, Digit(times, axis, self.shape[axis])))

    def transposed(self) -> Layout:
        """Return the layout that reads the same registers as the transposed matrix."""

        def flip(parts: tuple[Digit, ...]) -> tuple[Digit, ...]:
            return tuple(Digit(size, 1 - axis, stride) for size, axis, stride in parts)

        return Layout(flip(self.lanes), flip(self.elements))
