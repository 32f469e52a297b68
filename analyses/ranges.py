"""Ranges of bytes or of other numbers."""

from collections.abc import Iterable, Sequence

import numpy as np

from .symbolic.expressions import Mask, Vector

Range = tuple[int, int]
"""From a first number up to, but without, an end."""


def line_span(lines: Iterable[int]) -> tuple[int, int]:
    """Return the first and the last of these lines. 0 stands for one that is not known."""
    known = [line for line in lines if line] or [0]
    return min(known), max(known)


def next_power_of_two(size: int) -> int:
    """Round up to a power of two."""
    return 1 << (size - 1).bit_length()


def align(offset: int, alignment: int) -> int:
    """Round up to a multiple of the alignment."""
    return -(-offset // alignment) * alignment


def merged(starts: Vector, ends: Vector) -> tuple[Range, ...]:
    """Sort ranges, and merge those that overlap or touch."""
    if not starts.size:
        return ()
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, lasts = starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))


def union(ranges: Iterable[Range]) -> tuple[Range, ...]:
    spans = np.array(list(ranges), np.int64).reshape(-1, 2)
    return merged(spans[:, 0], spans[:, 1])


def ranges_where(flags: Mask) -> tuple[Range, ...]:
    indices = np.flatnonzero(flags)
    return merged(indices, indices + 1)


def spell_numbers(ranges: Iterable[Range]) -> str:
    """Spell numbers as `1-12, 14`, with both ends of each range."""
    return ", ".join(str(a) if end == a + 1 else f"{a}-{end - 1}" for a, end in ranges)


def spell_bytes(ranges: Sequence[Range], most: int = 2) -> str:
    """Spell ranges as `320..1344`, without the end. More than `most` are given as one."""
    if len(ranges) <= most:
        return ", ".join(f"{start}..{end}" for start, end in ranges)
    starts, ends = zip(*ranges, strict=True)
    return f"{min(starts)}..{max(ends)} in {len(ranges)} pieces"
