"""PTX's element types and constants in Triton. Every tensor has the dtype of its element type."""

import math
from dataclasses import replace

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import decode, spell_constant
from ..program.code import Code, call, literal
from ..program.steps import Unprintable, is_integer, whole_constant

_FLOATS = {
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "tf32": "float32", "f64": "float64",
    "e4m3": "float8e4nv", "e5m2": "float8e5",
}  # fmt: skip
_SMALLEST_NORMAL = 2.0**-126


def dtype(element: str) -> str:
    """Return the dtype that holds an element type. Fields of a byte take a whole one each."""
    if element in ("pred", "index"):
        return "tl.int1" if element == "pred" else "tl.int32"
    if element in _FLOATS:
        return f"tl.{_FLOATS[element]}"
    if element[0] not in "sub" or not element[1:].isdigit() or TYPE_BITS[element] > 64:
        raise Unprintable(f"Triton has no type for {element}")
    return f"tl.{'int' if element[0] == 's' else 'uint'}{max(TYPE_BITS[element], 8)}"


def signature_type(element: str) -> str:
    """Spell a type as the signatures of Triton's compiler do."""
    name = dtype(element).removeprefix("tl.")
    for long, short in ("bfloat", "bf"), ("float", "fp"), ("uint", "u"), ("int", "i"):
        name = name.replace(long, short)
    return name


def constant(bits: int, element: str) -> Code:
    if not is_float(element):
        return whole_constant(bits, element)
    if not bits:
        return literal("0.0", element, bits)
    number = decode(bits, element) if TYPE_BITS[element] > 8 else math.nan
    if math.isinf(number):
        return literal(f'float("{number}")', element, bits)
    if abs(number) >= _SMALLEST_NORMAL:
        text = spell_constant(bits, element)
        # Triton takes a literal past the largest f32 for an f64, however it would round.
        return literal(repr(number) if abs(number) > 1e38 else text, element, bits)
    # Literals lose the sign of zero, the payload of a NaN and the type of a subnormal.
    word = f"tl.full((), 0x{bits:X}, {dtype(f'u{TYPE_BITS[element]}')})"
    return Code(f"{word}.to({dtype(element)}, bitcast=True)", element=element)


def _converted(code: Code, element: str, options: str = "") -> Code:
    if code.shape:
        return code.then(f".to({dtype(element)}{options})").typed(element)
    # A scalar may be a Python number, since Triton makes a constant of an argument that is 1.
    return call("tl.cast", code, dtype(element) + options, element=element)


def cast(code: Code, element: str, rounding: str = "") -> Code:
    """Convert by value. The result is never a literal."""
    if code.bits is not None:
        code = strong(code)
    if code.element != "index" and dtype(code.element) == dtype(element):
        return code.typed(element)
    return _converted(code, element, rounding and f', fp_downcast_rounding="{rounding}"')


def strong(code: Code) -> Code:
    """Give a literal its type, where nothing else would."""
    if code.bits is None:
        return code
    return Code(f"tl.full((), {code}, {dtype(code.element)})", element=code.element)


def reinterpreted(code: Code, element: str) -> Code:
    """Read the same bits as another type, or the low bits as a narrower one."""
    if code.element == element:
        return code
    if code.bits is not None:
        return constant(code.bits % (1 << TYPE_BITS[element]), element)
    if "pred" in (element, code.element) or (is_integer(code.element) and is_integer(element)):
        return cast(code, element)
    if code.element != "index" and dtype(code.element) == dtype(element):
        return code.typed(element)
    if TYPE_BITS.get(code.element) != TYPE_BITS[element]:
        if is_float(code.element):
            code = reinterpreted(code, f"u{TYPE_BITS[code.element]}")
        code = cast(code, f"u{TYPE_BITS[element]}")
    if code.operator == "bitcast":
        return reinterpreted(code.parts[0], element)
    if dtype(code.element) == dtype(element):
        return code.typed(element)
    return replace(_converted(code, element, ", bitcast=True"), operator="bitcast", parts=(code,))
