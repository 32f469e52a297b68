"""The operands and results of a running kernel's GEMMs, as plain matrices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from ..analyses.gemm.gemms import Step, find_gemms
from ..analyses.gemm.phases import find_phases
from ..dialects import ptx
from .emulator.floats import Array
from .emulator.observer import Observer, Product
from .emulator.threads import Batch


class TripCounter:
    """Says who made each matrix of a product, and for which time."""

    def __init__(self) -> None:
        self.batch: Batch | None = None
        self.counts: dict[Operation, Array] = {}

    def __call__(self, product: Product) -> Array:
        """Rows of block, first warp, and trip from zero."""
        threads = product.threads
        if threads.batch is not self.batch:
            self.batch, self.counts = threads.batch, {}
        leaders = threads[:: threads.count // len(product.d)]
        counts = self.counts.setdefault(product.op, np.zeros(threads.batch.size // 32, np.int64))
        trips = counts[leaders.warp]
        counts[leaders.warp] += 1
        return np.stack([leaders.grid_block, leaders.tid // 32, trips], axis=1)


@dataclass(frozen=True)
class Matrices:
    """`d = a @ b + c` for each time that a warp or warpgroup ran a GEMM, along the first axis.

    Rows, columns and k-steps are in the order in which the kernel first uses them. Tiles that the
    kernel skips are zero.
    """

    where: Array
    """Rows of block (x fastest), first warp, and loop trip."""
    a: Array
    b: Array
    c: Array
    d: Array


def steps_in_phases(kernel: ptx.FuncOp, numbers: Sequence[int]) -> dict[int, list[list[Step]]]:
    """For each of these phases, its part of each GEMM."""
    phases = find_phases(kernel)
    for number in numbers:
        if not 1 <= number <= len(phases):
            raise ptx.error_at(kernel, f"there is no phase {number}: the kernel has {len(phases)}")
    gemms = find_gemms(kernel)
    found: dict[int, list[list[Step]]] = {}
    for number in numbers:
        members = set(phases[number - 1].multiplies)
        parts = ([step for step in gemm.steps if step.op in members] for gemm in gemms)
        found[number] = [part for part in parts if part]
    return found


class Tap(Observer):
    """Records some multiplies. `matrices` then assembles any steps of a GEMM among them."""

    def __init__(self, steps: Sequence[Step]):
        self.trips = TripCounter()
        self.records: dict[Operation, list[list[Array]]] = {step.op: [] for step in steps}

    def watches(self, op: ptx.InstructionOp) -> bool:
        return op in self.records

    def multiplied(self, product: Product) -> None:
        narrow = np.float64 if "f64" in product.op.types else np.float32
        narrow = np.int32 if product.d.dtype.kind == "i" else narrow
        matrices = [m.astype(narrow) for m in (product.a, product.b, product.c, product.d)]
        self.records[product.op].append([self.trips(product), *matrices])

    def matrices(self, steps: Sequence[Step]) -> Matrices | None:
        """None if no thread ran them."""
        tiles = {
            step: [np.concatenate(column) for column in zip(*self.records[step.op], strict=True)]
            for step in steps
            if self.records[step.op]
        }
        if not tiles:
            return None
        keys = {step: _distinct(tile[0]) for step, tile in tiles.items()}
        where, slots = np.unique(np.concatenate(list(keys.values())), axis=0, return_inverse=True)
        ends = np.cumsum([len(key) for key in keys.values()])
        rows, m = _spans({step.row: tile[1].shape[1] for step, tile in tiles.items()})
        depths, k = _spans({step.k: tile[1].shape[2] for step, tile in tiles.items()})
        columns, n = _spans({step.column: tile[2].shape[2] for step, tile in tiles.items()})
        dtype = next(iter(tiles.values()))[1].dtype
        a, b, c, d = (np.zeros((len(where), *s), dtype) for s in ((m, k), (k, n), (m, n), (m, n)))

        started: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(where), np.bool_))
        for (step, tile), slot in zip(
            tiles.items(), np.split(slots.ravel(), ends[:-1]), strict=True
        ):
            row, column, depth = rows[step.row], columns[step.column], depths[step.k]
            a[slot, row, depth], b[slot, depth, column] = tile[1], tile[2]
            first = ~started[step.row, step.column][slot]
            c[slot[first], row, column], d[slot, row, column] = tile[3][first], tile[4]
            started[step.row, step.column][slot] = True
        return Matrices(where[:, :3], a, b, c, d)


def _distinct(where: Array) -> Array:
    """Adds a column that tells apart the four products that Volta's shape makes in one warp."""
    copies = len(where) // len(np.unique(where, axis=0))
    return np.column_stack([where, np.arange(len(where)) % copies])


def _spans(sizes: dict[int, int]) -> tuple[dict[int, slice], int]:
    """Lays tiles end to end in the order of their numbers. Also returns the total size."""
    spans: dict[int, slice] = {}
    end = 0
    for number in sorted(sizes):
        spans[number] = slice(end, end := end + sizes[number])
    return spans, end
