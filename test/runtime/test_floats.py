"""Rounding against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from probe import awkward_floats
from xdsl_ptx.runtime.emulator.floats import F64, FORMATS, decode, encode, fma64, sum_to_odd


def rounded(exact, format, rounding):
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, format.min_exponent) - format.fraction_bits)
    to_integer = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[rounding]
    return to_integer(exact / unit) * unit


@pytest.mark.parametrize("rounding", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("name", ["e4m3", "e5m2", "f16", "bf16", "f32", "f64"])
def test_fma_rounds_once(name, rounding):
    format, random = FORMATS[name], np.random.RandomState(1)
    with np.errstate(all="ignore"):
        a, b, c = (
            decode(awkward_floats(random, 400, name).astype(format.bits), format) for _ in range(3)
        )
        c[::2] = decode(encode(-a * b, format), format)[::2]
        total = fma64(a, b, c, rounding) if format is F64 else sum_to_odd(a * b, c, rounding)
        results = decode(encode(total, format, rounding), format)
    largest = Fraction(decode(np.array([format.largest], format.bits), format)[0])
    checked = 0
    for x, y, z, result in zip(a, b, c, results, strict=True):
        if np.isfinite([x, y, z]).all():
            expected = rounded(Fraction(x) * Fraction(y) + Fraction(z), format, rounding)
            if abs(expected) <= largest:
                assert Fraction(result) == expected, (x, y, z)
                checked += 1
    assert checked > 200
