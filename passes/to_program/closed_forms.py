"""Formulas in a tile's coordinates and its loops' counters, for arrays of numbers and of flags."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from ...analyses.symbolic.closed_forms import fit
from ...analyses.trace.graph import Array
from .choices import Choices, TooIrregular
from .loops import Rolled, Scope
from .polynomials import (
    ONE,
    ZERO,
    Poly,
    at_least_zero,
    bit_xor,
    divided,
    leaf,
    negated,
    number,
    remainder,
    table,
)

MOST_ENTRIES = 2048
"""Of a table."""
_MOST_FIELDS = 12
_LEAST_TILE = 3


def coordinate(axis: int, size: int) -> Poly:
    return leaf("coordinate", axis, 0, size - 1) if size > 1 else ZERO


def axes_of(scope: Scope, shape: Sequence[int]) -> list[Poly]:
    """Return the variable of each axis of an array that holds a tile for every iteration."""
    return [*(loop.counter for loop in scope), *map(coordinate, range(len(shape)), shape)]


def collapsed(values: Array, known: Array, axis: int) -> tuple[Array, Array] | None:
    """Return one slice for all, if the known values do not vary along the axis."""
    first = np.take_along_axis(values, known.argmax(axis=axis, keepdims=True), axis)
    some = np.asarray(known.any(axis, keepdims=True))
    return (first, some) if ((values == first) | ~known).all() else None


def _grid(array: Array) -> tuple[Array, ...]:
    """Return the coordinate along each axis, shaped to broadcast against the array."""
    return np.indices(tuple(map(int, array.shape)), sparse=True)


def _compressed(values: Array, known: Array) -> tuple[Array, Array]:
    values, known = np.broadcast_arrays(values, known)
    for axis, size in enumerate(values.shape):
        if size > 1 and (found := collapsed(values, known, axis)):
            values, known = found
    return values, known


def _separated(values: Array, known: Array) -> list[tuple[Array, Array]] | None:
    """Write an array as a sum of one line along each axis, and say which entries are known."""
    places, wanted = np.nonzero(known), values[known]
    lines = [np.zeros(size, np.int64) for size in values.shape]
    settled = [np.zeros(size, np.bool_) for size in values.shape]
    while True:
        rest = wanted - sum(line[at] for line, at in zip(lines, places, strict=True))
        missing = np.array([~flags[at] for flags, at in zip(settled, places, strict=True)])
        if not missing.any():
            break
        # An entry fixes the one line that it lacks. If none does, the others may be chosen freely.
        if not (ready := missing.sum(axis=0) == 1).any():
            entry = int(missing.any(axis=0).argmax())
            for axis in np.flatnonzero(missing[:, entry])[1:].tolist():
                settled[axis][places[axis][entry]] = True
            continue
        axis = int(missing[:, ready].any(axis=1).argmax())
        ready &= missing[axis]
        lines[axis][places[axis][ready]], settled[axis][places[axis][ready]] = rest[ready], True
    shapes = (np.where(np.arange(values.ndim) == n, -1, 1) for n in range(values.ndim))
    found = zip(lines, settled, shapes, strict=True)
    return None if rest.any() else [(x.reshape(to), flags.reshape(to)) for x, flags, to in found]


def _loop_of(variable: Poly) -> Rolled | None:
    return next((atom.label for atom in variable.atoms() if atom.op == "counter"), None)


class Fitter:
    """Fits arrays whose axes stand for the given variables. Only known entries must agree."""

    def __init__(self, axes: Sequence[Poly], choices: Choices):
        self.axes, self.choices = axes, choices

    def numbers(self, values: Array, known: Array) -> Poly:
        values, known = _compressed(values, known)
        return self._formula(values, known) or self._tables(values, known)

    def has_formula(self, values: Array, known: Array) -> bool:
        """Return whether `numbers` would do without tables."""
        return self._formula(*_compressed(values, known)) is not None

    def _formula(self, values: Array, known: Array) -> Poly | None:
        if values.size == 1 or not known.any():
            return number(int(values.flat[0]))
        return self._linear(values, known) or self._digits(values, known)

    def _linear(self, values: Array, known: Array) -> Poly | None:
        found, rest = ZERO, values
        for axis, size in enumerate(values.shape):
            lines, present = (np.moveaxis(x, axis, -1).reshape(-1, size) for x in (values, known))
            line = int(present.sum(axis=1).argmax())
            if len(places := np.flatnonzero(present[line])) > 1:
                a, b = places[:2].tolist()
                stride = (int(lines[line, b]) - int(lines[line, a])) // (b - a)
                found += self.axes[axis] * stride
                rest = rest - stride * _grid(values)[axis]
        if not np.ptp(rest := rest[known]):
            return found + int(rest[0])
        return None if known.all() else self._solved(values, known)

    def _solved(self, values: Array, known: Array) -> Poly | None:
        """Return a linear formula for entries of which no two need lie on one line."""
        places = np.argwhere(known)
        steps, rises = places - places[0], values[known] - values[known][0]
        fitted = np.linalg.lstsq(np.asarray(steps, np.float64), np.asarray(rises, np.float64))[0]
        strides = np.rint(fitted).astype(np.int64)
        if (steps @ strides != rises).any():
            return None
        start = number(int(values[known][0] - places[0] @ strides))
        return sum((x * int(stride) for x, stride in zip(self.axes, strides, strict=True)), start)

    def _digits(self, values: Array, known: Array) -> Poly | None:
        places = {str(n): x for n, x in enumerate(np.nonzero(known)) if x.any()}
        form = fit(places, values[known])
        if form is None or len(form.fields) > _MOST_FIELDS:
            return None
        found = number(form.swizzle or 0)
        for field in form.fields:
            variable = self.axes[int(field.index)]
            loop = _loop_of(variable)
            # A pattern in a counter is believed only where the trace repeats it.
            if loop and loop.trips.terms and loop.count <= 2 * field.divisor > 2:
                return None
            digit = divided(variable, number(field.divisor))
            part = (remainder(digit, number(field.size)) if field.size else digit) * field.stride
            found = found + part if form.swizzle is None else bit_xor(found, part)
        return found + form.constant

    def _tables(self, values: Array, known: Array) -> Poly:
        """Return a sum with a term for each axis, or else one table for all."""
        if (lines := _separated(values, known)) is None:
            return self._table(np.where(known, values, values[known][0]))
        return sum((self._line(*line) for line in lines), ZERO)

    def _line(self, values: Array, known: Array) -> Poly:
        """Fit an array that has one long axis, by its two halves of digits or with one jump."""
        if found := self._formula(*_compressed(values, known)):
            return found
        variable, count = self.axes[int(np.argmax(values.shape))], values.size
        for size in (n for n in range(count // 2, _LEAST_TILE - 1, -1) if count % n == 0):
            lines = _separated(values.reshape(-1, size), known.reshape(-1, size))
            if lines and not _loop_of(variable):
                digits = divided(variable, number(size)), remainder(variable, number(size))
                return sum((Fitter(digits, self.choices)._line(*line) for line in lines), ZERO)
        steps = np.diff(values.ravel())
        usual = int(np.median(steps))
        if known.all() and len(jumps := np.flatnonzero(steps != usual)) == 1 < count // 3:
            if loop := _loop_of(variable):
                self.choices.peel_or_unroll(loop.loop)
            after = at_least_zero(variable - int(jumps[0]) - 1) * (int(steps[jumps[0]]) - usual)
            return variable * usual + after + int(values.flat[0])
        return self._table(np.where(known, values, values[known][0]))

    def _table(self, values: Array) -> Poly:
        index = ZERO
        for variable, size in zip(self.axes, values.shape, strict=True):
            if size > 1:
                if loop := _loop_of(variable):
                    self.choices.peel_or_unroll(loop.loop)
                index = index * size + variable
        if values.size > MOST_ENTRIES:
            self._give_up()
        return table(values.ravel().astype(np.int64).tolist(), index)

    def _give_up(self) -> NoReturn:
        raise TooIrregular(f"its indices follow no formula, and are over {MOST_ENTRIES} numbers")

    def flags(self, flags: Array, known: Array) -> Poly:
        """Return a condition."""
        flags, known = _compressed(flags, known)
        for axis, size in enumerate(flags.shape):
            # A run of iterations is not known to end where it did in this trace.
            if size > 1 and (loop := _loop_of(self.axes[axis])) and loop.trips.terms:
                if flags.size > size and (band := self._band(flags, known)):
                    return band
                self.choices.peel_or_unroll(loop.loop)
        if flags.size == 1:
            return number(bool(flags.flat[0]))
        if box := self._box(flags, known):
            return box
        if box := self._box(~flags, known):
            return negated(box)
        return self._band(flags, known) or at_least_zero(self.numbers(flags * 1, known) - 1)

    def _box(self, flags: Array, known: Array) -> Poly | None:
        """Return a conjunction of conditions on one axis each."""
        axes, true = range(flags.ndim), flags & known
        lines = [true.any(tuple(n for n in axes if n != axis), keepdims=True) for axis in axes]
        if (math.prod(lines, start=known) & ~flags).any():
            return None
        found = ONE
        for variable, line in zip(self.axes, lines, strict=True):
            if (condition := _periodic_run(variable, line.ravel())) is None:
                return None
            found *= condition
        return found

    def _band(self, flags: Array, known: Array) -> Poly | None:
        """Return bounds on the last axis that are formulas in the others."""
        axis = max(n for n, size in enumerate(flags.shape) if size > 1)
        size, true = flags.shape[axis], flags & known
        place, some = _grid(flags)[axis], true.any(axis, keepdims=True)
        low = np.where(true, place, size).min(axis, keepdims=True)
        high = np.where(true, place, -1).max(axis, keepdims=True)
        options: list[list[Poly]] = []
        # A bound at the tile's edge says only that the true one is no nearer.
        for sign, ends, seen in ((1, low, some & (low > 0)), (-1, high, some & (high < size - 1))):
            if seen.any():
                end = self._solved(ends, seen) or self._formula(*_compressed(ends, seen))
                moved = self._moving(end, seen, size) if end else ()
                options.append([at_least_zero((self.axes[axis] - x) * sign) for x in moved])
        grid = _grid(flags)
        values = {atom: x for p, x in zip(self.axes, grid, strict=True) for atom in p.atoms()}
        for found in (math.prod(x, start=ONE) for x in itertools.product(*options)):
            if ((np.asarray(found.evaluate(dict(values)), np.bool_) == flags) | ~known).all():
                return found
        return None

    def _moving(self, end: Poly, seen: Array, size: int) -> Iterator[Poly]:
        """Yield a bound, and if one iteration alone shows it, that bound moving by whole tiles."""
        yield end
        for counter, iterations in zip(self.axes, np.nonzero(seen), strict=True):
            if _loop_of(counter) and not np.ptp(iterations):
                yield from (end + (counter - int(iterations[0])) * step for step in (-size, size))


def _periodic_run(variable: Poly, line: Array) -> Poly | None:
    """Return the condition for flags that are one run in each period."""
    period = next(n for n in range(1, len(line) + 1) if (line[n:] == line[: len(line) - n]).all())
    for size in dict.fromkeys((len(line), period)):
        place = variable if size == len(line) else remainder(variable, number(size))
        low, *_, high = np.flatnonzero(line[:size]).repeat(2).tolist()
        if line[low : high + 1].all():
            above = at_least_zero(place - low) if low else ONE
            return above * at_least_zero(-place + high) if high < size - 1 else above
    return None
