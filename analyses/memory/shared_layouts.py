"""
How wgmma and tensor copies lay tiles out in shared memory (ISA 9.7.15.5.1.2).

The emulator and the analyses share this, so what is checked against a card holds for both.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[Any]

CHUNK = 16
"""The bytes that bulk copies and swizzles move together, and a row's width without a swizzle."""
SWIZZLE_PERIOD = 1024
"""The bytes after which the widest swizzle repeats."""
FIELD = 0x3FFF
"""The mask of a descriptor's start and offsets, which count in chunks."""
_WIDTHS = np.array([CHUNK, 128, 64, 32])

TENSOR_MAP_TYPES = (
    "u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "tf32", "tf32",
)  # fmt: skip
"""By the `elemtype` of `tensormap.replace`. The second f32 and tf32 flush subnormals."""


@dataclass(frozen=True)
class DescriptorFields:
    """Of an array of wgmma descriptors, in bytes."""

    start: _Numbers
    leading: _Numbers
    stride: _Numbers
    width: _Numbers
    """Of a swizzled row."""
    base_offset: _Numbers
    """In rows of 128 bytes."""

    @staticmethod
    def of(words: _Numbers) -> "DescriptorFields":
        start, leading, stride = ((words >> at & FIELD) * CHUNK for at in (0, 16, 32))
        return DescriptorFields(start, leading, stride, _WIDTHS[words >> 62 & 3], words >> 49 & 7)


def tile_offsets(
    line: _Numbers,
    byte: _Numbers,
    leading: _Numbers | int,
    stride: _Numbers | int,
    width: _Numbers | int,
    transposed: bool,
) -> _Numbers:
    """From a tile's start, before the swizzle. A line is one m or n or, if transposed, one k."""
    if transposed:
        plain = width == CHUNK
        leading, stride = np.where(plain, stride, leading), np.where(plain, leading, stride)
    return line % 8 * width + line // 8 * stride + (byte % width + byte // width * leading)


def swizzled(
    addresses: _Numbers, width: _Numbers | int, base_offset: _Numbers | int = 0
) -> _Numbers:
    """Where a swizzle over rows of `width` bytes puts these shared addresses."""
    return addresses ^ (((addresses >> 7) - base_offset) & (width // CHUNK - 1)) * CHUNK
