"""
The tree of an instruction's operands.

An op stores the tree with `In` and `Out` where registers stand. `InstructionOp.args` gives it with
the SSA values in their places. An integer immediate is a plain `int`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import Attribute, SSAValue


@dataclass(frozen=True, slots=True)
class In:
    """The op's operand with this index."""

    index: int


@dataclass(frozen=True, slots=True)
class Out:
    """The op's result with this index."""

    index: int


@dataclass(frozen=True, slots=True)
class Tied:
    """One register that is read and then written, such as an accumulator of wgmma."""

    old: Operand
    new: Operand


@dataclass(frozen=True, slots=True)
class Float:
    """A floating-point immediate: `0f…` has 32 bits; `0d…` and decimal literals have 64."""

    bits: int
    width: int

    @staticmethod
    def of(value: float) -> Float:
        return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)

    @property
    def value(self) -> float:
        raw = self.bits.to_bytes(self.width // 8, "little")
        return struct.unpack("<f" if self.width == 32 else "<d", raw)[0]

    def bits_as(self, width: int) -> int:
        """Return the bits that an instruction of this width sees."""
        if width == self.width:
            return self.bits
        try:
            return int.from_bytes(struct.pack("<f" if width == 32 else "<d", self.value), "little")
        except OverflowError:
            return 0xFF800000 if self.value < 0 else 0x7F800000


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, parameter, function or label."""

    name: str


@dataclass(frozen=True, slots=True)
class Special:
    """A special register, without its `%`: `tid.x`, `laneid`."""

    name: str


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`, a result that is thrown away."""


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`"""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Group:
    """`(a, b)`, the arguments or results of a call."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """`a|b`, two destinations."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Address:
    """`[base+offset]`; textures, surfaces and tensor maps have `extra` operands after it."""

    base: Operand
    offset: int = 0
    extra: tuple[Operand, ...] = ()
    plus_zero: bool = False
    """Written as `[base+0]`, for which ptxas makes other code in a debug build."""


@dataclass(frozen=True, slots=True)
class Offset:
    """`base+offset` outside brackets, as in `mov.u64 %rd, table+8`."""

    base: Operand
    offset: int


@dataclass(frozen=True, slots=True)
class Element:
    """`array[index]`, counted in elements."""

    base: Operand
    index: Operand


@dataclass(frozen=True, slots=True)
class Not:
    """`!p`"""

    operand: Operand


@dataclass(frozen=True, slots=True)
class Negated:
    """`-a`, in the video instructions."""

    operand: Operand


@dataclass(frozen=True, slots=True)
class Selected:
    """`a.b0`, `a.h10` in the video instructions; `[a].unified`."""

    operand: Operand
    selector: str


Leaf: TypeAlias = SSAValue | Attribute | In | Out | int | Float | Symbol | Special | Sink
"""A type stands for a result that is yet to be made; only `Builder` takes those."""

Operand: TypeAlias = (
    Leaf | Tied | Vector | Group | Pair | Address | Offset | Element | Not | Negated | Selected
)


_TREES = frozenset((Tied, Vector, Group, Pair, Address, Offset, Element, Not, Negated, Selected))


def substitute(operand: Operand, replace: Callable[[Leaf], Operand]) -> Operand:
    """Return the same tree with each leaf replaced, from left to right."""
    if type(operand) not in _TREES:
        return replace(operand)  # pyright: ignore[reportArgumentType]
    match operand:
        case Vector(items) | Group(items) | Pair(items):
            return type(operand)(tuple([substitute(item, replace) for item in items]))
        case Address(base, offset, extra, plus_zero):
            base = substitute(base, replace)
            return Address(base, offset, tuple([substitute(x, replace) for x in extra]), plus_zero)
        case Tied(first, second) | Element(first, second):
            return type(operand)(substitute(first, replace), substitute(second, replace))
        case Offset(base, offset):
            return Offset(substitute(base, replace), offset)
        case Not(inner) | Negated(inner):
            return type(operand)(substitute(inner, replace))
        case Selected(inner, selector):
            return Selected(substitute(inner, replace), selector)
        case _:
            return replace(operand)


def leaves(*operands: Operand) -> Iterator[Leaf]:
    found: list[Leaf] = []
    for operand in operands:
        substitute(operand, lambda leaf: found.append(leaf) or leaf)
    return iter(found)


def items(operand: Operand) -> tuple[Operand, ...]:
    """Return the members of a vector, group or pair; anything else is its own only member."""
    return operand.items if isinstance(operand, (Vector, Group, Pair)) else (operand,)


def spell(operand: Operand, name: Callable[[Leaf | Tied], str | None]) -> str:
    """Spell an operand in PTX. `name` spells registers, and may overrule other leaves."""

    def join(members: tuple[Operand, ...], separator: str = ", ") -> str:
        return separator.join([spell(member, name) for member in members])

    match operand:
        case Vector(members):
            return f"{{{join(members)}}}"
        case Group(members):
            return f"({join(members)})"
        case Pair(members):
            return join(members, "|")
        case Address(base, offset, extra, plus_zero):
            return f"[{join((Offset(base, offset) if offset or plus_zero else base, *extra))}]"
        case Offset(base, offset):
            return f"{spell(base, name)}+{offset}"
        case Element(base, index):
            return f"{spell(base, name)}[{spell(index, name)}]"
        case Not(inner):
            return f"!{spell(inner, name)}"
        case Negated(inner):
            return f"-{spell(inner, name)}"
        case Selected(inner, selector):
            return f"{spell(inner, name)}.{selector}"
        case _:
            return name(operand) or spell_constant(operand)


def spell_constant(leaf: Leaf | Tied) -> str:
    match leaf:
        case int():
            return f"0x{leaf:X}" if leaf >= 1 << 31 else str(leaf)
        case Float(bits, 32):
            return f"0f{bits:08X}"
        case Float(bits, _):
            return f"0d{bits:016X}"
        case Symbol(text):
            return text
        case Special(text):
            return f"%{text}"
        case Sink():
            return "_"
        case _:
            raise TypeError(f"{leaf!r} is not a constant")
