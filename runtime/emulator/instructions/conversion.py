"""`cvt`, between any two numeric types."""

from dataclasses import replace
from functools import cache

import numpy as np

from ....dialects import ptx
from ..floats import F32, F64, FORMATS, QUIET_BIT, ROUND_TO_INTEGER, Array, decode, integer_to_float
from ..threads import Unsupported
from .decoder import ROUNDINGS, Behaviour, Instruction, dtype_of, implements
from .floating import Arithmetic
from .integer import INTEGERS, saturate

_INTEGERS = (*INTEGERS, "u8", "s8")
_FLOATS = (*FORMATS, "f16x2", "bf16x2", "e4m3x2", "e5m2x2")
_WHOLE = tuple(f"{rounding}i" for rounding in ROUNDINGS)


@implements("cvt")
def convert(i: Instruction) -> Behaviour:
    to, source = i.type(*_INTEGERS, *_FLOATS), i.type(*_INTEGERS, *_FLOATS)
    if source in _FLOATS:
        return _float_to_float(i, to, source) if to in _FLOATS else _float_to_integer(i, to, source)
    if to in _FLOATS:
        mode = Arithmetic(to, i.need(*ROUNDINGS), sat=i.flag("sat"))
        i.ignore("ftz")

        def to_float(a: Array) -> Array:
            bits = integer_to_float(a, mode.format, mode.rounding)
            return mode.write(mode.read(bits)) if mode.sat else bits

        return i.computes(to_float, source)
    dtype = dtype_of(to)
    if i.flag("sat"):
        bits = ptx.TYPE_BITS[to]
        return i.computes(lambda a: saturate(a, bits, to[0] == "s").astype(dtype), source)
    return i.computes(lambda a: a.astype(dtype), source)


def _float_to_integer(i: Instruction, to: str, source: str) -> Behaviour:
    mode = Arithmetic(source, ftz=i.flag("ftz") and source == "f32")
    whole, dtype = ROUND_TO_INTEGER[i.need(*_WHOLE)[:2]], dtype_of(to)
    i.ignore("sat")
    limits = np.iinfo(dtype)
    for_nan = 1 << limits.bits - 1 if source == "f64" or limits.bits == 64 else 0

    def function(a: Array) -> Array:
        values = np.maximum(whole(mode.read(a)), limits.min)
        result = values.astype(dtype)
        result[values >= float(limits.max)] = limits.max
        result[np.isnan(values)] = np.uint64(for_nan).astype(dtype)
        return result

    return i.computes(function, source)


def _float_to_float(i: Instruction, to: str, source: str) -> Behaviour:
    whole, ftz, finite = i.take(*_WHOLE), i.flag("ftz"), i.flag("satfinite")
    reading = Arithmetic(source, ftz=ftz and source == "f32" and to != "f16")
    rounding = i.take(*ROUNDINGS, "rna") or "rn"
    writing = Arithmetic(to, rounding, ftz and to == "f32", i.flag("sat"), i.flag("relu"))
    joins = to.endswith("x2") and not source.endswith("x2")
    if source.endswith("x2") and not to.endswith("x2"):
        raise Unsupported("a pair can only be converted to a pair")
    plain = not (whole or ftz or finite or writing.sat or writing.relu)
    single = replace(writing, type=writing.format.name)

    def convert_elements(bits: Array) -> Array:
        if plain and to == source:
            return bits
        if plain and (source, to) == ("bf16", "f32"):
            return bits.astype(np.uint32) << 16
        values = reading.read(bits)
        result = single.write(ROUND_TO_INTEGER[whole[:2]](values) if whole else values, finite)
        if F64 in (reading.format, writing.format) and not writing.sat:
            result = np.where(np.isnan(values), _carry_nan(bits, reading, writing), result)
        elif rounding == "rna":
            # ptxas does this one in integer arithmetic, which truncates a NaN as it would a number.
            result = np.where(np.isnan(values), (bits >> 13) - finite << 13, result)
        return result

    @cache
    def table() -> Array:
        return convert_elements(np.arange(2 * reading.format.sign).astype(reading.format.bits))

    def function(*operands: Array) -> Array:
        # The first operand goes to the upper half.
        bits = np.stack(operands[::-1], axis=1).reshape(-1) if joins else operands[0]
        bits = bits.view(reading.format.bits)
        narrow = bits.itemsize <= 2 and len(bits) >= 1024
        return (table().take(bits) if narrow else convert_elements(bits)).view(dtype_of(to))

    return i.computes(function, *[source] * (1 + joins))


def _carry_nan(bits: Array, reading: Arithmetic, writing: Arithmetic) -> Array:
    """Conversions to and from f64 keep a NaN's sign and the top of its payload."""
    source, to = reading.format, writing.format
    if reading.ftz:
        bits = np.full_like(bits, F32.nan)
    fraction = bits.astype(np.uint64) << 64 - source.fraction_bits >> 12 | QUIET_BIT
    infinity = to.largest + 1
    negative = np.signbit(decode(bits & source.sign, source))
    return (fraction >> 52 - to.fraction_bits | infinity).astype(to.bits) | negative * to.bits.type(
        to.sign
    )


@implements("cvt.pack")
def pack(i: Instruction) -> Behaviour:
    i.need("sat")
    to, source = i.type("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"), i.type("s32")
    bits = ptx.TYPE_BITS[to]

    def function(a: Array, b: Array, rest: Array | int = 0) -> Array:
        high, low = (saturate(v, bits, to[0] == "s") & (1 << bits) - 1 for v in (a, b))
        return low | high << bits | rest << 2 * bits

    return i.computes(function, source, source, *([i.type("b32")] if bits < 16 else []))
