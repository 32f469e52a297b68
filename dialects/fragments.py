"""The shapes, types and register layouts of tensor-core MMAs (ISA 9.7.14, 9.7.15)."""

import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal

from .layout import COLUMN, ROW, Digit, Layout, digits
from .mnemonics import parse_mnemonic

Role = Literal["a", "b", "c", "d"]

FP8 = ("e4m3", "e5m2")

ELEMENT_BITS = {
    "b1": 1,
    **dict.fromkeys(("s4", "u4"), 4),
    **dict.fromkeys(("s8", "u8", "e4m3", "e5m2", "e3m2", "e2m3", "e2m1"), 8),
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("tf32", "f32", "s32"), 32),
    "f64": 64,
}


@dataclass(frozen=True)
class Multiply:
    """D (m x n) = A (m x k) * B (k x n) + C, as one instruction does it."""

    mnemonic: str
    family: str
    """`mma`, `wmma` or `wgmma`."""
    m: int
    n: int
    k: int
    a_type: str
    b_type: str
    c_type: str
    d_type: str
    a_major: str = "row"
    b_major: str = "col"
    sparse: bool = False
    """A holds two of every four k, and so has k / 2 columns."""

    @property
    def scope(self) -> str:
        return "warpgroup" if self.family == "wgmma" else "warp"

    @property
    def is_volta(self) -> bool:
        """Whether this is `m8n8k4` on f16, which makes four products at once."""
        return (self.family, self.m, self.k, self.a_type) == ("mma", 8, 4, "f16")

    def element_type(self, role: Role) -> str:
        return getattr(self, f"{role}_type")

    def element_bits(self, role: Role) -> int:
        return self._bits[role]

    @cached_property
    def _bits(self) -> dict[Role, int]:
        bits = ELEMENT_BITS | {"e2m1": 4} if "kind::mxf4" in self.mnemonic else ELEMENT_BITS
        return {role: bits[self.element_type(role)] for role in ("a", "b", "c", "d")}


@cache
def multiply_of(mnemonic: str) -> Multiply | None:
    """Return the MMA that a mnemonic names, or None if it is no MMA or has unknown types."""
    parsed = parse_mnemonic(mnemonic)
    family, modifiers = parsed.opcode, parsed.modifiers
    shape = re.search(r"\.m([1-9]\d*)n([1-9]\d*)k([1-9]\d*)\b", mnemonic)
    if shape is None or not {"mma", "mma_async"} & {family, *modifiers}:
        return None
    types = [name for name in parsed.types if name in ELEMENT_BITS]
    if family == "wmma" and len(types) == 2:
        types[1:1] = ["f16", "f16"]
    elif family == "wgmma":
        types += types[:1]
    if len(types) != 4:
        return None
    d_type, a_type, b_type, c_type = types
    a_major, b_major = [*(m for m in modifiers if m in ("row", "col")), "row", "col"][:2]
    sparse = "sp" in parsed.words
    m, n, k = map(int, shape.groups())
    return Multiply(
        mnemonic, family, m, n, k, a_type, b_type, c_type, d_type, a_major, b_major, sparse
    )


def _quads(rows: int, columns: int, run: int, rows_first: bool = True) -> Layout:
    """Return the layout that tiles a shape with 8x4 lanes, each of `run` adjacent elements."""
    down, across = Digit(rows // 8, ROW, 8), Digit(max(columns // (4 * run), 1), COLUMN, 4 * run)
    repeats = (down, across) if rows_first else (across, down)
    return Layout((Digit(4, COLUMN, run), Digit(8, ROW, 1)), (Digit(run, COLUMN, 1), *repeats))


def _volta(multiply: Multiply, role: Role) -> Layout:
    """Return a layout of `m8n8k4` on f16. Lane bits 2 and 3 choose one of its four products."""
    if role == "a":
        text = "4r1 4x 2r4 | 4c1" if multiply.a_major == "row" else "4c1 4x 2r4 | 4r1"
    elif role == "b":
        text = "4r1 4x 2c4 | 4c1" if multiply.b_major == "row" else "4c1 4x 2c4 | 4r1"
    elif multiply.element_type(role) == "f16":
        text = "4r1 4x 2r4 | 8c1"
    else:
        text = "2r1 2c2 4x 2r4 | 2c1 2r2 2c4"
    return Layout.parse(text)


@cache
def fragment(multiply: Multiply, role: Role) -> Layout:
    """
    Return the layout of one operand; B is k x n. The ISA leaves wmma's layouts open. These were
    recorded on sm_90 and other cards differ, so no rewrite may rely on them to move data between
    lanes.
    """
    m, n, k = multiply.m, multiply.n, multiply.k
    if multiply.is_volta:
        return _volta(multiply, role)
    if (multiply.family, m, n) == ("wmma", 8, 32):
        # The card multiplies the transposes, in the other order.
        swapped = replace(multiply, m=n, n=m, a_type=multiply.b_type, b_type=multiply.a_type)
        return fragment(swapped, "b" if role == "a" else "a" if role == "b" else role).transposed()
    run = max(32 // multiply.element_bits(role), 1)
    warp_rows = min(m, 16)
    if role == "a":
        layout = _quads(warp_rows, k // 2 if multiply.sparse else k, run)
    elif role == "b":
        layout = _quads(n, k, run, rows_first=False).transposed()
    else:
        layout = _quads(warp_rows, n, 2)
    if multiply.family == "wgmma" and role != "b":
        return Layout(layout.lanes + digits("4r16"), layout.elements)
    if m == 32 and role != "b":
        layout = layout.repeated(ROW, 2)
    if multiply.family == "wmma" and role in "ab" and multiply.element_type(role) == "f16":
        # These always take eight registers.
        return Layout(layout.lanes, (*layout.elements, Digit(max(16 // layout.count, 1), ROW, 0)))
    return layout


def access_fragment(mnemonic: str) -> tuple[str, Layout] | None:
    """Return the element type and layout of what one matrix load or store moves, if it is known."""
    opcode, modifiers, types, words, _ = parse_mnemonic(mnemonic)
    if opcode in ("ldmatrix", "stmatrix") and {"m8n8", "b16"} <= words:
        layout, count = _quads(8, 8, 2), 4 if "x4" in words else 2 if "x2" in words else 1
        return "b16", (layout.transposed() if "trans" in words else layout).repeated(ROW, count)
    shape = next((word for word in modifiers if re.fullmatch(r"m\d+n\d+k\d+", word)), None)
    roles: list[Role] = [role for role in ("a", "b", "c", "d") if role in words]
    if opcode != "wmma" or not (shape and roles and types):
        return None
    multiply = multiply_of(".".join(("wmma.mma", shape, *types[-1:] * 4)))
    return multiply and (types[-1], fragment(multiply, roles[0]))
