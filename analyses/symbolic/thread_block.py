"""The threads of a block, and closed forms for what depends on them alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ...dialects import ptx
from ..limits import MAX_THREADS
from ..ranges import ranges_where, spell_numbers
from .closed_forms import ClosedForm, Field, fit
from .expressions import Mask, Number, Vector

Shape = tuple[int, int, int]
WARP = 32
WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class ThreadBlock:
    """Threads are numbered as the card does, with x running fastest."""

    shape: Shape
    origin: Literal["given", "reqntid", "maxntid", "assumed"] = "given"
    is_symbolic: bool = False
    """Whether its one thread stands for any thread of a block of any shape."""

    @staticmethod
    def of(function: ptx.FuncOp, shape: Shape | None = None) -> ThreadBlock:
        if shape is not None:
            return ThreadBlock(shape)
        moves = (form for form in function.forms() if form.opcode in ("mov", "cvt"))
        read = {x.name for form in moves for x in form.leaves if isinstance(x, ptx.Special)}
        count = 256
        for origin in ("reqntid", "maxntid"):
            sizes = function.signature.data.directive(origin) or ()
            x, y, z = [*(size for size in sizes if isinstance(size, int)), 1, 1, 1][:3]
            if sizes and 0 < x * y * z <= MAX_THREADS:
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
    def is_certain(self) -> bool:
        """Whether every launch has this shape, and it is not a limit or a guess."""
        return self.origin in ("given", "reqntid")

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
    def _forms(self) -> dict[tuple[bytes, bytes], ClosedForm | None]:
        return {}

    def form(self, number: Number, threads: Mask | None = None) -> ClosedForm | None:
        """A closed form that holds for these threads; None if only a table will do."""
        if isinstance(number, int):
            return ClosedForm(number)
        threads = self.everyone if threads is None or not threads.any() else threads
        if (key := (number.tobytes(), threads.tobytes())) not in self._forms:
            forms = (
                fit({name: index[some] for name, index in self.tid.items()}, number[some])
                for some in (threads, self.everyone)
            )
            form = next(filter(None, forms), None)
            self._forms[key] = form and replace(form, fields=tuple(map(self._by_lane, form.fields)))
        return self._forms[key]

    def _by_lane(self, field: Field) -> Field:
        if field.index != "tid.x" or self.shape[0] % WARP:
            return field
        end = field.divisor * field.size if field.size else self.shape[0]
        if WARP % end:
            return field
        return replace(field, index="lane", size=None if end == WARP else field.size)

    def first_warp(self, threads: Mask) -> Mask:
        """Those of the threads that share a warp with the first."""
        return threads & (self.numbers // WARP == threads.argmax() // WARP)

    def describe(self, threads: Mask) -> str:
        """`all`, `warps 0-3`, `threads 0, 32`, `lanes 0-15 of all warps`."""
        if threads.all() or not threads.any():
            return "all" if threads.any() else "none"
        if self.count % WARP == 0 and np.count_nonzero(threads) > 1:
            grid = threads.reshape(-1, WARP)
            warps, lanes = grid.sum(axis=1) > 0, grid.sum(axis=0) > 0
            if (grid == np.outer(warps, lanes)).all():
                which = "all warps" if warps.all() else _listed("warp", warps)
                return which if lanes.all() else f"{_listed('lane', lanes)} of {which}"
        return _listed("thread", threads)


ANY_BLOCK = ThreadBlock((1, 1, 1), "assumed", is_symbolic=True)


def _listed(noun: str, members: Mask) -> str:
    spans = ranges_where(members)
    count = int(members.sum())
    if len(spans) > 8:
        return f"{count} {noun}s"
    return f"{noun}{'s' * (count > 1)} {spell_numbers(spans)}"
