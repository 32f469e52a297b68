"""Hopper's special function unit (MUFU), bit for bit.

The unit reduces its argument to a fixed-point number. The upper bits select a segment of a table,
and the lower 17 bits are the offset x at which it evaluates `c0 + c1 * x + c2 * square(x)`. The
result is truncated (Oberman and Siu, 2005). test/runtime/derive_tables.py derives the coefficients
from a card's results.

Each function maps float64 arrays that hold f32 values to the same, and flushes subnormals as the
unit does. No intermediate has more than 53 bits, so float64 arithmetic on them is exact.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from .floats import F32, Array, exponent_of, flush, power_of_two

TABLES = Path(__file__).with_suffix(".json")
COEFFICIENT_UNIT = 2.0**-44
OFFSET_BITS = 17

TANH_EXPONENTS = range(-8, 3)
"""Below these binades tanh is the identity, and above them it is one."""
TANH_SEGMENTS = (1, 1, 1, 2, 2, 4, 4, 4, 8, 16, 8)
"""The number of segments in each of those binades."""

_FRACTION_BITS = F32.fraction_bits
_FRACTION_MASK = (1 << _FRACTION_BITS) - 1


@cache
def squares() -> Array:
    """Return the squarer's result for each offset; it truncates each partial product."""
    x = np.arange(1 << OFFSET_BITS)
    partial_products = [
        (x >> bit & 1) * (x >> (OFFSET_BITS + 1 - bit)) for bit in range(OFFSET_BITS)
    ]
    return (np.sum(partial_products, axis=0) >> 1).astype(np.float64)


@cache
def _tables() -> dict[str, Array]:
    rows = json.loads(TABLES.read_text())
    return {name: np.array(table).T * COEFFICIENT_UNIT for name, table in rows.items()}


def _interpolate(table: str, position: Array) -> Array:
    c0, c1, c2 = _tables()[table].take(position >> OFFSET_BITS, axis=1)
    offset = position & ((1 << OFFSET_BITS) - 1)
    return c0 + c1 * offset + c2 * squares().take(offset)


def truncate(values: Array, fraction_bits: int = _FRACTION_BITS) -> Array:
    """Round float64 values toward zero, to a significand with this many fraction bits."""
    return (values.view(np.int64) & -(1 << (52 - fraction_bits))).view(np.float64)


def _fraction(values: Array) -> Array:
    return values.view(np.int64) >> (52 - _FRACTION_BITS) & _FRACTION_MASK


def _fixed_point(values: Array, fraction_bits: int) -> Array:
    return (np.abs(values) * 2.0**fraction_bits).astype(np.int64)


def _is_positive(values: Array) -> Array:
    return (values > 0) & (values < np.inf)


def unflushed_rcp(x: Array) -> Array:
    """Return the reciprocal with the exponent range of float64, which the f64 forms need."""
    significand = truncate(_interpolate("rcp", _fraction(x) << 1))
    result = np.copysign(np.ldexp(significand, -exponent_of(x).astype(np.int32)), x)
    return np.where(_is_positive(np.abs(x)), result, 1 / x)


def rcp(x: Array) -> Array:
    return flush(unflushed_rcp(flush(x, F32)), F32)


def _root(table: str, x: Array) -> tuple[Array, Array]:
    """Write x as m * 4**e with m in [1, 4), and return the table's value for m, and e."""
    exponent = exponent_of(x)
    position = (exponent & 1) << _FRACTION_BITS | _fraction(x)
    return np.where(position == 0, 1.0, truncate(_interpolate(table, position))), exponent >> 1


def unflushed_rsqrt(x: Array) -> Array:
    """Return the reciprocal square root with the exponent range of float64."""
    significand, exponent = _root("rsqrt", x)
    return np.where(_is_positive(x), significand * power_of_two(-exponent), 1 / np.sqrt(x))


def rsqrt(x: Array) -> Array:
    return unflushed_rsqrt(flush(x, F32))


def sqrt(x: Array) -> Array:
    x = flush(x, F32)
    significand, exponent = _root("sqrt", x)
    return np.where(_is_positive(x), significand * power_of_two(exponent), np.sqrt(x))


def ex2(x: Array) -> Array:
    fixed = _fixed_point(np.clip(x, -256, 256), _FRACTION_BITS)
    # A negative argument is complemented, not negated, unless it is whole.
    fixed = np.where(x < 0, np.where(fixed & _FRACTION_MASK, ~fixed, -fixed), fixed)
    result = truncate(_interpolate("ex2", fixed & _FRACTION_MASK))
    return np.where(np.isnan(x), x, flush(result * power_of_two(fixed >> _FRACTION_BITS), F32))


LG2_STEP = 2.0**-36
"""The unit of the fixed-point sum of the exponent and the significand's logarithm."""


def lg2(x: Array) -> Array:
    x = flush(x, F32)
    steps = np.floor((_interpolate("lg2", _fraction(x)) + exponent_of(x)) / LG2_STEP)
    # The magnitude of a negative sum is its ones' complement.
    result = truncate((steps + (steps < 0)) * LG2_STEP)
    return np.where(_is_positive(x) & (x != 1), result, np.log2(x))


def _sine(turns: Array, quadrants_ahead: int) -> Array:
    fixed = _fixed_point(np.fmod(turns, 1), _FRACTION_BITS + 2)
    quadrant = (fixed >> _FRACTION_BITS) + quadrants_ahead
    position = np.where(quadrant & 1, ~fixed, fixed) & _FRACTION_MASK
    magnitude = truncate(_interpolate("sin", position))
    return np.where(np.isfinite(turns), np.where(quadrant & 2, -magnitude, magnitude), np.nan)


def sin(turns: Array) -> Array:
    """Return the sine of an angle that is measured in whole turns."""
    return _sine(turns, 0) * np.copysign(1, turns)


def cos(turns: Array) -> Array:
    """Return the cosine of an angle that is measured in whole turns."""
    return _sine(turns, 1)


def tanh(x: Array) -> Array:
    binade = exponent_of(x) - TANH_EXPONENTS.start
    segments = np.take(TANH_SEGMENTS, binade, mode="clip")
    first = np.cumsum(TANH_SEGMENTS).take(binade, mode="clip") - segments
    position = (first << OFFSET_BITS) + (_fraction(x) * segments >> (_FRACTION_BITS - OFFSET_BITS))
    result = np.where(binade < len(TANH_SEGMENTS), truncate(_interpolate("tanh", position)), 1.0)
    return np.where((binade < 0) | np.isnan(x), x, np.copysign(result, x))
