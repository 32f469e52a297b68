"""The threads that the emulator runs convergent, and how they are numbered.

A batch is some whole clusters of a launch. Its threads are numbered from zero, block after block,
with each block padded to whole warps. A register is an array with one element for each thread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...analyses.symbolic.thread_block import WARP, Shape
from .floats import Array

LANES = np.arange(WARP, dtype=np.uint32)


class Fault(Exception):
    """The kernel did something that has no defined result. The scheduler adds the line."""

    def __init__(self, message: str, thread: int | None = None, kind: str = "illegal_operation"):
        super().__init__(message)
        self.message = message
        self.thread = thread
        self.kind = kind
        """The kind of finding that it is; empty if it only marks a limit of the emulator."""


class Unsupported(Fault):
    """The emulator does not know what an instruction does."""


def coordinates(linear: Array, sizes: Shape) -> tuple[Array, Array, Array]:
    return linear % sizes[0], linear // sizes[0] % sizes[1], linear // (sizes[0] * sizes[1])


def lane_mask(flags: Array) -> Array:
    """One 32-bit mask for each 32 flags."""
    return np.packbits(flags.reshape(-1), bitorder="little").view(np.uint32)


def lane_flags(masks: Array) -> Array:
    """Return a row of 32 flags for each mask."""
    return masks[:, None] >> LANES & 1 != 0


@dataclass(frozen=True)
class Batch:
    grid: Shape
    block: Shape
    cluster: Shape
    clusters: Sequence[int]
    """The number of each cluster in the grid of clusters, with x fastest."""

    @cached_property
    def cluster_size(self) -> int:
        """In blocks."""
        return math.prod(self.cluster)

    @cached_property
    def cluster_grid(self) -> Shape:
        x, y, z = (size // step for size, step in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @cached_property
    def blocks(self) -> int:
        return len(self.clusters) * self.cluster_size

    @cached_property
    def warps_per_block(self) -> int:
        return math.ceil(math.prod(self.block) / WARP)

    @cached_property
    def stride(self) -> int:
        """From a thread's number to that of the same thread in the next block."""
        return WARP * self.warps_per_block

    @cached_property
    def size(self) -> int:
        return self.blocks * self.stride

    @cached_property
    def block_coordinates(self) -> Array:
        """`%ctaid` as `[3, blocks]`."""
        cluster, rank = np.divmod(np.arange(self.blocks), self.cluster_size)
        outer = np.array(coordinates(np.array(self.clusters)[cluster], self.cluster_grid))
        return outer * np.array(self.cluster)[:, None] + coordinates(rank, self.cluster)

    def describe(self, thread: int) -> str:
        block, tid = divmod(thread, self.stride)
        inner = ", ".join(map(str, coordinates(np.array(tid), self.block)))
        return (
            f"thread ({inner}) of block ({', '.join(map(str, self.block_coordinates[:, block]))})"
        )


class Threads:
    """Some threads of a batch, in increasing order. Each property has one element per thread."""

    def __init__(self, batch: Batch, ids: Array):
        self.batch = batch
        self.ids = ids
        self.count = len(ids)

    def __getitem__(self, which: Array | slice) -> "Threads":
        return Threads(self.batch, self.ids[which])

    def require(self, holds: Array, message: str) -> None:
        if not holds.all():
            raise Fault(message, int(self.ids[holds.reshape(self.count, -1).all(axis=1).argmin()]))

    @cached_property
    def block(self) -> Array:
        """The block's number in the batch."""
        return self.ids // self.batch.stride

    @cached_property
    def grid_block(self) -> Array:
        """The block's number in the grid, with x fastest."""
        x, y, z = self.batch.block_coordinates[:, self.block]
        return x + self.batch.grid[0] * (y + self.batch.grid[1] * z)

    @cached_property
    def cluster(self) -> Array:
        return self.block // self.batch.cluster_size

    @cached_property
    def rank(self) -> Array:
        """The block's number in its cluster."""
        return self.block % self.batch.cluster_size

    @cached_property
    def tid(self) -> Array:
        """The thread's number in its block, with x fastest."""
        return self.ids - self.block * self.batch.stride

    @cached_property
    def warp(self) -> Array:
        return self.ids >> 5

    @cached_property
    def lane(self) -> Array:
        return (self.ids & 31).astype(np.uint32)

    @cached_property
    def warps(self) -> Array:
        """The warps that have a thread here, once each."""
        return self.warp[np.flatnonzero(np.diff(self.warp, prepend=-1))]

    @cached_property
    def whole_warps(self) -> bool:
        return self.count == 32 * len(self.warps)

    @cached_property
    def row(self) -> Array:
        """The index of the thread's warp in `warps`."""
        return np.searchsorted(self.warps, self.warp)

    @cached_property
    def active(self) -> Array:
        """The mask of the lanes of the thread's warp that are here."""
        return self.ballot(np.ones(self.count, np.bool_))

    def by_warp(self, values: Array) -> Array:
        """`values` as `[warps, 32]`, with zeros for absent lanes."""
        if self.whole_warps:
            return values.reshape(-1, 32)
        table = np.zeros((len(self.warps), 32), values.dtype)
        table[self.row, self.lane] = values
        return table

    def ballot(self, flags: Array) -> Array:
        return lane_mask(self.by_warp(flags))[self.row]
