"""Patterns in arrays of numbers, and the ops that move a tile's elements as such an array says."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ...analyses.trace.graph import Array
from ...analyses.trace.numbering import mix
from .choices import Choices
from .closed_forms import Fitter, collapsed, coordinate
from .values import Shape, Value, broadcast, permuted, reshaped, resized, taken

Digits: TypeAlias = list[tuple[int, int]]
"""The size and stride of each digit of a counter, the fastest first."""


def digits_of(numbers: Array) -> Digits | None:
    """Return the digits that count through these numbers, less the first, if any do."""
    found: Digits = []
    while len(numbers) > 1:
        steps = np.diff(numbers)
        size = math.gcd(len(numbers), *(np.flatnonzero(steps != steps[0]) + 1).tolist())
        if size == 1:
            return None
        found.append((size, int(steps[0])))
        numbers = numbers[::size]
    return found


def lines(keys: Array, axis: int) -> Array:
    """Return one number for each slice along an axis."""
    rows = np.moveaxis(keys, axis, 0).reshape(keys.shape[axis], -1)
    return mix(rows, np.arange(rows.shape[1])).sum(axis=1)


def first_seen(keys: Array) -> tuple[Array, Array]:
    """Return where each distinct key first stands, in order, and which of them each key is."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[inverse]


def repeats(keys: Array) -> set[int]:
    """Return the lengths at which a row of keys falls into runs of one key, or repeats itself."""
    digits = digits_of(first_seen(keys)[1]) or []
    return set(np.cumprod([size for size, _ in digits[:-1]]).tolist())


def split_at(length: int, cuts: set[int]) -> Shape:
    """Return the shape whose trailing axes hold as many elements as each cut that fits."""
    sizes: list[int] = []
    for cut in sorted({*cuts, length}):
        if cut % (below := math.prod(sizes)) == length % cut == 0 and cut > below:
            sizes.insert(0, cut // below)
    return tuple(sizes) or (1,)


def varying_axes(values: Array, known: Array) -> list[int]:
    sizes = enumerate(values.shape)
    return [axis for axis, size in sizes if size > 1 and not collapsed(values, known, axis)]


def picked(value: Value, axis: int, index: Array, choices: Choices) -> Value:
    """Return the slices along an axis that `index` lists; -1 stands for any."""
    size, count = value.shape[axis], len(index)
    digits = None if index.min() < 0 else digits_of(index)
    if digits is not None and count == size and (np.sort(index) == np.arange(size)).all():
        major = sorted(digits, key=lambda digit: -digit[1])
        if all(stride > 0 for _, stride in digits):
            split = reshaped(value, resized(value.shape, axis, *(n for n, _ in major)))
            inner = (axis + major.index(digit) for digit in reversed(digits))
            after = range(axis + len(digits), len(split.shape))
            return reshaped(permuted(split, [*range(axis), *inner, *after]), value.shape)
    formula = Fitter([coordinate(0, count)], choices).numbers(index, index >= 0)
    low, high = formula.bounds
    if index.min() < 0 and (low < 0 or high >= size):
        return picked(value, axis, index.clip(min=0), choices)
    return (
        value
        if count == size and formula == coordinate(0, size)
        else taken(value, axis, formula, count)
    )


def _joined_axes(groups: Sequence[list[int]]) -> list[range]:
    """Group a source's axes, so that no two groups depend on the same axis of the result."""
    spans: list[range] = []
    for axis, group in enumerate(groups):
        start = next((n for n in range(axis) if set(groups[n]) & set(group)), axis)
        start = next((span.start for span in spans if start in span), start)
        spans = [*(span for span in spans if span.start < start), range(start, axis + 1)]
    return spans


def rearranged(value: Value, places: Array, choices: Choices) -> Value:
    """Return the tile whose elements are those at these row-major places; -1 stands for any."""
    known = places >= 0
    if places.size == value.size and (places.ravel() == np.arange(value.size)).all():
        return reshaped(value, places.shape)
    coordinates = np.unravel_index(places.clip(min=0), value.shape)
    spans = _joined_axes([varying_axes(x, known) for x in coordinates])
    shape, order = value.shape, list[int]()
    value = reshaped(value, [math.prod(shape[n] for n in span) for span in spans])
    for axis, span in enumerate(spans):
        index = np.ravel_multi_index([coordinates[n] for n in span], [shape[n] for n in span])
        own = varying_axes(index, known)
        others = tuple(n for n in range(places.ndim) if n not in own)
        value = picked(value, axis, np.where(known, index, -1).max(axis=others).ravel(), choices)
        order += own
    order += [n for n in range(places.ndim) if n not in order]
    used = math.prod(value.shape)
    sizes = [places.shape[n] if math.prod(places.shape[m] for m in order[:k]) < used else 1
             for k, n in enumerate(order)]  # fmt: skip
    return broadcast(permuted(reshaped(value, sizes), np.argsort(order).tolist()), places.shape)
