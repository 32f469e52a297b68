"""Groups of threads that share B, and instructions that compute per-thread constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from ...analyses.symbolic.thread_block import WARP
from ...dialects import ptx
from ..cleanup.building import select

PerThread = NDArray[np.int64]
"""One number for each thread of a group, as `[warp, lane]`."""


@dataclass(frozen=True)
class ThreadGroups:
    """`count` groups of whole warpgroups, from thread `first` on. Each stages B for itself."""

    first: int
    size: int
    count: int

    @property
    def warps(self) -> int:
        return self.size // WARP

    @property
    def members(self) -> PerThread:
        """The threads' numbers in the block, as `[group, thread]`."""
        return self.first + np.arange(self.size * self.count).reshape(self.count, self.size)

    def split(self, per_thread: PerThread) -> PerThread:
        """Reshape one number for each thread of the block to `[group, warp, lane]`."""
        ours = per_thread[self.first : self.first + self.size * self.count]
        return ours.reshape(self.count, self.warps, WARP)


def _bit_weights(numbers: PerThread) -> list[int] | None:
    """Return what each bit of the index adds, if the numbers are linear in those bits."""
    bits = range((len(numbers) - 1).bit_length())
    weights = [int(numbers[1 << bit] - numbers[0]) for bit in bits]
    index = np.arange(len(numbers))
    sums = sum(((index >> bit & 1) * weights[bit] for bit in bits), numbers[0])
    return weights if np.all(sums == numbers) else None


def is_computable(numbers: PerThread) -> bool:
    """Return whether `ThreadValues.offset` can compute these numbers."""
    lanes = numbers - numbers[:, :1]
    small = np.abs(numbers - numbers[0, 0]).max() < 1 << 30
    return bool(small and np.all(lanes == lanes[0])) and _bit_weights(lanes[0]) is not None


class ThreadValues:
    """Builds values from the thread's index on first use, so all uses must be in one block."""

    def __init__(self, build: ptx.Builder, block: Sequence[int], groups: ThreadGroups):
        self.build = build
        self.block = block
        self.groups = groups
        self._offsets: dict[bytes, SSAValue] = {}
        self._tests: dict[tuple[str, SSAValue, int], SSAValue] = {}

    @cached_property
    def _from_first(self) -> SSAValue:
        value = self.build.value
        index, stride = value("mov.u32", 32, ptx.Special("tid.x")), self.block[0]
        for axis, size in zip("yz", self.block[1:], strict=True):
            if size > 1:
                along = value("mov.u32", 32, ptx.Special(f"tid.{axis}"))
                index = value("mad.lo.u32", 32, along, stride, index)
            stride *= size
        return value("sub.u32", 32, index, self.groups.first) if self.groups.first else index

    @cached_property
    def group(self) -> SSAValue:
        group = self.build.value("div.u32", 32, self._from_first, self.groups.size)
        # The shuffle tells ptxas that descriptors made from this are uniform.
        return self.build.value("shfl.sync.idx.b32", 32, group, 0, 31, -1)

    @cached_property
    def thread(self) -> SSAValue:
        """The thread's index within its group."""
        if self.groups.count == 1:
            return self._from_first
        return self.build.value("rem.u32", 32, self._from_first, self.groups.size)

    @cached_property
    def warp(self) -> SSAValue:
        return self.build.value("shr.u32", 32, self.thread, 5)

    def _test(self, relation: str, value: SSAValue, bound: int) -> SSAValue:
        key = (relation, value, bound)
        if key not in self._tests:
            self._tests[key] = self.build.value(f"setp.{relation}.u32", 1, value, bound)
        return self._tests[key]

    def among_first(self, threads: int) -> SSAValue | None:
        """Return a guard for the group's first threads, or None if that is all of them."""
        return self._test("lt", self.thread, threads) if threads < self.groups.size else None

    def by_warp(self, values: Sequence[SSAValue]) -> SSAValue:
        chosen = values[0]
        for warp in range(1, len(values)):
            if values[warp] is not values[warp - 1]:
                reached = self._test("ge", self.thread, WARP * warp)
                chosen = select(self.build, reached, values[warp], chosen)
        return chosen

    def offset(self, numbers: PerThread) -> SSAValue:
        """Return a value that holds each thread's number minus the first thread's."""
        numbers = numbers - numbers[0, 0]
        key = numbers.tobytes()
        if key not in self._offsets:
            weights = _bit_weights(numbers.ravel())
            if weights is not None:
                total = self.build.value("mov.u32", 32, 0)
            else:
                weights = _bit_weights(numbers[0])
                starts = {n: self.build.value("mov.u32", 32, n) for n in numbers[:, 0].tolist()}
                total = self.by_warp([starts[n] for n in numbers[:, 0].tolist()])
            assert weights is not None
            self._offsets[key] = self._add_bits(total, weights)
        return self._offsets[key]

    def _add_bits(self, total: SSAValue, weights: list[int]) -> SSAValue:
        start = 0
        while start < len(weights):
            end = start + 1
            while end < len(weights) and weights[end] == 2 * weights[end - 1]:
                end += 1
            if weights[start]:
                field = self.build.value("bfe.u32", 32, self.thread, start, end - start)
                total = self.build.value("mad.lo.s32", 32, field, weights[start], total)
            start = end
        return total
