"""PTX's element types and constants in NumPy. Every array has the dtype of its element type."""

import math
import re
from dataclasses import replace

import ml_dtypes
import numpy as np

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import decode, spell_constant
from ..program.code import Code, Precedence, call, literal
from ..program.steps import Unprintable, is_integer, whole_constant
from .helpers import DTYPES


def dtype_name(element: str) -> str:
    """Return the printed program's name for the dtype that holds an element type."""
    if element in ("pred", "index", "tf32"):
        return {"pred": "np.bool_", "index": "i64", "tf32": "f32"}[element]
    name = element
    if element[1:].isdigit() and element[0] in "sub":
        name = f"{'i' if element[0] == 's' else 'u'}{max(int(element[1:]), 8)}"
    if name not in DTYPES:
        raise Unprintable(f"NumPy has no type for {element}")
    return name


def constant(bits: int, element: str) -> Code:
    if not is_float(element):
        return whole_constant(bits, element)
    if TYPE_BITS[element] > 8:
        number, text = decode(bits, element), spell_constant(bits, element)
    else:
        dtype = getattr(ml_dtypes, DTYPES[dtype_name(element)].partition(".")[2])
        number = float(np.uint8(bits).view(dtype))
        text = repr(number)
    if not math.isfinite(number):
        text = "np.nan" if math.isnan(number) else "np.inf" if number > 0 else "-np.inf"
    return literal(text, element, bits)


def cast(code: Code, element: str) -> Code:
    """Convert by value, as NumPy does. The result is never a literal."""
    name = dtype_name(element)
    if code.bits is None and code.element != "index" and dtype_name(code.element) == name:
        return code.typed(element)
    if code.element == "index" and code.bits is None and not code.shape and name != "i64":
        code = call("i64", code)  # A Python integer that does not fit would not wrap.
    if is_integer(element) and code.shape:
        code = _low_bits(code, max(TYPE_BITS[element], 8))
    return call(name, code, element=element)


def _low_bits(code: Code, bits: int) -> Code:
    """Drop the casts and masks of an array of integers that leave its low bits as they are."""
    if not code.parts or not code.parts[0].shape or not is_integer(code.parts[0].element):
        return code
    mask = code.parts[1].bits if code.operator == "&" else None
    widens = re.fullmatch(r"[iu]\d+", code.operator) and int(code.operator[1:]) >= bits
    keeps = mask is not None and not ~mask % (1 << bits)
    return _low_bits(code.parts[0], bits) if widens or keeps else code


def strong(code: Code) -> Code:
    """Give a literal its type, where nothing else would."""
    return code if code.bits is None else cast(code, code.element)


def reinterpreted(code: Code, element: str) -> Code:
    """Read the same bits as another type, or the low bits as a narrower one."""
    if code.element == element:
        return code
    if code.bits is not None:
        return constant(code.bits % (1 << TYPE_BITS[element]), element)
    if element == "pred" or code.element == "pred":
        return cast(code, element)
    if code.element == "index":
        code = cast(code, element if is_integer(element) else f"u{TYPE_BITS[element]}")
    if dtype_name(code.element) == dtype_name(element):
        return code.typed(element)
    if is_integer(code.element) and is_integer(element):
        return cast(code, element)
    if TYPE_BITS[code.element] != TYPE_BITS[element]:
        whole = reinterpreted(code, f"u{max(TYPE_BITS[code.element], 8)}")
        code = cast(whole, f"u{max(TYPE_BITS[element], 8)}")
    if code.operator == "view":
        return reinterpreted(code.parts[0], element)
    viewed = code.then(f".view({dtype_name(element)})").typed(element)
    return replace(viewed, precedence=Precedence.ATOM, operator="view", parts=(code,))
