"""Floating-point formats and correctly rounded arithmetic on arrays of bit patterns.

Every narrow format fits in float64, and so does the product of two such values. A sum does not
always, so sums are rounded to odd, which lets `encode` round them a second time without error.
Callers silence NumPy's floating-point warnings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

QUIET_BIT = 1 << 51
_DEFAULT_NAN = 0xFFF8 << 48


@dataclass(frozen=True)
class Format:
    """A binary floating-point format."""

    name: str
    dtype: np.dtype[Any]
    fraction_bits: int
    min_exponent: int
    largest: int
    """The bits of the largest finite value."""
    padding: int = 0
    """Unused low bits: tf32 is stored as an f32."""

    @cached_property
    def bits(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.dtype.itemsize}")

    @cached_property
    def sign(self) -> int:
        return 1 << (8 * self.dtype.itemsize - 1)

    @cached_property
    def nan(self) -> int:
        """The NaN that the card's arithmetic gives, in every format but f64."""
        return (self.sign - 1) >> self.padding << self.padding

    @cached_property
    def table(self) -> Array:
        """The value of each bit pattern of a format of at most 16 bits."""
        with np.errstate(invalid="ignore"):
            return np.arange(2 * self.sign).astype(self.bits).view(self.dtype).astype(np.float64)


E4M3 = Format("e4m3", np.dtype(ml_dtypes.float8_e4m3fn), 3, -6, 0x7E)
E5M2 = Format("e5m2", np.dtype(ml_dtypes.float8_e5m2), 2, -14, 0x7B)
F16 = Format("f16", np.dtype(np.float16), 10, -14, 0x7BFF)
BF16 = Format("bf16", np.dtype(ml_dtypes.bfloat16), 7, -126, 0x7F7F)
TF32 = Format("tf32", np.dtype(np.float32), 10, -126, 0x7F7FE000, padding=13)
F32 = Format("f32", np.dtype(np.float32), 23, -126, 0x7F7FFFFF)
F64 = Format("f64", np.dtype(np.float64), 52, -1022, 0x7FEFFFFFFFFFFFFF)
FORMATS = {f.name: f for f in (E4M3, E5M2, F16, BF16, TF32, F32, F64)}

ROUND_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def decode(bits: Array, format: Format) -> Array:
    """The float64 values of bit patterns."""
    if format.dtype.itemsize <= 2:
        return format.table.take(bits, mode="clip")  # It is faster without a test of bounds.
    if format.padding:
        bits = bits >> format.padding << format.padding
    return bits.view(format.dtype).astype(np.float64, copy=False)


def encode(values: Array, format: Format, rounding: str = "rn", finite: bool = False) -> Array:
    """Round float64 values to bit patterns. `finite` clamps overflow and infinities."""
    if format is F64:
        return values.view(np.uint64)
    if rounding == "rn" and format in (F16, F32) and not finite:
        bits = values.astype(format.dtype).view(format.bits)
    else:
        bits = _round(values, format, rounding, finite)
    bits[np.isnan(values)] = format.nan
    return bits


def _round(values: Array, format: Format, rounding: str, finite: bool) -> Array:
    exponent = np.maximum(exponent_of(values), format.min_exponent)
    steps = np.abs(
        ROUND_TO_INTEGER[rounding](values * power_of_two(format.fraction_bits - exponent))
    )
    # A significand that rounds up to two carries into the exponent field by itself.
    magnitude = ((exponent - format.min_exponent) << format.fraction_bits) + steps
    negative = np.signbit(values)
    limit: Array | int = format.largest >> format.padding
    if not finite:
        overflows = {"rz": False, "rm": negative, "rp": ~negative}.get(rounding, True)
        limit = limit + (overflows | np.isinf(values))
    bits = np.fmin(magnitude, limit).astype(format.bits) << format.padding
    return bits | (negative * format.bits.type(format.sign))


def exponent_of(values: Array) -> Array:
    """The unbiased exponent field of float64 values: -1023 for zero, 1024 if not finite."""
    return (values.view(np.int64) >> 52 & 0x7FF) - 1023


def power_of_two(exponent: Array) -> Array:
    return ((np.maximum(exponent, -1022).astype(np.int64) + 1023) << 52).view(np.float64)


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
