"""A formula for a table of integers: a sum, or an XOR, of multiples of its indices' digits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .expressions import Mask, Vector

TABLE = "table"
"""Stands for numbers that follow no closed form."""
MOST_TILES = 32


@dataclass(frozen=True)
class Field:
    """`stride * (index / divisor % size)`"""

    index: str
    divisor: int
    size: int | None
    """None for the highest digit, which needs no remainder."""
    stride: int

    @property
    def variable(self) -> str:
        text = self.index + f"/{self.divisor}" * (self.divisor > 1)
        text += f"%{self.size}" if self.size else ""
        return text if text == self.index else f"({text})"

    def at(self, index: Vector) -> Vector:
        digit = index // self.divisor
        return self.stride * (digit % self.size if self.size else digit)


@dataclass(frozen=True)
class ClosedForm:
    """A constant plus fields; in a swizzle, the fields are joined by XOR."""

    constant: int
    fields: tuple[Field, ...] = ()
    swizzle: int | None = None
    """If there is one, what else is XORed in."""

    @property
    def parts(self) -> list[tuple[int, str]]:
        fields = [(field.stride, field.variable) for field in self.fields]
        if self.swizzle is not None:
            words = [linear([part]) for part in (*fields, (self.swizzle, "")) if part[0]]
            fields = [(1, f"({' ^ '.join(words)})")]
        return [part for part in (*fields, (self.constant, "")) if part[0]]

    def __str__(self) -> str:
        return linear(self.parts)


def linear(parts: Iterable[tuple[int, str]]) -> str:
    """A sum of multiples; an empty name makes a constant."""
    text = ""
    for factor, name in parts:
        if factor:
            size = abs(factor)
            word = name if size == 1 and name else f"{size}*{name}" if name else str(size)
            text += (" - " if factor < 0 else " + ") + word if text else "-" * (factor < 0) + word
    return text or "0"


def fit(indices: Mapping[str, Vector], values: Vector) -> ClosedForm | None:
    """A form that gives every value from its indices. The grid may have holes and repeats."""
    if (values == values[0]).all():
        return ClosedForm(int(values[0]))
    places = tuple(indices.values())
    table = np.zeros([int(index.max()) + 1 for index in places], np.int64)
    present = np.zeros(table.shape, np.bool_)
    table[places], present[places] = values, True

    def rows(array: np.ndarray, axis: int) -> np.ndarray:
        return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)

    axes = [(name, rows(table, n), rows(present, n)) for n, name in enumerate(indices)]
    for digits in (_bit_fields, _mixed_fields):
        fields = tuple(field for axis in axes for field in digits(*axis))
        rest = values - sum(field.at(indices[field.index]) for field in fields)
        if (rest == rest[0]).all():
            return ClosedForm(int(rest[0]), fields)
    for origin in dict.fromkeys((0, int(values.min()))):
        fields = tuple(f for n, t, p in axes for f in _bit_fields(n, t - origin, p, xor=True))
        rest = values - origin
        for field in fields:
            rest = rest ^ field.at(indices[field.index])
        if fields and (rest == rest[0]).all():
            varying = (1 << int((values - origin ^ rest).max()).bit_length()) - 1
            return ClosedForm(origin + (int(rest[0]) & ~varying), fields, int(rest[0]) & varying)
    return None


def fit_tiles(indices: Mapping[str, Vector], values: Vector) -> tuple[ClosedForm, str] | None:
    """A form within tiles along one index, and where each tile starts: `[0, 96, 160][k/32]`."""
    for size in (64, 32, 16, 8):
        for name, index in indices.items():
            tiles = index // size
            if not 0 < tiles.max() < MOST_TILES or len(np.unique(tiles)) <= tiles.max():
                continue
            starts = np.array([values[tiles == n].min() for n in range(tiles.max() + 1)])
            if form := fit(indices, values - starts[tiles]):
                return form, f"{starts.tolist()}[{name}/{size}]"
    return None


def _bit_fields(name: str, table: Vector, present: Mask, xor: bool = False) -> list[Field]:
    """Each bit's stride is read off one pair of entries that differ in that bit alone."""
    count = len(table)
    fields: list[Field] = []
    for bit in (1 << n for n in range((count - 1).bit_length())):
        having = np.flatnonzero(np.arange(count) & bit)
        both = present[having] & present[having - bit]
        row, column = divmod(int(both.argmax()), both.shape[1])
        high, low = int(table[having[row], column]), int(table[having[row] - bit, column])
        # In a swizzle, one bit of an index may go to several of the value.
        strides = [(high ^ low) & 1 << n for n in range(63)] if xor else [high - low]
        for stride in filter(None, strides if both[row, column] else ()):
            field = Field(name, bit, 2, stride)
            for below in fields:
                if (
                    below.divisor * (below.size or 0) == bit
                    and below.stride * bit == stride * below.divisor
                ):
                    fields.remove(field := below)
                    break
            fields.append(
                replace(field, size=2 * bit // field.divisor if 2 * bit < count else None)
            )
    return fields


def _mixed_fields(name: str, table: Vector, present: Mask) -> list[Field]:
    """Digits of any size, as in `index / 5` and `index % 5`."""
    count = len(table)
    steps = np.diff(table, axis=0)[np.arange(count - 1), (present[1:] & present[:-1]).argmax(1)]
    offsets: list[int] = [0, *np.cumsum(steps).tolist()]
    fields: list[Field] = []
    divisor = 1
    while divisor < count:
        stride, size = offsets[divisor], 2
        while size * divisor < count and offsets[size * divisor] == size * stride:
            size += 1
        if stride:
            fields.append(Field(name, divisor, size if size * divisor < count else None, stride))
        divisor *= size
    return fields
