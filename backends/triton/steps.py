"""
Writes one step of a formula in Triton.

A step is plain Triton where that gives the instruction's bits on an NVIDIA card. Any other becomes
a function that is the instruction itself there, and the nearest plain Triton on other cards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import COMPARISONS, Operator, Step, encode, operator
from ..program.code import Code, Precedence, binary, call, integer, unary
from ..program.header import folded
from ..program.names import identifier
from ..program.steps import (
    OPPOSITES,
    SYMBOLS,
    UNTYPED,
    Unprintable,
    is_integer,
    operand_types,
    result_type,
)
from .elements import cast, constant, dtype, reinterpreted, strong

_FUNCTIONS = {
    "sqrt": "tl.sqrt", "rsqrt": "tl.rsqrt", "ex2": "tl.exp2", "lg2": "tl.log2", "sin": "tl.sin",
    "cos": "tl.cos",
}  # fmt: skip
_COMPARISONS = {**COMPARISONS, "neu": "!="}
_PLAIN_APPROXIMATIONS = {
    "ex2.approx.ftz.f32",
    "div.full.f32",
    "sqrt.approx.ftz.f32",
    "rsqrt.approx.ftz.f32",
}
"""What Triton's own functions compile to."""
_PLAIN_MODIFIERS = {
    *("rn", "fma", "NaN", "lo", "wide", "and", "or", "xor", "num", "nan", "equ"),
    *(*_COMPARISONS, *OPPOSITES),
}
_PLAIN_OPCODES = {
    *("add", "sub", "mul", "fma", "mad", "neg", "abs", "min", "max", "and", "or", "xor", "not"),
    *("cvt", "widen", "setp", "set", "selp", "slct", "mov", "bits", "cnot"),
}
_LOG2_E = encode(1.4426950408889634, "f32")


def _number(number: float, element: str) -> Code:
    bits = encode(number, element) if is_float(element) else int(number) % (1 << TYPE_BITS[element])
    assert bits is not None
    return constant(bits, element)


def _typed(code: Code) -> Code:
    """Prepare an argument of a function that would take any literal for an f32 or an int32."""
    return code if code.element in ("f32", "s32") else strong(code)


def _extreme(name: str, a: Code, b: Code, keeps_nan: bool = False) -> Code:
    options = ["propagate_nan=tl.PropagateNan.ALL"] * (keeps_nan and is_float(a.element))
    working = "f32" if a.element == "bf16" else a.element
    return cast(call(f"tl.{name}imum", _typed(a), _typed(b), *options, element=working), a.element)


def _negated(x: Code) -> Code:
    """Triton's minus subtracts from zero, which gives a zero the wrong sign."""
    return (
        binary(_number(-1, x.element), "*", x, x.element) if is_float(x.element) else unary("-", x)
    )


@dataclass
class _Writer:
    """Writes the nearest plain Triton. None stands for a step that has nothing near it."""

    step: Step
    kind: Operator
    args: Sequence[Code]

    def has(self, *modifiers: str) -> str:
        return next((word for word in self.kind.modifiers if word in modifiers), "")

    def write(self) -> Code | None:
        match self.kind.opcode:
            case "mov":
                return self.args[0]
            case "cvt" | "widen":
                return self.conversion()
            case "setp" | "set":
                return self.comparison()
            case "selp" | "slct":
                return self.selection()
            case _ if not is_float(self.kind.source):
                return self.integral()
            case _:
                code = self.floating()
                return code and self.clamped(cast(code, self.kind.result))

    def clamped(self, code: Code) -> Code:
        if self.has("relu", "sat"):
            code = _extreme("max", code, _number(0, code.element), bool(self.has("relu")))
        return _extreme("min", code, _number(1, code.element)) if self.has("sat") else code

    def floating(self) -> Code | None:
        opcode, element = self.kind.opcode, self.kind.source
        working = "f64" if element == "f64" else "f32"
        match opcode, self.args:
            case "add" | "sub" | "mul", [a, b]:
                return binary(a, SYMBOLS[opcode], b, element)
            case "div", [a, b]:
                return binary(a, "/", b, working)
            case "fma" | "mad", _:
                return call("tl.fma", *map(_typed, self.args), element=element)
            case "neg", [a]:
                return _negated(a)
            case "abs", [a]:
                return call("tl.abs", a, element=element)
            case "min" | "max", _ if not self.has("abs"):
                keeps_nan = bool(self.has("NaN"))
                return reduce(lambda a, b: _extreme(opcode, a, b, keeps_nan), self.args)
            case "copysign", [sign, size]:
                word, top = f"u{TYPE_BITS[element]}", 1 << TYPE_BITS[element] - 1
                high = binary(reinterpreted(sign, word), "&", constant(top, word), word)
                low = binary(reinterpreted(size, word), "&", constant(top - 1, word), word)
                return reinterpreted(binary(high, "|", low, word), element)
            case "rcp", [a]:
                return binary(integer(1), "/", a, working)
            case "tanh", [a]:
                return Code(f"2 * tl.sigmoid(2 * {cast(a, working)}) - 1", Precedence.SUM, working)
            case _, [a] if opcode in _FUNCTIONS:
                return call(_FUNCTIONS[opcode], cast(a, working), element=working)
            case _:
                return None

    def conversion(self) -> Code | None:
        (x,), to, source = self.args, self.kind.result, self.kind.source
        if to == "tf32":
            word = binary(reinterpreted(x, "u32"), "+", integer(0 if self.has("rz") else 0x1000))
            return reinterpreted(binary(word, "&", constant(0xFFFFE000, "u32"), "u32"), to)
        if whole := self.has("rni", "rmi", "rpi", "rzi" * is_float(to)):
            x = cast(x, "f64" if source == "f64" else "f32")
            text = {
                "rmi": "tl.floor({0})",
                "rpi": "tl.ceil({0})",
                "rzi": "tl.where({0} < 0, tl.ceil({0}), tl.floor({0}))",
                "rni": "tl.where(tl.abs({0} - 2 * tl.floor({0} / 2) - 0.5) == 0, tl.floor({0}), "
                "tl.floor({0} + 0.5))",
            }[whole]
            x = Code(text.format(x.within(Precedence.UNARY)), element=x.element, shape=x.shape)
        if is_float(to):
            if TYPE_BITS[to] == 8 and source not in ("f16", "f32"):
                x = cast(x, "f32")
            narrows = is_float(source) and TYPE_BITS[to] < TYPE_BITS[source]
            x = self.clamped(x) if is_float(source) and TYPE_BITS[source] > 8 else x
            return cast(x, to, "rtz" if narrows and self.has("rz") and source == "f32" else "")
        if (is_float(source) or self.has("sat")) and TYPE_BITS[to] < 32:
            x = cast(x, "s32" if is_float(source) else "s64")
            low = -(1 << TYPE_BITS[to] - 1) if to[0] == "s" else 0
            x = _extreme("max", x, _number(low, x.element))
            x = _extreme("min", x, _number(low + (1 << TYPE_BITS[to]) - 1, x.element))
        return cast(cast(x, to), result_type(self.step))

    def comparison(self) -> Code:
        (a, b, *others), name = self.args, self.kind.modifiers[0]
        if name in ("nan", "num"):
            result = binary(binary(a, "==", a), "&", binary(b, "==", b), "pred")
            result = unary("~", result) if name == "nan" else result
        elif is_float(self.kind.source) and name in ("ne", "equ"):
            result = binary(binary(a, "<", b), "|", binary(a, ">", b), "pred")
            result = result if name == "ne" else unary("~", result)
        elif name in OPPOSITES:
            result = unary("~", binary(a, OPPOSITES[name], b, "pred"))
        else:
            result = binary(a, _COMPARISONS[name], b, "pred")
        for other in others:
            result = binary(result, SYMBOLS[self.has("and", "or", "xor")], other, "pred")
        if self.kind.opcode == "setp":
            return result
        truth = cast(result, self.kind.result)
        return truth if is_float(self.kind.result) else unary("-", truth)

    def selection(self) -> Code:
        a, b, test = self.args
        if self.kind.opcode == "slct":
            test = binary(test, ">=", integer(0))
        if test.operator == "~":
            a, b, test = b, a, test.parts[0]
        if b.bits is not None and a.bits is not None:
            a = strong(a)
        return call("tl.where", test, a, b, element=a.element)

    def shifted(self, x: Code, symbol: str, amount: Code) -> Code:
        """PTX shifts everything out when the amount is the width or more."""
        width, signed = TYPE_BITS[x.element], x.element[0] == "s" and symbol == ">>"
        if amount.bits is not None:
            if amount.bits >= width and not signed:
                return binary(x, "&", integer(0), x.element)
            count = min(amount.bits, width - 1)
            return binary(x, symbol, integer(count), x.element) if count else x
        amount = cast(amount, "u32")
        count = cast(call("tl.minimum", amount, str(width - 1), element="u32"), x.element)
        moved, within = binary(x, symbol, count, x.element), binary(amount, "<", integer(width))
        return moved if signed else call("tl.where", within, moved, "0", element=x.element)

    def multiplication(self) -> Code | None:
        (a, b, *addend), element = self.args, self.kind.source
        width, wide = TYPE_BITS[element], f"{element[0]}{2 * TYPE_BITS[element]}"
        if not self.has("hi", "wide"):
            result = binary(a, "*", b, element)
        elif width == 64:
            return (
                call("tl.umulhi", a, b, element=element)
                if self.step.mnemonic == "mul.hi.u64"
                else None
            )
        else:
            result = binary(cast(a, wide), "*", cast(b, wide), wide)
            if self.has("hi"):
                result = cast(binary(result, ">>", integer(width), wide), element)
        return binary(result, "+", addend[0], result.element) if addend else result

    def integral(self) -> Code | None:
        opcode, element = self.kind.opcode, self.args[0].element
        if self.has("sat"):
            return None
        match opcode, self.args:
            case "add" | "sub" | "and" | "or" | "xor", [a, b]:
                return binary(a, SYMBOLS[opcode], b, element)
            case "mul" | "mad", _:
                return self.multiplication()
            case "div" | "rem", [a, b]:
                return binary(a, "//" if opcode == "div" else "%", b, element)
            case "neg" | "not", [a]:
                return unary("-" if opcode == "neg" else "~", a)
            case "cnot", [a]:
                return cast(binary(a, "==", integer(0), "pred"), element)
            case "abs", [a]:
                return call("tl.abs", a, element=element)
            case "min" | "max", [a, b]:
                return self.clamped(_extreme(opcode, a, b))
            case "shl" | "shr", [a, amount]:
                return self.shifted(strong(a), "<<" if opcode == "shl" else ">>", amount)
            case "bits", [a, amount, mask] if amount.bits is not None:
                left, element = int(amount.text), f"u{TYPE_BITS[element]}"
                moved = self.shifted(
                    cast(a, element), "<<" if left > 0 else ">>", integer(abs(left))
                )
                return binary(moved, "&", reinterpreted(mask, element), element)
            case "bfe", [a, start, length]:
                above = Code(f"{TYPE_BITS[element]} - {length}", Precedence.SUM, "u32")
                return self.shifted(
                    self.shifted(self.shifted(a, ">>", start), "<<", above), ">>", above
                )
            case "lop3", [a, b, c, table]:
                text = " | ".join(
                    f"{'~' * (~n >> 2 & 1)}{a} & {'~' * (~n >> 1 & 1)}{b} & {'~' * (~n & 1)}{c}"
                    for n in range(8)
                    if (table.bits or 0) >> n & 1
                )
                return Code(text or f"{a} & 0", Precedence.BITS, element)
            case "prmt", [a, b, selector] if not self.kind.modifiers:
                both = f"({cast(b, 'u64')} << 32 | {a})"
                places = (
                    f"({both} >> ({selector} >> {4 * n} & 7) * 8 & 255) << {8 * n}"
                    for n in range(4)
                )
                return cast(Code(" | ".join(places), Precedence.BITS, "u64"), element)
            case _:
                return None


def _is_plain(step: Step, args: Sequence[Code]) -> bool:
    """Return whether plain Triton gives the bits of the instruction."""
    kind = operator(step.mnemonic)
    if step.mnemonic in _PLAIN_APPROXIMATIONS:
        return True
    if kind.opcode in ("shl", "shr"):
        return args[1].bits is not None
    if min(TYPE_BITS[kind.result], TYPE_BITS[kind.source]) <= 8 and kind.opcode == "cvt":
        return True  # Inline assembly has no register for a single byte.
    if kind.opcode == "cvt" and kind.result == "tf32":
        return False
    return kind.opcode in _PLAIN_OPCODES and _PLAIN_MODIFIERS.issuperset(kind.modifiers)


def repeats_operands(step: Step) -> bool:
    """Return whether the step's text may hold an operand more than once."""
    return not {"ne", "equ", "nan", "num", "rni", "rzi"}.isdisjoint(
        operator(step.mnemonic).modifiers
    )


def _instruction(step: Step, args: Sequence[Code], functions: dict[str, str]) -> Code:
    """Call a function that is the step's instruction, and add its source to `functions`."""
    kind, types, result = operator(step.mnemonic), operand_types(step), result_type(step)
    name = identifier(step.mnemonic)
    immediates = [args[-1]] if kind.opcode == "lop3" else []
    name += "".join(f"_{code.bits}" for code in immediates)
    parameters = [Code(x, element=t) for x, t in zip("xyzw", types, strict=False)]
    del parameters[len(args) - len(immediates) :]
    if "pred" in types:
        raise Unprintable(f"'{step.mnemonic}' has no counterpart in Triton")
    operands = [*(f"${n + 1}" for n in range(len(parameters))), *map(str, immediates)]
    held = "u32" if result == "pred" else result
    text = f"{step.mnemonic} $0, {', '.join(operands)};"
    if result == "pred":
        text = f"{{.reg .pred p; {text.replace('$0', 'p')} selp.b32 $0, 1, 0, p;}}"
    letters = [{16: "h", 32: "r", 64: "l"}[TYPE_BITS[t]] for t in (held, *types[: len(parameters)])]
    listed = ", ".join(map(str, parameters))
    inline = f'"{text}", "={",".join(letters)}", [{listed}], {dtype(held)}, True, 1'
    exact = cast(Code(f"tl.inline_asm_elementwise({inline})", element=held, shape=(1,)), result)
    if nearest := _Writer(step, kind, [*parameters, *immediates]).write():
        body = ["if on_nvidia():", f"    return {exact}", "else:", f"    return {nearest}"]
    else:
        body = [f'tl.static_assert(on_nvidia(), "{step.mnemonic} needs NVIDIA")', f"return {exact}"]
    lines = [part for line in body for part in folded(f"    {line}")]
    functions[name] = "\n".join(["@triton.jit", f"def {name}({listed}):", *lines])
    return call(name, *map(strong, args[: len(parameters)]), element=result)


def short_shift(step: Step, x: Code, amount: Code) -> Code:
    """Write a shift whose amount is known to be less than the width."""
    element = operand_types(step)[0]
    symbol = "<<" if operator(step.mnemonic).opcode == "shl" else ">>"
    return binary(strong(reinterpreted(x, element)), symbol, cast(amount, element), element)


def write_step(step: Step, args: Sequence[Code], functions: dict[str, str]) -> Code:
    """Return the expression of a step. Its element type may differ from the step's in name."""
    kind, types = operator(step.mnemonic), operand_types(step)
    if kind.packed:
        raise Unprintable(f"'{step.mnemonic}' works on more than one element")
    if kind.opcode in ("selp", "mov", "and", "or", "xor", "not") and types[0] in UNTYPED:
        # An untyped step keeps the type that its operands have, which saves converting them.
        held = next((a.element for a in args[:2] if a.bits is None and a.element != "index"), "")
        moves = kind.opcode in ("selp", "mov")
        if TYPE_BITS.get(held) == TYPE_BITS[types[0]] and (moves or is_integer(held)):
            types = [held if element == types[0] else element for element in types]
    typed = [reinterpreted(arg, element) for arg, element in zip(args, types, strict=True)]
    if kind.opcode not in ("selp", "mov") and not any(arg.bits is None for arg in typed):
        typed[0] = strong(typed[0])
    if step.mnemonic == "ex2.approx.f32" and typed[0].operator == "*":
        for x, factor in typed[0].parts, typed[0].parts[::-1]:
            if factor.bits == _LOG2_E:
                return call("tl.exp", x, element="f32")
    code = _Writer(step, kind, typed).write() if _is_plain(step, typed) else None
    return code or _instruction(step, typed, functions)
