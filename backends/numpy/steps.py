"""
Writes one step of a formula in NumPy.

Approximate functions are printed as exact ones, and subnormals are not flushed. An `fma.f32`
rounds its product too, unless the caller asks for it to be fused, and `x * (1 / y)` is `x / y`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import COMPARISONS, Operator, Step, operator
from ..program.code import Code, binary, call, integer, unary
from ..program.steps import (
    OPPOSITES,
    SYMBOLS,
    UNTYPED,
    Unprintable,
    is_integer,
    operand_types,
    result_type,
)
from .elements import cast, constant, dtype_name, reinterpreted, strong
from .helpers import DTYPES

_FUNCTIONS = {
    "sqrt": "np.sqrt", "ex2": "np.exp2", "lg2": "np.log2", "sin": "np.sin", "cos": "np.cos",
    "tanh": "np.tanh", "abs": "np.abs",
}  # fmt: skip
_WHOLE = {"rni": "np.rint", "rzi": "np.trunc", "rmi": "np.floor", "rpi": "np.ceil"}
_DIRECTIONS = {"rz": "0", "rm": "-np.inf", "rp": "np.inf"}
_CLASSES = {"finite": "np.isfinite", "infinite": "np.isinf", "notanumber": "np.isnan"}
_LOG2_E, _LN_2 = "1.442695", "0.6931472"
_KNOWN = {
    *("rn", "rna", "approx", "full", "ftz", "sat", "satfinite", "relu", "NaN", "fma", "lo", "hi"),
    *("wide", "and", "or", "xor", "num", "nan", "equ", "neu", "number", "shiftamt", "l", "r"),
    *(
        "wrap",
        "clamp",
        "xorsign",
        "abs",
        *COMPARISONS,
        *OPPOSITES,
        *_WHOLE,
        *_DIRECTIONS,
        *_CLASSES,
    ),
}
_BIT_OPCODES = ("and", "or", "xor", "not", "shl", "bits", "lop3")


def repeats_operands(step: Step) -> bool:
    """Return whether the step's text may hold an operand more than once."""
    kind = operator(step.mnemonic)
    unordered = is_float(kind.source) and {"ne", "equ"} & set(kind.modifiers)
    rounds_to_even = kind.result == "tf32" and "rn" in kind.modifiers
    return bool(
        kind.opcode in ("lop3", "sad") or "xorsign" in kind.modifiers or unordered or rounds_to_even
    )


def _largest(element: str) -> str:
    module, _, name = DTYPES[dtype_name(element)].partition(".")
    library: Any = np if module == "np" else ml_dtypes
    return repr(float(library.finfo(getattr(library, name)).max))


def _product(a: Code, b: Code, element: str) -> Code:
    for x, y in (a, b), (b, a):
        if y.operator == "/" and y.parts[0].text in ("1", "1.0"):
            return binary(x, "/", y.parts[1], element)
    if b.bits is not None and a.bits is None:
        a, b = b, a
    return binary(a, "*", b, element)


def _without_factor(code: Code, factor: str) -> Code | None:
    if code.operator != "*" or code.parts[0].text.removeprefix("-") != factor:
        return None
    return unary("-", code.parts[1]) if code.parts[0].text[0] == "-" else code.parts[1]


@dataclass
class _Writer:
    step: Step
    kind: Operator
    args: list[Code]
    fused: bool

    def has(self, *modifiers: str) -> str:
        return next((word for word in self.kind.modifiers if word in modifiers), "")

    def refuse(self) -> Unprintable:
        return Unprintable(f"'{self.step.mnemonic}' has no counterpart in NumPy")

    def rounded(self, code: Code, element: str) -> Code:
        if (direction := self.has(*_DIRECTIONS)) and code.element != element:
            target = _DIRECTIONS[direction]
            return call("round_toward", code, dtype_name(element), target, element=element)
        return cast(code, element)

    def clamped(self, code: Code) -> Code:
        if self.has("relu"):
            return call("np.maximum", code, "0", element=code.element)
        return call("saturate", code, element=code.element) if self.has("sat") else code

    def floating(self) -> Code:
        opcode, element, args = self.kind.opcode, self.kind.source, self.args
        directed = self.has(*_DIRECTIONS)
        if directed and element == "f64":
            raise self.refuse()
        working = element
        if directed or (opcode in ("fma", "mad") and self.fused):
            working = "f64"
        elif opcode in ("fma", "mad", "rsqrt") and TYPE_BITS[element] < 32:
            working = "f32"
        if opcode == "fma" and args[2].text == "-0.0" and not directed:
            working = element
        if working != element:
            # One wide operand widens the rest. A literal f32 is only exact once it is rounded.
            args = [strong(arg) if working == "f64" and element == "f32" else arg for arg in args]
            first = int(opcode in ("fma", "mad") and args[0].bits is not None)
            args[first] = cast(args[first], working)
        result = self.real_function(opcode, args, working)
        return self.clamped(self.rounded(result, element))

    def real_function(self, opcode: str, args: Sequence[Code], element: str) -> Code:
        match opcode, args:
            case "mul", [a, b]:
                for factor, log in (a, b), (b, a):
                    if factor.text == _LN_2 and log.operator == "np.log2":
                        return call("np.log", *log.parts, element=element)
                return _product(a, b, element)
            case "sub", [a, b] if a.bits == 0:
                return unary("-", b)
            case "add" | "sub" | "div", [a, b]:
                return binary(a, SYMBOLS[opcode], b, element)
            case "fma" | "mad", [a, b, c] if c.text == "-0.0":
                return _product(a, b, element)
            case "fma" | "mad", [a, b, c]:
                if c.precedence > _product(a, b, element).precedence and c.text[0] != "-":
                    for x, y in (a, b), (b, a):
                        if x.operator == "-" and len(x.parts) == 1:
                            return binary(c, "-", _product(x.parts[0], y, element), element)
                return binary(_product(a, b, element), "+", c, element)
            case "neg", [a]:
                return unary("-", a)
            case "rcp", [a]:
                return binary(integer(1), "/", a, element)
            case "rsqrt", [a]:
                return binary(integer(1), "/", call("np.sqrt", a), element)
            case "ex2", [a] if natural := _without_factor(a, _LOG2_E):
                return call("np.exp", natural, element=element)
            case "min" | "max", _:
                return self.extreme(args, element)
            case "copysign", [sign, size]:
                return call("np.copysign", size, sign, element=element)
            case _, [a] if opcode in _FUNCTIONS:
                return call(_FUNCTIONS[opcode], a, element=element)
            case _:
                raise self.refuse()

    def extreme(self, args: Sequence[Code], element: str) -> Code:
        name = f"np.{self.kind.opcode}imum" if self.has("NaN") else f"np.f{self.kind.opcode}"
        signed = [x for x in args if x.bits is None or x.text[0] == "-"]
        sizes = [call("np.abs", x) if self.has("abs") and x in signed else x for x in args]
        result = reduce(lambda a, b: call(name, a, b, element=element), sizes)
        if not self.has("xorsign") or not signed:
            return result
        units = [call("np.copysign", "1", strong(x)) for x in signed]
        sign = binary(units[0], "*", units[1]) if signed[1:] else signed[0]
        return call("np.copysign", result, sign, element=element)

    def saturated(self, code: Code, element: str) -> Code:
        """Clamp an integer to the range of an integer type."""
        (low, high), (lowest, highest) = _range(element), _range(code.element)
        if low <= lowest and highest <= high:
            return code
        bounds = str(max(low, lowest)), str(min(high, highest))
        return call("np.clip", code, *bounds, element=code.element)

    def conversion(self) -> Code:
        (x,), to, source = self.args, self.kind.result, self.kind.source
        x = strong(x)
        wide = x.parts[0] if x.operator in ("i32", "u32") else x
        if to in ("f32", "f64") and wide.operator == "i64" and wide.parts[0].text.isidentifier():
            return replace(
                call(to, *wide.parts, element=to), repeatable=True
            )  # A size, which fits.
        if whole := self.has(*_WHOLE):
            x = call(_WHOLE[whole], x, element=source)
        if not is_float(to):
            if is_float(source):
                bits = TYPE_BITS[to]
                top_bit = f"nan={'-' * (to[0] == 's')}2.0**{bits - 1}"
                nan = [top_bit] if source == "f64" or bits == 64 else []
                x = call("to_integer", x, dtype_name(to), *nan, element=f"{to[0]}{max(bits, 8)}")
            x = cast(self.saturated(x, to) if self.has("sat") or is_float(source) else x, to)
            return cast(x, result_type(self.step))
        if to == "tf32":
            odd = binary(binary(reinterpreted(x, "u32"), ">>", integer(13)), "&", integer(1))
            half = {"rna": ["0x1000"], "rn": [f"0xFFF + ({odd})"], "": []}[self.has("rna", "rn")]
            if self.has("satfinite"):
                x = call("np.clip", x, "-3.4011621e38", "3.4011621e38")
            return self.clamped(call("tf32", x, *half, element=to))
        if to == "ue8m0":
            raise self.refuse()
        x = self.clamped(x if is_float(source) else self.rounded(x, to))
        if self.has("satfinite"):
            if to in ("e4m3", "e5m2") and source != "bf16":
                return call(f"to_{to}", x, element=to)
            x = cast(x, "f32") if source == "bf16" else x
            x = call("np.clip", x, f"-{_largest(to)}", _largest(to), element=x.element)
        return self.rounded(x, to)

    def comparison(self) -> Code:
        (a, b, *others), name = self.args, self.kind.modifiers[0]
        floating = is_float(self.kind.source)
        if name in ("nan", "num"):
            either = [call("np.isnan", x, element="pred") for x in dict.fromkeys((a, b))]
            result = reduce(lambda p, q: binary(p, "|", q, "pred"), either)
            result = result if name == "nan" else unary("~", result)
        elif floating and name in ("ne", "equ"):
            result = binary(binary(a, "<", b), "|", binary(a, ">", b), "pred")
            result = result if name == "ne" else unary("~", result)
        elif name in OPPOSITES:
            result = unary("~", binary(a, OPPOSITES[name], b, "pred"))
        else:
            result = binary(a, COMPARISONS[name.removesuffix("u")], b, "pred")
        for other in others:
            result = binary(result, SYMBOLS[self.has("and", "or", "xor")], other, "pred")
        if self.kind.opcode == "setp":
            return result
        to = self.kind.result
        truth = cast(result, to)
        return truth if is_float(to) else unary("-", truth)

    def selection(self) -> Code:
        a, b, test = self.args
        if self.kind.opcode == "slct":
            test = binary(test, ">=", integer(0))
        if test.operator == "~":
            a, b, test = b, a, test.parts[0]
        a = strong(a) if b.bits is not None else a
        return call("np.where", test, a, b, element=a.element)

    def multiplication(self) -> Code:
        (a, b, *addend), element = self.args, self.kind.source
        wide = f"{element[0]}{2 * TYPE_BITS[element]}"
        if self.has("hi") and TYPE_BITS[element] == 64:
            result = call("high_product", strong(a), strong(b), element=element)
        elif self.has("hi", "wide"):
            result = _product(cast(a, wide), b, wide)
            if self.has("hi"):
                result = cast(binary(result, ">>", integer(TYPE_BITS[element]), wide), element)
        else:
            result = _product(a, b, element)
        if self.has("sat"):
            raise self.refuse()
        return binary(result, "+", addend[0], result.element) if addend else result

    def shift(self, x: Code, symbol: str, amount: Code) -> Code:
        """NumPy, like PTX, shifts everything out when the amount is the width or more."""
        width = max(TYPE_BITS[x.element], 8)
        if amount.bits is not None:
            amount = integer(min(amount.bits, width))
        elif width >= 32:
            amount = cast(amount, x.element)
        else:
            amount = cast(call("np.minimum", cast(amount, "u32"), str(width)), x.element)
        return x if amount.bits == 0 else binary(x, symbol, amount, x.element)

    def lookup_table(self) -> Code:
        a, b, c, table = self.args
        if table.bits is None:
            raise self.refuse()
        element = a.element

        def expand(bits: int, inputs: Sequence[Code]) -> Code | bool:
            if not inputs:
                return bool(bits & 1)
            x, size = strong(inputs[-1]), len(inputs) - 1
            low, high = (
                sum((bits >> 2 * n + side & 1) << n for n in range(1 << size)) for side in (0, 1)
            )
            zero, one = expand(low, inputs[:-1]), expand(high, inputs[:-1])
            if low == high:
                return zero
            if isinstance(one, bool):
                x = x if one else unary("~", x)
                return x if isinstance(zero, bool) else binary(zero, "&|"[one], x, element)
            if isinstance(zero, bool):
                return binary(one, "&|"[zero], unary("~", x) if zero else x, element)
            return binary(binary(one, "&", x), "|", binary(zero, "&", unary("~", x)), element)

        result = expand(table.bits, (a, b, c))
        return reinterpreted(integer(-result), element) if isinstance(result, bool) else result

    def integral(self) -> Code:
        opcode, args = self.kind.opcode, self.args
        element = args[0].element
        width = TYPE_BITS[element]
        match opcode, args:
            case "add" | "sub", [a, b] if self.has("sat"):
                wide = binary(cast(a, "s64"), SYMBOLS[opcode], b, "s64")
                return cast(self.saturated(wide, element), element)
            case "add" | "sub" | "and" | "or" | "xor", [a, b]:
                return binary(a, SYMBOLS[opcode], b, element)
            case "mul" | "mad", _:
                return self.multiplication()
            case "div", [a, b] if element[0] == "s":
                return call("quotient", a, b, element=element)
            case "div", [a, b]:
                return binary(a, "//", b, element)
            case "rem", [a, b]:
                return call("np.fmod", a, b, element=element)
            case "neg" | "not", [a]:
                return unary("-" if opcode == "neg" else "~", a)
            case "cnot", [a]:
                return cast(binary(a, "==", integer(0), "pred"), element)
            case "abs", [a]:
                return call("np.abs", a, element=element)
            case "min" | "max", [a, b]:
                return self.clamped(call(f"np.{opcode}imum", a, b, element=element))
            case "sad", [a, b, c]:
                gap = binary(call("np.maximum", a, b), "-", call("np.minimum", a, b))
                return binary(gap, "+", c, element)
            case "shl" | "shr", [a, amount]:
                return self.shift(strong(a), "<<" if opcode == "shl" else ">>", amount)
            case "bits", [a, amount, mask] if amount.bits is not None and mask.bits is not None:
                left, element = int(amount.text), f"u{width}"
                moved = self.shift(cast(a, element), "<<" if left > 0 else ">>", integer(abs(left)))
                kept = mask.bits % (1 << width)
                filled = (1 << width) - 1
                filled = filled << left & filled if left > 0 else filled >> -left
                if kept & filled == filled:
                    return moved
                return binary(moved, "&", constant(kept, element), element)
            case "shf", [low, high, amount]:
                both = binary(binary(cast(high, "u64"), "<<", integer(32)), "|", cast(low, "u64"))
                amount = cast(amount, "u64")
                wrapped = binary(amount, "&", integer(31))
                amount = wrapped if self.has("wrap") else call("np.minimum", amount, "32")
                moved = binary(both, "<<" if self.has("l") else ">>", amount, "u64")
                return cast(binary(moved, ">>", integer(32)) if self.has("l") else moved, "u32")
            case "lop3", [_, _, _, _]:
                return self.lookup_table()
            case "prmt", [a, b, selector] if not self.kind.modifiers:
                return call("permute_bytes", a, b, selector, element=element)
            case "bfe", [a, start, length]:
                return call("extract_field", strong(a), start, length, element=element)
            case "bfi", [field, a, start, length]:
                return call("insert_field", field, strong(a), start, length, element=element)
            case "popc", [a]:
                return call("u32", call("np.bitwise_count", a), element="u32")
            case "clz", [a]:
                return binary(integer(width), "-", call("bit_length", a), "s32")
            case "bfind", [a] if not self.kind.modifiers:
                return binary(call("bit_length", a), "-", integer(1), "s32")
            case "brev", [a]:
                return call("reverse_bits", a, element=element)
            case "dp4a" | "dp2a", [a, b, c]:
                a_type = dtype_name(self.kind.result[0] + ("8" if opcode == "dp4a" else "16"))
                fields = a, a_type, b, dtype_name(f"{element[0]}8"), *["2"] * bool(self.has("hi"))
                return binary(call("dot_fields", *fields), "+", reinterpreted(c, "s32"), "s32")
            case _:
                raise self.refuse()

    def classification(self) -> Code:
        if name := self.has(*_CLASSES):
            return call(_CLASSES[name], self.args[0], element="pred")
        return unary("~", call("np.isnan", self.args[0], element="pred"))


def _range(element: str) -> tuple[int, int]:
    bits = TYPE_BITS[element]
    return (-1 << bits - 1, (1 << bits - 1) - 1) if element[0] == "s" else (0, (1 << bits) - 1)


_WRITERS: dict[str, Callable[[_Writer], Code]] = {
    "cvt": _Writer.conversion,
    "widen": _Writer.conversion,
    "setp": _Writer.comparison,
    "set": _Writer.comparison,
    "selp": _Writer.selection,
    "slct": _Writer.selection,
    "testp": _Writer.classification,
    "mov": lambda writer: writer.args[0],
}


def write_step(step: Step, args: Sequence[Code], fused: bool = False) -> Code:
    """Return the expression of a step. Its element type may differ from the step's in name."""
    kind, types = operator(step.mnemonic), operand_types(step)
    if kind.opcode in ("selp", "mov", *_BIT_OPCODES) and types[0] in UNTYPED:
        # An untyped step keeps the type that its operands have, which saves converting them.
        moves = kind.opcode in ("selp", "mov")
        held = next((a.element for a in args[:2] if a.bits is None and a.element != "index"), "")
        if TYPE_BITS.get(held) == TYPE_BITS[types[0]] and (moves or is_integer(held)):
            types = [held if element == types[0] else element for element in types]
    typed = [reinterpreted(arg, element) for arg, element in zip(args, types, strict=True)]
    if kind.opcode not in ("selp", "mov") and all(arg.bits is not None for arg in typed):
        typed[0] = strong(typed[0])
    writer = _Writer(step, kind, typed, fused)
    if kind.packed or not _KNOWN.issuperset(kind.modifiers):
        raise writer.refuse()
    default = _Writer.floating if is_float(kind.source) else _Writer.integral
    return _WRITERS.get(kind.opcode, default)(writer)
