"""Reads the buffer that a tapped kernel has filled. `passes/splice/tap.py` gives its layout."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..analyses.ranges import align
from ..analyses.symbolic.thread_block import WARP
from ..dialects.diagnostics import PtxError
from ..dialects.fragments import multiply_of
from .emulator.floats import Array
from .emulator.matrices import fragment_of

Tap = Mapping[str, Any]
_HEADER_WORDS = 4


def tap_buffer(tap: Tap, grid: Sequence[int], block: Sequence[int]) -> Array:
    """Zeros, as the kernel needs them."""
    threads = math.prod(grid) * align(math.prod(block), WARP)
    return np.zeros(threads * int(tap["record_bytes"]), np.uint8)


def read_tap(tap: Tap, dump: Array | bytes) -> dict[str, Array]:
    """
    `passes[thread]` counts how often each thread of the grid came through. Each register has its
    bits as `[trip, thread]`, and each matrix its values as `[trip, warp, row, column]`, with NaN
    where a warp did not come.
    """
    data = np.frombuffer(dump if isinstance(dump, bytes) else dump.tobytes(), np.uint8)
    warp_bytes = WARP * tap["record_bytes"]
    if not data.size or data.size % warp_bytes:
        raise PtxError(f"the dump has {data.size} bytes, but each warp writes {warp_bytes}")
    records = data.view(np.uint32).reshape(-1, tap["record_bytes"] // 4)
    per_trip = (records.shape[1] - _HEADER_WORDS) // tap["trips"]
    words = records[:, _HEADER_WORDS:].reshape(len(records), tap["trips"], per_trip).swapaxes(0, 1)
    found: dict[str, Array] = {"passes": records[:, 0]}
    for register in tap["registers"]:
        first, size = register["word"], 8 if register["bits"] == 64 else 4
        found[register["name"]] = words[..., first : first + size // 4].view(f"u{size}")[..., 0]
    written = np.arange(len(words))[:, None] < found["passes"]
    return found | {matrix["name"]: _matrix(matrix, found, written) for matrix in tap["matrices"]}


def _matrix(matrix: Tap, registers: Mapping[str, Array], written: Array) -> Array:
    multiply = multiply_of(matrix["instruction"])
    assert multiply is not None
    fragment, places = fragment_of(multiply, matrix["role"]), matrix["fragments"]
    gathered = (fragment.gather([registers[r].ravel() for r in at["registers"]]) for at in places)
    tiles = [fragment.values(bits) for bits in gathered]
    count, height, width = tiles[0].shape
    rows, columns = (sorted({at[axis] for at in places}) for axis in ("row", "column"))
    values = np.full((count, len(rows) * height, len(columns) * width), np.nan)
    for at, tile in zip(places, tiles, strict=True):
        row, column = rows.index(at["row"]) * height, columns.index(at["column"]) * width
        values[:, row : row + height, column : column + width] = tile
    values[~written.reshape(count, -1).all(axis=1)] = np.nan
    return values.reshape(len(written), -1, *values.shape[1:])
