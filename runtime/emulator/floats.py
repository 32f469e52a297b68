"""Correctly rounded arithmetic on arrays of bit patterns.

Every narrow format fits in float64, and so does the product of two such values. A sum does not
always, so sums are rounded to odd, which lets `encode` round them a second time without error.
Callers silence NumPy's floating-point warnings.
"""

import math
from fractions import Fraction

import numpy as np

from ...analyses.number_formats import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    FORMATS,
    ROUND_TO_INTEGER,
    TF32,
    Array,
    Format,
    decode,
    encode,
    exponent_of,
    power_of_two,
)

__all__ = [
    "BF16",
    "E4M3",
    "E5M2",
    "F16",
    "F32",
    "F64",
    "FORMATS",
    "QUIET_BIT",
    "ROUND_TO_INTEGER",
    "TF32",
    "Array",
    "Format",
    "decode",
    "divide64",
    "encode",
    "exponent_of",
    "flush",
    "fma64",
    "integer_to_float",
    "power_of_two",
    "propagate_nan",
    "sqrt64",
    "sum_to_odd",
]

QUIET_BIT = 1 << 51
_DEFAULT_NAN = 0xFFF8 << 48


def flush(values: Array, format: Format) -> Array:
    """Replace what is subnormal in `format` by a zero of the same sign."""
    return np.where(np.abs(values) < 2.0**format.min_exponent, np.copysign(0.0, values), values)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sum_to_odd(a: Array, b: Array, rounding: str = "rn") -> Array:
    """`a + b` with an odd last bit where inexact. `rounding` gives the sign of a zero sum."""
    if rounding == "rm":
        return -sum_to_odd(-a, -b)
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0
    if not inexact.any():
        return total
    too_large = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - too_large) | inexact).view(np.float64)


def integer_to_float(values: Array, format: Format, rounding: str) -> Array:
    """Convert integers of any width to bit patterns."""
    if values.dtype.itemsize < 8:
        return encode(values.astype(np.float64), format, rounding)
    high = (values >> 32).astype(np.float64) * 2.0**32
    low = (values & 0xFFFFFFFF).astype(np.float64)
    if format is not F64:
        return encode(sum_to_odd(high, low), format, rounding)
    total = fma64(high, np.ones_like(high), low, rounding)
    return np.where(values == 0, 0.0, total).view(np.uint64)


def propagate_nan(result: Array, *operands: Array, quiet: bool = True) -> Array:
    """Only f64 keeps the payload of a NaN operand; that of the last one given here wins."""
    invalid = np.isnan(result)
    if not invalid.any():
        return result
    bits = np.where(invalid, np.uint64(_DEFAULT_NAN), result.view(np.uint64))
    for operand in operands:
        payload = operand.view(np.uint64) | QUIET_BIT * quiet
        bits = np.where(invalid & np.isnan(operand.view(np.float64)), payload, bits)
    return bits.view(np.float64)


def _split(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def fma64(a: Array, b: Array, c: Array, rounding: str = "rn") -> Array:
    """`a * b + c` on float64, rounded once."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    real_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    plain = -(-product - c) if rounding == "rm" else product + c
    result = np.where(real_product & ~np.isfinite(c), c, plain)
    todo = real_product & np.isfinite(c)
    if rounding == "rn":
        # Boldo and Melquiond's emulation, which holds away from overflow and underflow.
        (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
        low = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
        high, middle = _two_sum(c, product)
        moderate = (np.abs(exponent_of(a)) < 400) & (np.abs(exponent_of(b)) < 400)
        moderate &= exponent_of(c) < 900
        result = np.where(todo & moderate, high + sum_to_odd(middle, low), result)
        todo &= ~moderate
    result[todo] = [
        _round_fraction(Fraction(x) * Fraction(y) + Fraction(z), rounding)
        for x, y, z in zip(a[todo], b[todo], c[todo], strict=True)
    ]
    return result


def divide64(a: Array, b: Array, rounding: str) -> Array:
    result = a / b
    if rounding != "rn":
        todo = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
        result[todo] = [
            _round_fraction(Fraction(x) / Fraction(y), rounding)
            for x, y in zip(a[todo], b[todo], strict=True)
        ]
    return result


def sqrt64(a: Array, rounding: str) -> Array:
    result = np.sqrt(a)
    if rounding != "rn":
        todo = np.isfinite(a) & (a > 0)
        result[todo] = [
            _direct(root, Fraction(x) - Fraction(root) ** 2, rounding)
            for x, root in zip(a[todo], result[todo], strict=True)
        ]
    return result


def _round_fraction(exact: Fraction, rounding: str) -> float:
    if exact == 0:
        return -0.0 if rounding == "rm" else 0.0
    try:
        nearest = float(exact)
    except OverflowError:
        return _direct(math.inf if exact > 0 else -math.inf, -exact, rounding)
    return _direct(nearest, exact - Fraction(nearest), rounding)


def _direct(nearest: float, error: Fraction, rounding: str) -> float:
    """Step from the nearest float to the one that `rounding` asks for."""
    if rounding == "rz":
        rounding = "rm" if math.copysign(1, nearest) > 0 else "rp"
    if rounding == "rm" and error < 0:
        return math.nextafter(nearest, -math.inf)
    if rounding == "rp" and error > 0:
        return math.nextafter(nearest, math.inf)
    return nearest
