"""
A register is its width: PTX lets a `.bN` register stand wherever one of N bits may, so values have
the builtin types i1 (a predicate), i8, i16, i32, i64 and so on, and instructions give them meaning.
"""

import re

from xdsl.dialects.builtin import IntegerType, i1, i8, i16, i32, i64, i128
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from ..mnemonics import STATE_SPACES as STATE_SPACES
from ..mnemonics import TYPE_BITS as TYPE_BITS


@irdl_attr_definition
class CarryType(ParametrizedAttribute, TypeAttribute):
    """The carry flag that `add.cc` writes and `addc` reads."""

    name = "ptx.carry"


CARRY = CarryType()

REGISTER_TYPES = {t.bitwidth: t for t in (i1, i8, i16, i32, i64, i128, IntegerType(256))}
"""PTX 9.0 stops at 128 bits."""

_WIDTHS = {id(register_type): bits for bits, register_type in REGISTER_TYPES.items()}
"""By identity: most values have these very types, and reading an attribute is slow."""


def storage_bits(ptx_type: str) -> int:
    """Return a type's size, from its spelling if `TYPE_BITS` lacks it, or 0 if it is no type."""
    if ptx_type in TYPE_BITS:
        return TYPE_BITS[ptx_type]
    spelling = re.fullmatch(r"(?:[bsuf]|[bt]f)(\d{1,3})(?:x(\d\d?))?", ptx_type, re.ASCII)
    return int(spelling[1]) * int(spelling[2] or 1) if spelling else 0


def is_float(ptx_type: str) -> bool:
    return ptx_type.startswith(("f", "bf", "tf", "e", "ue"))


def type_width(register_type: Attribute) -> int:
    """Return the number of bits in a register type. The carry flag has one."""
    return register_type.bitwidth if isinstance(register_type, IntegerType) else 1


def width(value: SSAValue) -> int:
    return _WIDTHS.get(id(value.type)) or type_width(value.type)
