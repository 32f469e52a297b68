"""The `.approx` and `.full` instructions, as ptxas builds them around the special function unit.

The unit flushes subnormals. For an instruction without `.ftz`, ptxas therefore scales an argument
into the normal range first, and scales the result back.
"""

from collections.abc import Callable

import numpy as np

from .. import special_functions as unit
from ..floats import F32, F64, Array, decode, encode, flush, fma64
from ..threads import Unsupported
from .decoder import Behaviour, Instruction, implements
from .floating import Arithmetic

_Function = Callable[[Array], Array]

_LEAST_NORMAL = 2.0**F32.min_exponent
_TURNS_PER_RADIAN = float(np.float32(1 / (2 * np.pi)))


def _rounded(values: Array, rounding: str = "rn") -> Array:
    return decode(encode(values, F32, rounding), F32)


def _scale_of(x: Array, large_too: bool = False) -> Array:
    """Return the factor that makes x normal and, with `large_too`, its reciprocal as well."""
    scale = np.where(np.abs(x) < _LEAST_NORMAL, 2.0**24, 1.0)
    return np.where(np.abs(x) > 1 / _LEAST_NORMAL, 0.25, scale) if large_too else scale


def _rcp(x: Array) -> Array:
    scale = _scale_of(x, large_too=True)
    return unit.rcp(x * scale) * scale


def _rsqrt(x: Array) -> Array:
    scale = _scale_of(x)
    return unit.rsqrt(x * scale) * np.sqrt(scale)


def _sqrt(x: Array) -> Array:
    scale = _scale_of(x)
    return unit.sqrt(x * scale) / np.sqrt(scale)


def _lg2(x: Array) -> Array:
    scale = _scale_of(x)
    return unit.lg2(x * scale) - np.log2(scale)


def _ex2(x: Array) -> Array:
    subnormal = x < F32.min_exponent
    result = unit.ex2(np.where(subnormal, x / 2, x))
    return np.where(subnormal, result * result, result)


def _in_turns(function: _Function) -> _Function:
    return lambda x: function(_rounded(x * _TURNS_PER_RADIAN, "rz"))


_FLUSHING: dict[str, _Function] = {
    "rcp": unit.rcp,
    "rsqrt": unit.rsqrt,
    "sqrt": unit.sqrt,
    "lg2": unit.lg2,
    "ex2": unit.ex2,
    "sin": _in_turns(unit.sin),
    "cos": _in_turns(unit.cos),
    "tanh": unit.tanh,
}
_SCALING = _FLUSHING | {"rcp": _rcp, "rsqrt": _rsqrt, "sqrt": _sqrt, "lg2": _lg2, "ex2": _ex2}
_FLUSHING_F64 = {"rcp": unit.unflushed_rcp, "rsqrt": unit.unflushed_rsqrt}


@implements(" ".join(f"{opcode}.approx" for opcode in _FLUSHING))
def approximate(i: Instruction) -> Behaviour:
    mode = Arithmetic.of(i)
    if mode.format is F32:
        return mode.computes(i, (_FLUSHING if mode.ftz else _SCALING)[i.opcode], 1)
    if mode.format is F64 and mode.ftz and i.opcode in _FLUSHING_F64:
        return i.computes(lambda bits: _on_high_word(_FLUSHING_F64[i.opcode], bits), "f64")
    if mode.format is F64 and i.opcode == "rsqrt":
        return mode.computes(i, _refined_rsqrt, 1)
    if mode.format is F64 or i.opcode not in ("ex2", "tanh"):
        raise Unsupported(f"it has no .{mode.type} form")
    function, format = _FLUSHING[i.opcode], mode.format
    overflow = 2.0 ** (2 - format.min_exponent)

    def truncated(x: Array) -> Array:
        result = function(x)
        return decode(encode(np.where(result >= overflow, np.inf, result), format, "rz"), format)

    return mode.computes(i, truncated, 1)


def _on_high_word(function: _Function, bits: Array) -> Array:
    """Apply the unit as it is applied to an f64: it reads and writes only the upper 32 bits."""
    result = flush(function(flush(decode(bits >> 32 << 32, F64), F64)), F64)
    return np.where(np.isnan(result), np.uint64(F64.nan), encode(result, F64)) >> 32 << 32


def _refined_rsqrt(x: Array) -> Array:
    """Return the unit's estimate after one step of Halley's method."""
    scale = np.where(np.abs(x) < 2.0**F64.min_exponent, 2.0**54, 1.0)
    scaled, one = x * scale, np.ones(1)
    estimate = decode(_on_high_word(unit.unflushed_rsqrt, encode(scaled, F64)), F64)
    error = fma64(scaled, -(estimate * estimate), one)
    refined = fma64(fma64(error, 0.375 * one, 0.5 * one), estimate * error, estimate)
    return np.where((x > 0) & (x < np.inf), refined * np.sqrt(scale), 1 / np.sqrt(x))


def quotient_factors(a: Array, b: Array, full: bool, ftz: bool) -> tuple[Array, Array]:
    """Return the two f32 values whose product is the approximate quotient."""
    scale = _scale_of(b, large_too=full)
    dividend = _rounded(a * scale)
    return flush(dividend, F32) if ftz else dividend, unit.rcp(b * scale)


@implements("div.approx div.full")
def divide(i: Instruction) -> Behaviour:
    mode, full = Arithmetic.of(i), "full" in i.form.modifiers
    if mode.format is not F32:
        raise Unsupported(f"it has no .{mode.type} form")
    return mode.computes(i, lambda a, b: np.multiply(*quotient_factors(a, b, full, mode.ftz)), 2)
