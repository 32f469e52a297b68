"""Floating-point formats, and conversions between their bit patterns and float64."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A binary floating-point format."""

    name: str
    size: int
    """In bytes."""
    dtype_name: str
    fraction_bits: int
    min_exponent: int
    largest: int
    """The bits of the largest finite value."""
    padding: int = 0
    """Unused low bits: tf32 is stored as an f32."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if hasattr(np, self.dtype_name):
            return np.dtype(self.dtype_name)
        import ml_dtypes  # It takes half a second, which recognition can do without.

        return np.dtype(getattr(ml_dtypes, self.dtype_name))

    @cached_property
    def bits(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.size}")

    @cached_property
    def sign(self) -> int:
        return 1 << (8 * self.size - 1)

    @cached_property
    def nan(self) -> int:
        """The NaN that the card's arithmetic gives, in every format but f64."""
        return (self.sign - 1) >> self.padding << self.padding

    @cached_property
    def table(self) -> Array:
        """The value of each bit pattern of a format of at most 16 bits."""
        bits, one = np.arange(self.sign), 1 << self.fraction_bits
        steps = np.maximum(bits // one - 1, 0)
        values = np.ldexp(bits - steps * one, steps + self.min_exponent - self.fraction_bits)
        values[self.largest + 1] = np.inf
        values[min(self.largest + 2, self.nan) :] = np.nan
        return np.concatenate([values, -values])


E4M3 = Format("e4m3", 1, "float8_e4m3fn", 3, -6, 0x7E)
E5M2 = Format("e5m2", 1, "float8_e5m2", 2, -14, 0x7B)
F16 = Format("f16", 2, "float16", 10, -14, 0x7BFF)
BF16 = Format("bf16", 2, "bfloat16", 7, -126, 0x7F7F)
TF32 = Format("tf32", 4, "float32", 10, -126, 0x7F7FE000, padding=13)
F32 = Format("f32", 4, "float32", 23, -126, 0x7F7FFFFF)
F64 = Format("f64", 8, "float64", 52, -1022, 0x7FEFFFFFFFFFFFFF)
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
    if format.size <= 2:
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
