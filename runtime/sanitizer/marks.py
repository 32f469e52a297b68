"""Marks on the bytes that depend on something undefined, or on a NaN or infinity.

A mark is zero for a clean byte. Otherwise it holds, from the top: whether the cause is an undefined
value; its origin, counted down; `LOGISTIC`; the thread at that origin; and the bits of the byte
that depend on it. So the greater of two marks is the undefined one, or else the earlier.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ...dialects.ptx.operands import In, Out
from ..emulator.floats import Array
from ..emulator.instructions.decoder import reader
from ..emulator.machine import Execution
from ..emulator.observer import Access, Product
from ..emulator.threads import Batch, Threads

BITS = 0xFF
UNDEFINED = 1 << 62
UNWRITTEN_REGISTER = UNDEFINED | BITS
"""The mark of a register until an instruction other than a move reads it."""
LOGISTIC = 1 << 23
"""Set once an infinity has been added to one, as in the denominator of a sigmoid."""
_ORIGIN_SHIFT = 24
_LAST_ORIGIN = (1 << 38) - 1


class Origin(NamedTuple):
    kind: str
    op: Operation
    batch: Batch
    cause: str
    """What the thread does there, as the rest of a sentence."""


class Origins:
    def __init__(self) -> None:
        self._all: list[Origin] = []

    def new(self, kind: str, op: Operation, threads: Threads, cause: str) -> Array:
        """Return a mark for each thread."""
        number = _LAST_ORIGIN - len(self._all) << _ORIGIN_SHIFT
        self._all.append(Origin(kind, op, threads.batch, cause))
        return threads.ids << 8 | (number | BITS | UNDEFINED * (kind != "not_finite"))

    @staticmethod
    def numbers(marks: Array) -> Array:
        """Return a number for the origin of each mark; the greater is reported first."""
        return marks >> _ORIGIN_SHIFT

    def of(self, mark: int) -> tuple[Origin, str]:
        """Return a mark's origin, and the thread there."""
        origin = self._all[_LAST_ORIGIN - (mark >> _ORIGIN_SHIFT & _LAST_ORIGIN)]
        return origin, origin.batch.describe(mark >> 8 & 0x7FFF)


def whole(marks: Array, axis: int = -1) -> Array:
    """Return the marks of values that depend on every bit along an axis."""
    merged = marks.max(axis=axis)
    return merged | BITS * (merged != 0)


def either(a: Array, b: Array) -> Array:
    return np.maximum(a, b) | (a | b) & BITS


def bytes_in(ptx_type: str) -> int:
    return max(ptx.TYPE_BITS[ptx_type] // 8, 1)


@dataclass
class Flow:
    """One instruction in the threads whose guard holds. Marks are `[thread, byte]`, or None."""

    x: Execution
    origins: Origins
    operands: list[Array | None]
    accesses: list[Access]
    product: Product | None
    results: dict[int, Array] = field(default_factory=dict[int, Array])

    @property
    def form(self) -> ptx.Form:
        return self.x.op.form

    @property
    def is_marked(self) -> bool:
        return any(marks is not None for marks in self.operands)

    def values(self, operand: ptx.Operand, ptx_type: str) -> Array:
        return reader(operand, ptx_type)(self.x)

    def _marked(self, *operands: ptx.Operand) -> list[Array]:
        found = (self.operands[x.index] for x in ptx.leaves(*operands) if isinstance(x, In))
        return [marks for marks in found if marks is not None]

    def read(self, operand: ptx.Operand, size: int) -> Array:
        """Return the marks of the low `size` bytes of each of the operand's registers."""
        items = ptx.items(operand)
        marks = np.zeros((self.x.threads.count, len(items), size), np.int64)
        for number, item in enumerate(items):
            for found in self._marked(item):
                marks[:, number, : found.shape[1]] = found[:, :size]
        return marks.reshape(len(marks), -1)

    def any_of(self, *operands: ptx.Operand) -> Array | None:
        """Return for each thread the mark of a value that depends on all of the operands."""
        found = self._marked(*operands)
        return whole(np.hstack(found)) if found else None

    def write(self, operand: ptx.Operand, marks: Array, signed: bool = False) -> None:
        """Share bytes out among the operand's registers, and extend them to the registers' size."""
        items = ptx.items(operand)
        for item, part in zip(items, np.split(marks, len(items), axis=1), strict=True):
            if isinstance(item := item.new if isinstance(item, ptx.Tied) else item, Out):
                extra = self.x.results[item.index].itemsize - part.shape[1]
                top = whole(part[:, -1:])[:, None] * signed
                self.results[item.index] = np.hstack([part, *[top] * extra]) if extra else part

    def taint(self, marks: Array | None) -> None:
        """Make all results depend on one mark for each thread."""
        if marks is not None and marks.any():
            for index, values in enumerate(self.x.results):
                spread = marks[:, None].repeat(values.itemsize, axis=1)
                old = self.results.get(index)
                self.results[index] = spread if old is None else either(old, spread)
