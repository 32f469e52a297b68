"""What a launch leaves in its buffers, as fingerprints, gathered from the traces of its batches."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...dialects.ptx import is_float
from ...dialects.tile.formula import operator
from ..trace.graph import Array, Store, depends_on_data
from .fields import Fields
from .fingerprints import FLOAT_TYPES, UNDEFINED, Fingerprints, width_of


class Writes(NamedTuple):
    """Stores to one buffer, in the order in which they ran."""

    offsets: Array
    sizes: Array
    numbers: Array
    references: Array
    masks: Array
    """The fingerprints of the predicates under which they happen."""
    combiners: Array
    """A number for the step of an atomic update; 0 for a plain store."""
    threads: Array
    batches: Array
    stores: Array
    """The index of each one's `Store` in its batch's trace."""

    def take(self, rows: Array) -> "Writes":
        return Writes(*(array[rows] for array in self))


@dataclass(frozen=True)
class Contents:
    """The cells of a buffer that a kernel writes, in order. All have one size."""

    offsets: Array
    numbers: Array
    writes: Writes
    """Those that made the cells, ordered by cell."""

    def writes_to(self, offset: int) -> Writes:
        return self.writes.take(np.flatnonzero(self.writes.offsets == offset))


class Outputs:
    """Give it each batch's evaluated trace in turn. `sizes` has the bytes of each buffer."""

    def __init__(self, model: Fingerprints, fields: Fields, sizes: dict[str, int]):
        self._model = model
        self._fields = fields
        """The last field of the model's tower."""
        self._sizes = sizes
        self._writes: dict[str, list[Writes]] = defaultdict(list)
        self._steps = [""]
        self.batches = 0

    def collect(self) -> None:
        for index, store in enumerate(self._model.trace.stores):
            inside = (store.offsets >= 0) & (store.offsets < self._sizes[store.buffer])
            writes = self._evaluate(store, index)
            writes = writes.take(np.flatnonzero(inside & (writes.masks != 0)))
            if len(writes.offsets):
                self._writes[store.buffer].append(writes)
        self.batches += 1

    def _evaluate(self, store: Store, index: int) -> Writes:
        model, references, width = self._model, store.elements, 8 * store.size
        ptx_type = model.buffers[store.buffer]
        if store.combiner:
            ptx_type = operator(store.combiner).source
        if width_of(ptx_type) == width:
            numbers = model.fetch(references, ptx_type)[-1]
        else:
            types, numbers = model.types_of(references, width), np.zeros_like(references)
            for made_as in np.unique(types).tolist():
                rows = types == made_as
                found = model.fetch(references[rows], FLOAT_TYPES[int(made_as)] or f"b{width}")[-1]
                named = self._fields.digest("stored as", made_as, found) if made_as else found
                numbers[rows] = np.where(found == UNDEFINED, found, named)
        masks = model.fetch(store.mask, "pred")[-1]
        numbers = np.where((masks < 0) | depends_on_data(store.address), UNDEFINED, numbers)
        if store.combiner not in self._steps:
            self._steps.append(store.combiner)
        size, step, batch, index_ = (
            np.full(len(numbers), x, np.int32)
            for x in (store.size, self._steps.index(store.combiner), self.batches, index)
        )
        return Writes(
            store.offsets, size, numbers, references, masks, step, store.threads, batch, index_
        )

    @property
    def buffers(self) -> list[str]:
        return list(self._writes)

    def writes(self, buffer: str) -> Writes:
        parts = self._writes.get(buffer) or [Writes(*[np.zeros(0, np.int64)] * len(Writes._fields))]
        return Writes(*map(np.concatenate, zip(*parts, strict=True)))

    def initial(self, buffer: str, offsets: Array, size: int) -> Array:
        """Return the fingerprints of cells that nothing writes."""
        return self._model.variables(self._model.place(buffer, offsets), 8 * size)[-1]

    def contents(self, buffer: str, size: int) -> Contents:
        """Return the final cells of `size` bytes, which no store may be narrower than."""
        writes = self._split(self.writes(buffer), size)
        writes = writes.take(np.argsort(writes.offsets, kind="stable"))
        offsets, starts, cells = np.unique(writes.offsets, return_index=True, return_inverse=True)
        numbers = self.initial(buffer, offsets, size)
        if not len(offsets):
            return Contents(offsets, numbers, writes)
        order = np.arange(len(cells))
        certain = (writes.masks == 1) & (writes.combiners == 0)
        last = np.maximum.reduceat(np.where(certain, order, -1), starts)
        numbers[last >= 0] = writes.numbers[last[last >= 0]]
        if (later := np.flatnonzero(order > last[cells])).size:
            self._update(buffer, size, numbers, cells[later], writes.take(later))
        return Contents(offsets, numbers, writes)

    def _split(self, writes: Writes, size: int) -> Writes:
        """Cut wider stores into cells."""
        counts = writes.sizes // size
        if (counts == 1).all():
            return writes
        rows = np.repeat(np.arange(len(counts)), counts)
        parts, wide = writes.take(rows), counts[rows] > 1
        places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        numbers = self._fields.digest("part", parts.numbers, parts.sizes, places, size)
        constants = self._model.constants(~parts.references >> 8 * size * places, f"b{8 * size}")
        numbers = np.where(parts.references < 0, constants[-1], numbers)
        numbers[(parts.numbers == UNDEFINED) | (parts.combiners != 0)] = UNDEFINED
        return parts._replace(
            offsets=parts.offsets + size * places, numbers=np.where(wide, numbers, parts.numbers)
        )

    def _update(self, buffer: str, size: int, numbers: Array, cells: Array, writes: Writes) -> None:
        """Apply the stores that data guards, and the atomics."""
        fields = self._fields
        changed, starts, counts = np.unique(cells, return_index=True, return_counts=True)
        steps = writes.combiners[starts]
        mixed = np.maximum.reduceat(writes.combiners, starts) > np.minimum.reduceat(
            writes.combiners, starts
        )
        special = (np.minimum.reduceat(writes.numbers, starts) < 0) | (numbers[changed] < 0)
        for number in np.unique(steps).tolist():
            step, rows, old = self._steps[int(number)], steps == number, numbers[changed][None]
            operands, masks = writes.numbers[None], writes.masks[None]
            if not step:
                new = old
                for turn in range(int(counts[rows].max())):
                    now = np.minimum(starts + turn, len(cells) - 1)
                    new = fields.choose(masks[:, now] * (turn < counts), operands[:, now], new)
            elif self._adds_exactly(step, buffer):
                new = fields.add(old, fields.sums(fields.mul(operands, masks), starts))
            else:
                terms = fields.sums(fields.symbol(step, operands[0], masks[0]), starts)
                new = fields.symbol(f"atomic {step}", old[0], terms[0])
                special |= rows & (counts > 1) & (step.startswith("add") and is_float(step[4:]))
            numbers[changed[rows]] = new[0, rows]
        numbers[changed[mixed | special]] = UNDEFINED

    def _adds_exactly(self, step: str, buffer: str) -> bool:
        model, kind = self._model, operator(step)
        ptx_type = model.buffers[buffer]
        same = model.type_index(ptx_type) == model.type_index(kind.source)
        same &= width_of(ptx_type) == width_of(kind.source)
        return kind.opcode == "add" and same and not model.depends_on_order(step)
