"""Shadows of memory. A read of a buffer makes a leaf; everywhere else references only move."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...analyses.trace.graph import FALSE, TRUE, Array, Condition, Kind, Store, depends_on_data
from ..emulator.machine import Machine
from ..emulator.memory import (
    BUFFER_START,
    CONST_START,
    FIRST_BUFFER,
    LOCAL_START,
    PARAM_START,
    RANK_SHIFT,
    SEGMENT_BITS,
    SHARED_START,
    WINDOWS,
)
from ..emulator.threads import Threads
from .issue import Issue
from .shadows import Recorder, as_bytes, full


class Accesses(NamedTuple):
    """Accesses of one size. Each address is its reference's value plus a constant."""

    threads: Threads
    addresses: Array
    references: Array
    reference_values: Array
    mask: Array

    def take(self, rows: Array) -> "Accesses":
        threads, *arrays = self
        return Accesses(threads[rows], *(array[rows] for array in arrays))

    def spread(self, steps: Array) -> "Accesses":
        """Return, for each access, one at each of these distances from it."""
        spread = self.take(np.repeat(np.arange(self.threads.count), len(steps)))
        return spread._replace(addresses=spread.addresses + np.tile(steps, self.threads.count))


def thread_numbers(threads: Threads) -> Array:
    return threads.grid_block * 1024 + threads.tid


class Buffer:
    """A buffer of the launch, and the references of the bytes that the kernel has stored to it."""

    def __init__(self, name: str, array: Array):
        self.name = name
        self.item = array.itemsize
        self.length = array.nbytes
        self.stored: Array | None = None
        """One more than a reference to an element, a constant's own, or zero for no store."""


class ShadowMemory:
    """The shadows of one batch's memory."""

    def __init__(
        self, machine: Machine, record: Recorder, buffers: Mapping[int, Buffer], parameters: Array
    ):
        self.machine = machine
        self.record = record
        self.buffers = buffers
        """By the identity of the launch's array."""
        self.constant_buffers: dict[int, Buffer] = {}
        """Those that are `.const` variables, by address."""
        self.parameters = parameters
        self.alive = full(machine.batch.size, TRUE)
        """For each thread, the condition under which it would not have exited."""
        self.checks_agreement = False
        self.shared = record.unwritten("shared memory", len(machine.shared.data))
        self.local = np.zeros((machine.batch.size, 0), np.int64)

    def _spaces(self, space: str | None, at: Accesses) -> Iterator[tuple[str, Array, Accesses]]:
        """Split the accesses that may happen by state space and, in global memory, by buffer."""
        if space in (None, "global"):
            kinds = at.addresses >> SEGMENT_BITS
        else:
            kinds = at.addresses & PARAM_START * (space == "param")
        live = at.mask != FALSE
        uniform = (kinds == kinds[:1]).all() and live.any()
        for kind in (kinds[:1] if uniform else np.unique(kinds[live])).tolist():
            found = space or next((s for s in WINDOWS if WINDOWS[s] >> SEGMENT_BITS == kind), None)
            rows = np.flatnonzero(live & (kinds == kind))
            part = at if len(rows) == len(kinds) else at.take(rows)
            yield "local" if found == "param" and not kind else found or "global", rows, part

    def _private(self, i: Issue, space: str, at: Accesses, size: int) -> tuple[Array, Array]:
        """Return the shadow of a space other than global memory, and the index of each byte."""
        machine, threads, offsets = self.machine, at.threads, at.addresses & 0xFFFFFFFF
        if depends_on_data(at.references).any():
            i.lose(f"an address in {space} memory depends on data")
        elif (open_ := at.references >= 0).any():
            # What is found there is only known for this very address.
            value = self.record.constants(at.reference_values[open_].astype(np.int64))
            self.require(i, self.record.step("setp.eq.s64", 1, at.references[open_], value), True)
        if space == "shared":
            offsets, rank = offsets - SHARED_START, threads.rank
            if machine.batch.cluster_size > 1:
                rank = np.clip(offsets >> RANK_SHIFT, 0, machine.batch.cluster_size - 1)
            start = (threads.block - threads.rank + rank) * machine.shared_stride
            shadow, offsets = self.shared, start + offsets - (rank << RANK_SHIFT)
        elif space == "local":
            if (more := machine.local_stride - self.local.shape[1]) > 0:
                fresh = self.record.unwritten("local memory", more)
                self.local = np.hstack((self.local, np.tile(fresh, (len(self.local), 1))))
            shadow = self.local.reshape(-1)
            offsets = threads.ids * machine.local_stride + offsets - LOCAL_START
        elif space == "param":
            shadow, offsets = self.parameters, offsets - PARAM_START
        else:
            shadow, offsets = ~machine.memory.const.data.astype(np.int64), offsets - CONST_START
        return shadow, (offsets[:, None] + np.arange(size)).clip(0, len(shadow) - 1)

    def in_global_memory(self, addresses: Array) -> tuple[Buffer | None, Array | None, Array]:
        """Return the launch's buffer, or else the bytes of a module's variable, and the offsets."""
        number = int(addresses[0] >> SEGMENT_BITS) - FIRST_BUFFER
        offsets = (addresses & 2 * BUFFER_START - 1) - BUFFER_START
        regions = self.machine.memory.buffers
        if not 0 <= number < len(regions):
            return None, None, offsets
        return self.buffers.get(id(regions[number].source)), regions[number].data, offsets

    def _constant_buffer(self, at: Accesses) -> tuple[Buffer, Array] | None:
        """Return the launch's buffer in constant memory that is accessed, and the offsets."""
        for start, buffer in self.constant_buffers.items():
            offsets = (at.addresses & 0xFFFFFFFF) - start
            if ((offsets >= 0) & (offsets < buffer.length)).any():
                return buffer, offsets
        return None

    def require(self, i: Issue, predicates: Array, holds: bool) -> None:
        """Note a condition of the trace that no branch makes."""
        if (predicates >= 0).any():
            record, threads = self.record, thread_numbers(i.x.threads[:1]).repeat(len(predicates))
            place = (i.x.op, record.iterations, threads, len(record.trace.nodes))
            record.trace.conditions.append(Condition(predicates, holds, *place))

    @staticmethod
    def in_block(at: Accesses, rank: int) -> Accesses:
        """Return the same accesses in the shared memory of another block of the cluster."""
        return at._replace(addresses=at.addresses & (1 << RANK_SHIFT) - 1 | rank << RANK_SHIFT)

    def read(self, i: Issue, space: str | None, at: Accesses, size: int) -> Array:
        """Return a reference for each byte; a buffer gives zeros where the mask is false."""
        found = np.full((at.threads.count, size), FALSE)
        for where, rows, part in self._spaces(space, at):
            if where == "const" and (named := self._constant_buffer(part)):
                found[rows] = self.read_buffer(named[0], part, named[1], size)
                continue
            if where != "global":
                shadow, index = self._private(i, where, part, size)
                found[rows] = shadow[index]
                continue
            buffer, variable, offsets = self.in_global_memory(part.addresses)
            if buffer:
                found[rows] = self.read_buffer(buffer, part, offsets, size)
            elif variable is None:
                self.require(i, part.mask, False)  # The pointer is null.
            else:
                if (part.references >= 0).any():
                    i.lose("an index into a variable of the module is not a constant")
                index = (offsets[:, None] + np.arange(size)).clip(0, len(variable) - 1)
                found[rows] = ~variable[index].astype(np.int64)
        return found

    def _shared_rows(self, threads: Threads, addresses: Array, size: int) -> Array:
        starts = threads.block * self.machine.shared_stride - SHARED_START
        return ((addresses & 0xFFFFFFFF) + starts) // size

    def read_shared(self, threads: Threads, addresses: Array, size: int) -> Array:
        """Do as `read` for aligned accesses that all happen, where there is no cluster."""
        rows = self._shared_rows(threads, addresses, size)
        return self.shared.reshape(-1, size).take(rows, axis=0)

    def write_shared(self, threads: Threads, addresses: Array, data: Array) -> bool:
        """Do the same for `write`, and return whether no thread overwrote another's data."""
        size = data.shape[1]
        table, rows = self.shared.reshape(-1, size), self._shared_rows(threads, addresses, size)
        table[rows] = data
        return bool((table.take(rows, axis=0) == data).all())

    def _mask(self, at: Accesses) -> Array:
        return self.record.both(at.mask, self.alive[at.threads.ids])

    def read_buffer(self, buffer: Buffer, at: Accesses, offsets: Array, size: int) -> Array:
        record, args = self.record, (at.references, self._mask(at))
        record.threads, threads = thread_numbers(at.threads), record.threads
        item = min(buffer.item, size)
        made = record.node(Kind.LOAD, buffer.name, args, len(offsets), size, data=True, item=item)
        node, record.threads = record.trace.nodes[-1], threads
        node.values, node.bias = offsets, offsets - at.reference_values
        node.own_mask = None if (args[1] == at.mask).all() else at.mask
        found = as_bytes(made, size)
        if buffer.stored is None:
            return found
        index = offsets[:, None] + np.arange(size)
        stored = buffer.stored[index.clip(0, buffer.length - 1)]
        stored[(index < 0) | (index >= buffer.length)] = 0
        if stored.any() and depends_on_data(at.references).any() and record.op:
            record.trace.gaps.append((record.op, "it gathers from a buffer that it has written"))
        if record.op and stored[depends_on_data(at.mask)].any():
            record.trace.gaps.append((record.op, "data decides whether it reads what it wrote"))
        return np.where(stored == 0, found, stored - (stored > 0))

    def write(
        self, i: Issue, space: str | None, at: Accesses, data: Array, combiner: str = ""
    ) -> None:
        size = data.shape[1]
        for where, rows, part in self._spaces(space, at):
            if where == "global":
                buffer, variable, offsets = self.in_global_memory(part.addresses)
                if buffer:
                    self.write_buffer(i, buffer, part, offsets, data[rows], combiner)
                elif variable is None:
                    self.require(i, part.mask, False)  # The pointer is null.
                else:
                    i.lose("it writes a variable of the module that the launch does not name")
                continue
            shadow, index = self._private(i, where, part, size)
            new = data[rows]
            if (part.mask != TRUE).any():
                new = as_bytes(self.record.select(part.mask, new, shadow[index], size), size)
            shadow[index] = new
            if self.checks_agreement and where == "shared":
                self._agree(i, new, shadow[index])

    def _agree(self, i: Issue, stored: Array, kept: Array) -> None:
        """Require that threads that store to the same bytes at once store the same."""
        if (rows := (stored != kept).any(axis=1)).any():
            record, size = self.record, stored.shape[1]
            piece = record.piece_size(stored[rows], size)
            a, b = (record.elements(x[rows], size, piece).reshape(-1) for x in (stored, kept))
            self.require(i, record.step(f"setp.eq.b{8 * piece}", 1, a, b), True)

    def write_buffer(
        self,
        i: Issue,
        buffer: Buffer,
        at: Accesses,
        offsets: Array,
        data: Array,
        combiner: str = "",
    ) -> None:
        record, size = self.record, data.shape[1]
        piece = size if combiner else record.piece_size(data, size, buffer.item)
        elements = record.elements(data, size, piece)
        steps = np.arange(0, size, piece, dtype=np.int64)
        at = at._replace(mask=self._mask(at))
        each, places = at.spread(steps), (offsets[:, None] + steps).reshape(-1)
        address = (each.references, places - each.reference_values, each.mask, places)
        place = (i.x.op, record.iterations, thread_numbers(each.threads), len(record.trace.nodes))
        record.trace.stores.append(
            Store(buffer.name, piece, elements.reshape(-1), *address, combiner, *place)
        )
        if combiner or depends_on_data(at.mask).any():
            reason = "it reads what atomics have updated"
            reason = reason if combiner else "it reads what it stores only for some data"
            args = [elements[:, 0]]
            updated = record.node(Kind.OPAQUE, reason, args, len(data), size, data=True, item=piece)
            data = as_bytes(updated, size)
        if buffer.stored is None:
            buffer.stored = np.zeros(buffer.length, np.int64)
        inside = (offsets >= 0) & (offsets + size <= buffer.length)
        buffer.stored[offsets[inside, None] + np.arange(size)] = (data + (data >= 0))[inside]

    def update(self, i: Issue, space: str | None, at: Accesses, step: str, operand: Array) -> Array:
        """Apply an atomic in the order of the threads, and return what each thread found."""
        record, size = self.record, operand.shape[1]
        reason = "the result of an atomic depends on the order of the threads"
        found = as_bytes(record.node(Kind.OPAQUE, reason, (), len(operand), size, data=True), size)
        for where, rows, part in self._spaces(space, at):
            if where == "global":
                self.write(i, space, part, operand[rows], step)
                continue
            group = np.unique(part.addresses + (part.threads.block << 32), return_inverse=True)[1]
            order = np.argsort(group, kind="stable")
            turns = np.arange(len(order)) - np.searchsorted(group[order], group[order])
            for turn in range(int(turns.max()) + 1):
                now = order[turns == turn]
                some = part.take(now)
                old, new = self.read(i, space, some, size), operand[rows[now]]
                args = (record.elements(data, size, size)[:, 0] for data in (old, new))
                self.write(i, space, some, as_bytes(record.step(step, size, *args), size))
        return found


def constant_accesses(threads: Threads, addresses: Array) -> Accesses:
    count = threads.count
    return Accesses(threads, addresses, full(count, FALSE), full(count, 0), full(count, TRUE))
