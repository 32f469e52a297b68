"""The words of a PTX mnemonic: its opcode, and which modifiers are types and state spaces."""

from functools import cache
from typing import NamedTuple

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
"""The number of bits that each PTX type occupies."""

STATE_SPACES = frozenset(("reg", "sreg", "const", "global", "local", "param", "shared", "tex"))


class Mnemonic(NamedTuple):
    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]
    """The modifiers that are types, in order."""
    words: frozenset[str]
    """The modifiers, each without any `::` part."""
    space: str | None
    """The first state space among those words."""


@cache
def parse_mnemonic(text: str) -> Mnemonic:
    """Split a mnemonic such as `ld.shared::cta.v2.u32` into its parts."""
    opcode, *modifiers = text.split(".")
    words = [modifier.partition("::")[0] for modifier in modifiers]
    types = tuple(modifier for modifier in modifiers if modifier in TYPE_BITS)
    space = next((word for word in words if word in STATE_SPACES), None)
    return Mnemonic(opcode, tuple(modifiers), types, frozenset(words), space)
