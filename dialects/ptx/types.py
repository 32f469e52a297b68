"""
A register is its width: PTX lets a `.bN` register stand wherever one of N bits may, so values have
the builtin types i1 (a predicate), i8, i16, i32, i64 and so on, and instructions give them meaning.
"""

import re

from xdsl.dialects.builtin import IntegerType, i1, i8, i16, i32, i64, i128
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition


@irdl_attr_definition
class CarryType(ParametrizedAttribute, TypeAttribute):
    """The carry flag that `add.cc` writes and `addc` reads."""

    name = "ptx.carry"


CARRY = CarryType()

REGISTER_TYPES = {t.bitwidth: t for t in (i1, i8, i16, i32, i64, i128, IntegerType(256))}
"""PTX 9.0 stops at 128 bits."""

TYPE_BITS: dict[str, int] = {
    "pred": 1,
    "b1": 1,
    **dict.fromkeys(("s2", "u2"), 2),
    **dict.fromkeys(("s4", "u4", "e2m1"), 4),
    **dict.fromkeys(("b8", "s8", "u8", "e4m3", "e5m2", "e3m2", "e2m3", "ue8m0", "e2m1x2"), 8),
    **dict.fromkeys(("b16", "s16", "u16", "f16", "bf16", "e4m3x2", "e5m2x2"), 16),
    **dict.fromkeys(("e3m2x2", "e2m3x2", "ue8m0x2", "e2m1x4"), 16),
    **dict.fromkeys(("b32", "s32", "u32", "f32", "tf32", "f16x2", "bf16x2", "s16x2", "u16x2"), 32),
    **dict.fromkeys(("e4m3x4", "e5m2x4", "e3m2x4", "e2m3x4"), 32),
    **dict.fromkeys(("b64", "s64", "u64", "f64", "f32x2"), 64),
    "b128": 128,
}
"""The room that each PTX type takes."""

STATE_SPACES = frozenset(("reg", "sreg", "const", "global", "local", "param", "shared", "tex"))


def storage_bits(ptx_type: str) -> int:
    """`TYPE_BITS`, and for a type newer than those, what its spelling says; zero for no type."""
    if ptx_type in TYPE_BITS:
        return TYPE_BITS[ptx_type]
    spelling = re.fullmatch(r"(?:[bsuf]|[bt]f)(\d{1,3})(?:x(\d\d?))?", ptx_type, re.ASCII)
    return int(spelling[1]) * int(spelling[2] or 1) if spelling else 0


def is_float(ptx_type: str) -> bool:
    return ptx_type.startswith(("f", "bf", "tf", "e", "ue"))


def type_width(register_type: Attribute) -> int:
    """The bits in a register type; the carry flag has one."""
    return register_type.bitwidth if isinstance(register_type, IntegerType) else 1


def width(value: SSAValue) -> int:
    return type_width(value.type)
