"""The launches that a card accepts. The limits are an H100's."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TypeAlias

from ..dialects.diagnostics import PtxError

MAX_THREADS = 1024
"""In one block."""
MAX_CLUSTER_BLOCKS = 16
MAX_SHARED_BYTES = 227 << 10
MAX_STATIC_SHARED_BYTES = 48 << 10
TENSOR_MAP_BYTES = 128

Dimensions: TypeAlias = int | Sequence[int]
"""One to three sizes, as a user gives them."""


def grid_shape(sizes: Dimensions) -> tuple[int, int, int]:
    return _three("grid", sizes, (2**31 - 1, 65535, 65535))


def block_shape(sizes: Dimensions) -> tuple[int, int, int]:
    shape = _three("block", sizes, (MAX_THREADS, MAX_THREADS, 64))
    if math.prod(shape) > MAX_THREADS:
        given = " x ".join(map(str, shape))
        raise PtxError(f"a block has at most {MAX_THREADS} threads, not {given}")
    return shape


def cluster_shape(sizes: Dimensions) -> tuple[int, int, int]:
    shape = _three("cluster", sizes, (MAX_CLUSTER_BLOCKS, MAX_CLUSTER_BLOCKS, MAX_CLUSTER_BLOCKS))
    if math.prod(shape) > MAX_CLUSTER_BLOCKS:
        raise PtxError(f"a cluster has 1 to {MAX_CLUSTER_BLOCKS} blocks, not {math.prod(shape)}")
    return shape


def check_shared_bytes(shared_bytes: int) -> None:
    if not 0 <= shared_bytes <= MAX_SHARED_BYTES:
        raise PtxError(f"shared_bytes is 0 to {MAX_SHARED_BYTES}, not {shared_bytes}")


def _three(name: str, sizes: Dimensions, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    given = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(size, Real) and size % 1 == 0 for size in given):
        raise PtxError(f"{name} takes whole numbers, not {sizes!r}")
    if not 1 <= len(given) <= 3:
        raise PtxError(f"{name} has one to three sizes, not {len(given)}")
    x, y, z = [*map(int, given), 1, 1][:3]
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 1 <= size <= limit:
            raise PtxError(f"{name}.{axis} is 1 to {limit}, not {size}")
    return x, y, z
