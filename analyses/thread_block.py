"""The threads of a block, and closed forms for what depends on them alone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ..dialects import ptx
from .expressions import Mask, Number, Vector

Shape = tuple[int, int, int]
WARP = 32


@dataclass(frozen=True)
class Field:
    """`stride * (index / divisor % size)`, where index is `lane` or a part of `tid`."""

    index: str
    divisor: int
    size: int | None
    """None for the highest bits, which need no remainder."""
    stride: int

    @property
    def variable(self) -> str:
        text = self.index + f"/{self.divisor}" * (self.divisor > 1)
        text += f"%{self.size}" if self.size else ""
        return text if text == self.index else f"({text})"


@dataclass(frozen=True)
class ThreadForm:
    """A constant plus fields; in a swizzle, the fields are joined by XOR."""

    constant: int
    fields: tuple[Field, ...] = ()
    swizzle: int | None = None
    """If there is one, what else is XORed in."""


@dataclass(frozen=True)
class ThreadBlock:
    """Threads are numbered as the card does, with x running fastest."""

    shape: Shape
    origin: Literal["given", "reqntid", "maxntid", "assumed"] = "given"

    @staticmethod
    def of(function: ptx.FuncOp, shape: Shape | None = None) -> ThreadBlock:
        if shape is not None:
            return ThreadBlock(shape)
        read = {
            leaf.name
            for op in function.operations()
            if isinstance(op, ptx.MovOp | ptx.CvtOp)
            for leaf in op.form.leaves
            if isinstance(leaf, ptx.Special)
        }
        count = 256
        for origin in ("reqntid", "maxntid"):
            sizes = function.signature.data.directive(origin) or ()
            x, y, z = [*(size for size in sizes if isinstance(size, int)), 1, 1, 1][:3]
            if sizes and 0 < x * y * z <= 1024:
                # `.maxntid` limits only the product.
                if origin == "reqntid" or y * z > 1 or not read & {"tid.y", "tid.z"} or x % WARP:
                    return ThreadBlock((x, y, z), origin)
                count = x
        warps = count // WARP
        if {"tid.y", "tid.z"} <= read and warps % 2 == 0:
            return ThreadBlock((WARP, warps // 2, 2), "assumed")
        if read & {"tid.y", "tid.z"}:
            return ThreadBlock((WARP, warps, 1) if "tid.y" in read else (WARP, 1, warps), "assumed")
        if "tid.x" not in read:
            count = 128 if any(isinstance(op, ptx.WgmmaOp) for op in function.operations()) else 32
        return ThreadBlock((count, 1, 1), "assumed")

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def numbers(self) -> Vector:
        return np.arange(self.count, dtype=np.int64)

    @cached_property
    def lanes(self) -> Vector:
        return self.numbers % WARP

    @cached_property
    def everyone(self) -> Mask:
        return np.ones(self.count, np.bool_)

    @cached_property
    def tid(self) -> dict[str, Vector]:
        x, y, _ = self.shape
        n = self.numbers
        return {"tid.x": n % x, "tid.y": n // x % y, "tid.z": n // (x * y)}

    def spread(self, number: Number) -> Vector:
        """One for each thread."""
        return np.broadcast_to(np.asarray(number, np.int64), (self.count,))

    @cached_property
    def _bits(self) -> list[tuple[str, int, Vector, Vector]]:
        """Each bit of `tid`: the threads that have it, and their partners that lack it."""
        found: list[tuple[str, int, Vector, Vector]] = []
        step = 1
        for (name, index), size in zip(self.tid.items(), self.shape, strict=True):
            for bit in range((size - 1).bit_length()):
                having = self.numbers[index >> bit & 1 == 1]
                found.append((name, bit, having, having - (step << bit)))
            step *= size
        return found

    def form(self, number: Number, threads: Mask | None = None) -> ThreadForm | None:
        """A closed form that holds for these threads; None if only a table will do."""
        if isinstance(number, int):
            return ThreadForm(number)
        threads = self.everyone if threads is None or not threads.any() else threads
        pairs: list[tuple[int, int]] = []
        for _, _, having, lacking in self._bits:
            both = np.flatnonzero(threads[having] & threads[lacking])
            pairs.append((int(having[both[0]]), int(lacking[both[0]])) if both.size else (0, 0))

        def remainder(values: Vector, xor: bool) -> tuple[list[int], int | None]:
            combine = np.bitwise_xor if xor else np.subtract
            strides = [int(combine(values[high], values[low])) for high, low in pairs]
            for (name, bit, _, _), stride in zip(self._bits, strides, strict=True):
                values = combine(values, (self.tid[name] >> bit & 1) * stride)
            rest = values[threads]
            return strides, int(rest[0]) if (rest == rest[0]).all() else None

        strides, rest = remainder(number, xor=False)
        if rest is not None:
            return ThreadForm(rest, self._fields(strides, threads))
        least = int(number[threads].min())
        for origin in (0, least):
            strides, rest = remainder(number - origin, xor=True)
            if rest is not None:
                varying = (1 << max(strides).bit_length()) - 1
                return ThreadForm(origin + (rest & ~varying), self._fields(strides, threads), rest & varying)
        return None

    def _fields(self, strides: list[int], threads: Mask) -> tuple[Field, ...]:
        runs: list[tuple[str, int, int, int]] = []
        for (name, bit, _, _), stride in zip(self._bits, strides, strict=True):
            last = runs[-1] if runs else ("", 0, 0, 0)
            if (last[0], last[2]) == (name, bit) and last[3] << (bit - last[1]) == stride:
                runs[-1] = (name, last[1], bit + 1, last[3])
            elif stride:
                runs.append((name, bit, bit + 1, stride))
        fields: list[Field] = []
        for name, low, high, stride in runs:
            index = self.tid[name]
            if name == "tid.x" and self.shape[0] % WARP == 0 and 1 << high <= WARP:
                name, index = "lane", self.lanes
            size = 1 << (high - low) if (index[threads] >> high).any() else None
            fields.append(Field(name, 1 << low, size, stride))
        return tuple(fields)

    def describe(self, threads: Mask) -> str:
        """`all`, `warps 0-3`, `threads 0, 32`, `lanes 0-15 of all warps`."""
        if threads.all() or not threads.any():
            return "all" if threads.any() else "none"
        if self.count % WARP == 0 and np.count_nonzero(threads) > 1:
            grid = threads.reshape(-1, WARP)
            warps, lanes = grid.any(axis=1), grid.any(axis=0)
            if (grid == np.outer(warps, lanes)).all():
                which = "all warps" if warps.all() else _listed("warp", warps)
                return which if lanes.all() else f"{_listed('lane', lanes)} of {which}"
        return _listed("thread", threads)


def _listed(noun: str, members: Mask) -> str:
    edges = np.flatnonzero(np.diff(np.concatenate(([0], members, [0])))).reshape(-1, 2).tolist()
    spans = [str(first) if end == first + 1 else f"{first}-{end - 1}" for first, end in edges]
    count = int(members.sum())
    if len(spans) > 8:
        return f"{count} {noun}s"
    return f"{noun}{'s' * (count > 1)} {', '.join(spans)}"
