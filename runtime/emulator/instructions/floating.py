"""Floating-point arithmetic, in every format and packing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....dialects import ptx
from .. import floats
from ..floats import F64, FORMATS, Array, Format, decode, encode, flush, fma64, sum_to_odd
from ..threads import Unsupported
from .decoder import ROUNDINGS, Behaviour, Elementwise, Instruction, dtype_of, implements
from .integer import COMPARISONS, comparison

_TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
_NAN_PRIORITY = {"div": (1, 0), "fma": (0, 2, 1), "mad": (0, 2, 1)}


@dataclass(frozen=True)
class Arithmetic:
    """How an instruction reads its operands and rounds its result."""

    type: str
    rounding: str = "rn"
    ftz: bool = False
    sat: bool = False
    relu: bool = False

    @staticmethod
    def of(i: Instruction) -> "Arithmetic":
        rounding = i.take(*ROUNDINGS) or "rn"
        return Arithmetic(i.type(*_TYPES), rounding, i.flag("ftz"), i.flag("sat"), i.flag("relu"))

    @property
    def format(self) -> Format:
        return FORMATS[self.type.removesuffix("x2")]

    def read(self, bits: Array) -> Array:
        """The halves of a packed type become adjacent elements."""
        values = decode(bits.view(self.format.bits), self.format)
        return flush(values, self.format) if self.ftz else values

    def write(self, values: Array, finite: bool = False) -> Array:
        format = self.format
        if self.sat:
            values = np.where(values > 0, np.minimum(values, 1.0), 0.0)
        if self.relu:
            values = np.where(values <= 0, 0.0, values)
        if self.ftz:
            # Tininess is judged after rounding with an unlimited exponent.
            doubled = encode(2 * values, format, self.rounding)
            tiny = np.abs(decode(doubled, format)) < 2.0 ** (format.min_exponent + 1)
            values = np.where(tiny, np.copysign(0.0, values), values)
        return encode(values, format, self.rounding, finite).view(dtype_of(self.type))

    def computes(self, i: Instruction, function: Elementwise, count: int) -> Behaviour:
        def run(*operands: Array) -> Array:
            result = function(*map(self.read, operands))
            if self.format is F64:
                order = _NAN_PRIORITY.get(i.opcode, range(count))
                result = floats.propagate_nan(result, *(operands[n] for n in order))
            return self.write(result)

        return i.computes(run, *[self.type] * count)


@implements("add sub", floats=True)
def add(i: Instruction) -> Behaviour:
    mode, sign = Arithmetic.of(i), -1.0 if i.opcode == "sub" else 1.0
    if mode.format is F64 and mode.rounding != "rn":
        return mode.computes(i, lambda a, b: fma64(b, np.full(1, sign), a, mode.rounding), 2)
    if mode.rounding == "rn":
        # float64 has over twice the bits of the narrower formats, so rounding twice is harmless.
        return mode.computes(i, np.subtract if sign < 0 else np.add, 2)
    return mode.computes(i, lambda a, b: sum_to_odd(a, sign * b, mode.rounding), 2)


@implements("mul", floats=True)
def multiply(i: Instruction) -> Behaviour:
    mode = Arithmetic.of(i)
    if mode.format is F64 and mode.rounding != "rn":
        return mode.computes(i, lambda a, b: fma64(a, b, np.copysign(0, a * b), mode.rounding), 2)
    return mode.computes(i, np.multiply, 2)


@implements("fma mad", floats=True)
def fused_multiply_add(i: Instruction) -> Behaviour:
    mode = Arithmetic.of(i)
    if mode.format is F64:
        return mode.computes(i, lambda a, b, c: fma64(a, b, c, mode.rounding), 3)
    return mode.computes(i, lambda a, b, c: sum_to_odd(a * b, c, mode.rounding), 3)


@implements("div rcp sqrt", floats=True)
def divide_or_root(i: Instruction) -> Behaviour:
    mode = Arithmetic.of(i)
    # Narrower formats are rounded from the nearest float64, which lies on the right side.
    rounding = mode.rounding if mode.format is F64 else "rn"
    if i.opcode == "sqrt":
        return mode.computes(i, lambda a: floats.sqrt64(a, rounding), 1)
    if i.opcode == "rcp":
        return mode.computes(i, lambda a: floats.divide64(np.ones_like(a), a, rounding), 1)
    return mode.computes(i, lambda a, b: floats.divide64(a, b, rounding), 2)


@implements("abs neg", floats=True)
def change_sign(i: Instruction) -> Behaviour:
    return Arithmetic.of(i).computes(i, np.abs if i.opcode == "abs" else np.negative, 1)


@implements("copysign")
def copy_sign(i: Instruction) -> Behaviour:
    name = i.type("f32", "f64")
    sign = FORMATS[name].sign
    return i.computes(lambda a, b: a & sign | b & (sign - 1), name, name)


def extreme_of(a: Array, b: Array, largest: bool, keep_nan: bool = False) -> Array:
    """Minus zero is less than plus zero, and a number beats a NaN unless `keep_nan`."""
    first = np.where(a == b, np.signbit(a) != largest, a > b if largest else a < b)
    return np.where(first | np.isnan(a if keep_nan else b), a, b)


@implements("min max", floats=True)
def extreme(i: Instruction) -> Behaviour:
    keep_nan, magnitudes = i.flag("NaN"), i.flag("xorsign") and i.flag("abs")
    largest = i.opcode == "max"

    def function(a: Array, b: Array) -> Array:
        if not magnitudes:
            return extreme_of(a, b, largest, keep_nan)
        result = extreme_of(np.abs(a), np.abs(b), largest, keep_nan)
        return np.where(np.signbit(a) != np.signbit(b), -result, result)

    return Arithmetic.of(i).computes(i, function, 2)


@implements("set setp", floats=True)
def compare(i: Instruction) -> Behaviour:
    if i.opcode == "set":
        i.type()
    mode = Arithmetic(i.type(*_TYPES), ftz=i.flag("ftz"))
    relation = i.need(*COMPARISONS, *(f"{name}u" for name in COMPARISONS), "num", "nan")
    if mode.ftz and mode.format is F64:
        raise Unsupported(".ftz does not apply to .f64")

    def test(first: Array, second: Array) -> Array:
        a, b = mode.read(first), mode.read(second)
        unordered = np.isnan(a) | np.isnan(b)
        if relation in ("num", "nan"):
            return unordered == (relation == "nan")
        return np.where(unordered, relation.endswith("u"), COMPARISONS[relation[:2]](a, b))

    return comparison(
        i, test, mode.type, ptx.TYPE_BITS[mode.type] // 8 // mode.format.bits.itemsize
    )


@implements("testp")
def classify(i: Instruction) -> Behaviour:
    mode = Arithmetic(i.type("f32", "f64"))

    def subnormal(a: Array) -> Array:
        return (a != 0) & (np.abs(a) < 2.0**mode.format.min_exponent)

    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~subnormal(a),
        "subnormal": subnormal,
    }
    test = tests[i.need(*tests)]
    return i.computes(lambda a: test(mode.read(a)), mode.type)
