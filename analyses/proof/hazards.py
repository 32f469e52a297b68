"""Finds blocks that talk through a buffer. A trace shows only one of the orders they may run in."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ..trace.graph import Array, Kind, Trace, depends_on_data
from .outputs import Writes


class Obstacle(NamedTuple):
    """Why a trace does not hold for all data."""

    op: Operation | int | None
    """An op, or the number of its line."""
    cause: str


class _Loads(NamedTuple):
    offsets: Array
    threads: Array
    size: int


class Hazards:
    """Give it each batch's trace in turn."""

    def __init__(self) -> None:
        self._loads: dict[str, list[_Loads]] = defaultdict(list)
        self._gathers: dict[str, Operation | None] = {}
        self._stores: list[list[Operation]] = []

    def collect(self, trace: Trace) -> None:
        for node in trace.nodes:
            if node.kind is Kind.LOAD and node.count:
                assert node.values is not None and node.threads is not None
                self._loads[node.name].append(_Loads(node.values, node.threads, node.size))
                if node.args[0].max() >= 0 and depends_on_data(node.args[0]).any():
                    self._gathers.setdefault(node.name, node.op)
        self._stores.append([store.op for store in trace.stores])

    def find(self, buffer: str, writes: Writes, size: int) -> Obstacle | None:
        """Return a conflict among the loads and these stores, which fill cells of `size` bytes."""
        if buffer in self._gathers:
            cause = f"it gathers from '{buffer}', which the kernel also writes"
            return Obstacle(self._gathers[buffer], cause)
        cells, threads = [writes.offsets // size], [writes.threads]
        for load in self._loads[buffer]:
            steps = np.arange(0, load.size, size)
            cells.append(((load.offsets[:, None] + steps) // size).ravel())
            threads.append(load.threads.repeat(len(steps)))
        cell, block = np.concatenate(cells), np.concatenate(threads) >> 10
        # Accesses with one signature commute: loads, one kind of atomic, or stores of one value.
        signatures = np.full(len(cell), -1)
        stored = (writes.numbers ^ (writes.masks - 1) << 8) % 2**62
        signatures[: len(stored)] = np.where(writes.combiners, -2 - writes.combiners, stored)
        order = np.argsort(cell, kind="stable")
        starts = np.flatnonzero(np.diff(cell[order], prepend=cell.min() - 1))
        shared = _varies(block[order], starts) & _varies(signatures[order], starts)
        if not shared.any():
            return None
        first = order[starts[shared.argmax()]]
        verb = "reads" if (cell[len(stored) :] == cell[first]).any() else "also writes"
        op = self._stores[int(writes.batches[first])][int(writes.stores[first])]
        return Obstacle(op, f"it writes bytes of '{buffer}' that another block {verb}")


def _varies(values: Array, starts: Array) -> Array:
    return np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)
