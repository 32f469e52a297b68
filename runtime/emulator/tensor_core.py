"""The arithmetic of Hopper's tensor cores, on batches of matrices.

The products of one instruction are exact and keep the sum of their factors' exponents. They and
the accumulator are aligned to the largest exponent, truncated, added exactly and rounded once.
"""

from dataclasses import dataclass

import numpy as np

from ...dialects.fragments import Multiply
from .floats import (
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    TF32,
    Array,
    Format,
    decode,
    encode,
    exponent_of,
    fma64,
    power_of_two,
    propagate_nan,
    sum_to_odd,
)

_NO_EXPONENT = -8000
_CACHED_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Multiplier:
    """`D = A @ B + C` for one kind of instruction.

    A is `[batch, m, k]`, B is `[batch, k, n]` and C is `[batch, m, n]`, all float64 values.
    `stored` marks the elements of a sparse A that take part. The result is D's bit patterns.
    """

    multiply: Multiply
    a: Format
    b: Format
    c: Format
    d: Format
    rounding: str = "rn"
    """Of f64 only."""

    def __call__(self, a: Array, stored: Array | None, b: Array, c: Array) -> Array:
        multiply = self.multiply
        if self.a is F64:
            for k in range(multiply.k):
                x, y = a[:, :, k, None], b[:, None, k, :]
                c = propagate_nan(fma64(x, y, c, self.rounding), x, c, y)
            return encode(c, F64)
        if multiply.is_volta:
            return self._through_f32(a, b, c)
        if self.a in (E4M3, E5M2):
            if multiply.family != "wgmma":
                return self._through_f16(a, stored, b, c)
            bits = self._fused(a, stored, b, c, (self.a, self.b), kept=13)
            return np.where(bits == F32.nan, bits, bits >> 10 << 10) if self.d is F32 else bits
        if multiply.family == "wmma" and self.a is TF32:
            # ptxas makes two instructions of this one.
            c = decode(self._fused(a[:, :, :4], None, b[:, :4], c, (TF32, TF32)), F32)
            a, b = a[:, :, 4:], b[:, 4:]
        return self._fused(a, stored, b, c, (self.a, self.b))

    def _through_f32(self, a: Array, b: Array, c: Array) -> Array:
        """Volta's shape, which ptxas expands to f32 arithmetic."""
        p = [(a[:, :, k, None] * b[:, None, k, :]).astype(np.float32) for k in range(4)]
        c = c.astype(np.float32)
        if self.d is F16:
            total = c + (p[0] + p[1]) + (p[2] + p[3])
        else:
            total = 0 + p[0] + p[1] + p[2] + p[3] + c
        return encode(total.astype(np.float64), self.d)

    def _through_f16(self, a: Array, stored: Array | None, b: Array, c: Array) -> Array:
        """fp8 `mma.sync`, which ptxas expands to two f16 multiplies from zero and an add."""
        first = np.arange(self.multiply.k) & (4 if self.multiply.sparse else 2) == 0
        lowest_bit = sum(f.min_exponent - f.fraction_bits for f in (self.a, self.b))
        # Small operands lose nothing when they are aligned, so BLAS gives the same sums.
        bound = _largest(a) * _largest(b)
        partial = np.zeros_like(c)
        for half in (first, ~first):
            x, y = a.compress(half, axis=2), b.compress(half, axis=1)
            if not np.maximum(bound, _largest(partial)) < 2.0 ** (lowest_bit + 26):
                present = None if stored is None else stored[:, :, half]
                partial = decode(self._fused(x, present, y, partial, (F16, F16)), self.d)
            elif self.d is F16:
                partial = _nearest_f16(x @ y + partial)
            else:
                partial = decode(self._round(x @ y + partial), self.d)
        # C may be an unrounded product, of which only f32's has too many bits for a plain sum.
        return encode(partial + c if self.d is F16 else sum_to_odd(partial, c), self.d)

    def _fused(
        self,
        a: Array,
        stored: Array | None,
        b: Array,
        c: Array,
        formats: tuple[Format, Format],
        kept: int = 25,
    ) -> Array:
        finite = np.isfinite(a.sum() + b.sum() + c.sum())
        right = b if finite else np.nan_to_num(b, posinf=0, neginf=0)
        step = max(1, _CACHED_ELEMENTS // c[0].size)
        parts = [slice(start, start + step) for start in range(0, len(c), step)]
        total = np.concatenate(
            [_aligned_sum(a[p], right[p], c[p], *formats, self.c, kept) for p in parts]
        )
        if not finite:
            plain = c
            for k in range(a.shape[2]):
                term = a[:, :, k, None] * b[:, None, k, :]
                plain = plain + (
                    term if stored is None else np.where(stored[:, :, k, None], term, 0)
                )
            total = np.where(np.isfinite(plain), total, plain)
        return self._round(total)

    def _round(self, total: Array) -> Array:
        if self.d is F16:
            bits = encode(total, F16)
        else:
            bits = encode(np.where(np.abs(total) < 2.0**128, total, total * np.inf), F32, "rz")
        bits[bits == self.d.sign] = 0
        return bits


def _largest(values: Array) -> np.float64:
    """Return the largest magnitude, NaN if there is one, and at least the least normal f16."""
    return np.maximum(values.max(initial=2.0**F16.min_exponent), -values.min())


def _nearest_f16(values: Array) -> Array:
    """Round values that do not overflow, by adding a number whose last bit is worth their ulp."""
    exponents = np.maximum(values.view(np.int64) & 0x7FF << 52, 1023 + F16.min_exponent << 52)
    exponents += (52 - F16.fraction_bits << 52) + (1 << 51)
    large = exponents.view(np.float64)
    return values + large - large


def _exponents(values: Array, format: Format) -> Array:
    exponents = np.maximum(exponent_of(values), format.min_exponent).astype(np.int16)
    exponents[values == 0] = _NO_EXPONENT
    return exponents


def _aligned_sum(
    a: Array, b: Array, c: Array, fa: Format, fb: Format, fc: Format, kept: int
) -> Array:
    # NumPy is fast along the last axis, so the longest goes there.
    order = np.argsort(c.shape, kind="stable")
    a = np.ascontiguousarray(a[:, :, None, :].transpose(3, *order))
    b = np.ascontiguousarray(b[:, None, :, :].transpose(2, *np.array([0, 1, 3])[order]))
    c = np.ascontiguousarray(c.transpose(order))

    top = _exponents(c, fc)
    for x, y in zip(_exponents(a, fa), _exponents(b, fb), strict=True):
        np.maximum(top, x + y, out=top)
    scale = power_of_two(kept - np.maximum(top, -400))

    product_scale = scale
    if fa.min_exponent >= F16.min_exponent:
        a, b = a.astype(np.float32), b.astype(np.float32)
        product_scale = np.minimum(scale, 2.0**100).astype(np.float32)
    total = np.trunc(c * scale)
    # Sixteen aligned products just fit in 32 bits.
    for start in range(0, len(a), 16):
        products = np.zeros(c.shape, np.int32)
        for x, y in zip(a[start : start + 16], b[start : start + 16], strict=True):
            term = x * y
            term *= product_scale
            products += term.astype(np.int32)
        total += products
    return (total / scale).transpose(np.argsort(order))
