"""Who has touched each piece of a buffer or of shared memory, and when.

A stamp describes one access in 64 bits. From the top: whether it is still in flight, its time,
whether it is an ordinary store, its strength, and its actor, which is a thread or a warpgroup.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from ..emulator.floats import Array

ACTOR = (1 << 32) - 1
STRENGTH_SHIFT = 32
ORDINARY = 1 << 34
"""Marks a store that the asynchronous proxy sees only after a fence."""
TIME_SHIFT = 35

_MAX_PAIRS = 1 << 20
_MAX_LOOSE = 1 << 22


class Strength(IntEnum):
    """How far an access is meant for synchronisation."""

    WEAK = 0
    VOLATILE = 1
    """Volatile data. It may meet an atomic or a poll unordered, but not other volatile data."""
    CLUSTER = 2
    """An atomic or a poll whose scope ends at its block or cluster."""
    DEVICE = 3


def pieces_of(offsets: Array, size: int, granule: int) -> Array:
    """Return a row of piece numbers for each access."""
    return (offsets // granule)[:, None] + np.arange(size // granule)


class Log:
    """Any number of stamps for each piece, in sorted runs that are merged as they grow."""

    def __init__(self, granule: int):
        self.granule = granule
        self._loose: list[tuple[Array, int, Array]] = []
        """Accesses as they came. Most are forgotten before anybody looks for them."""
        self._loose_count = 0
        self._runs: list[tuple[Array, Array]] = []

    def __len__(self) -> int:
        return self._loose_count + sum(len(pieces) for pieces, _ in self._runs)

    def add(self, offsets: Array, size: int, stamps: Array) -> None:
        self._loose.append((offsets, size, stamps))
        self._loose_count += len(offsets)
        if self._loose_count > _MAX_LOOSE:
            self._sort()

    def forget(self, time: int) -> None:
        """Drop accesses up to this time, where that takes no search."""
        first = time + 1 << TIME_SHIFT
        self._loose = [entry for entry in self._loose if entry[2][0] >= first]
        self._loose_count = sum(len(entry[0]) for entry in self._loose)
        self._runs = [run for run in self._runs if run[1].max(initial=0) >= first]

    def refine(self, granule: int) -> None:
        parts, self.granule = self.granule // granule, granule
        for number, (pieces, stamps) in enumerate(self._runs):
            finer = (pieces[:, None] * parts + np.arange(parts)).reshape(-1)
            order = np.argsort(finer, kind="stable")
            self._runs[number] = finer[order], stamps.repeat(parts)[order]

    def find(self, wanted: Array, remove: bool) -> Iterator[tuple[Array, Array]]:
        """Yield the stamps of these pieces in portions, each with its index in `wanted`."""
        self._sort()
        for pieces, stamps in self._runs:
            starts = np.searchsorted(pieces, wanted)
            counts = np.searchsorted(pieces, wanted, "right") - starts
            ends, seen = counts.cumsum(), list[Array]()
            cuts = np.searchsorted(ends, np.arange(_MAX_PAIRS, int(ends[-1]), _MAX_PAIRS))
            for rows in np.split(np.arange(len(wanted)), cuts) if ends[-1] else ():
                if len(owners := rows.repeat(counts[rows])):
                    first = ends[rows[0]] - counts[rows[0]]
                    places = first + np.arange(len(owners)) + (starts + counts - ends)[owners]
                    yield owners, stamps[places]
                    seen += [places] if remove else []
            for places in seen:
                stamps[places] = 0

    def _sort(self) -> None:
        if not self._loose:
            return
        parts = [
            (
                pieces_of(offsets, size, self.granule).reshape(-1),
                stamps.repeat(size // self.granule),
            )
            for offsets, size, stamps in self._loose
        ]
        self._loose, self._loose_count = [], 0
        while self._runs and len(self._runs[-1][0]) <= 2 * sum(len(part[0]) for part in parts):
            parts.insert(0, self._runs.pop())
        pieces, stamps = (np.concatenate(column) for column in zip(*parts, strict=True))
        pieces, stamps = pieces[stamps != 0], stamps[stamps != 0]
        # An actor's last access to a piece stands for its earlier ones.
        keys = pieces << 32 | stamps & ACTOR
        order = np.argsort(keys, kind="stable")
        order = order[np.diff(keys[order], append=-1) != 0]
        self._runs.append((pieces[order], stamps[order]))


class History:
    """The accesses to one region, in pieces as large as its smallest access."""

    def __init__(self, name: str, length: int):
        self.name = name
        self.granule = 32
        self.reads = Log(self.granule)
        self.updates = Log(self.granule)
        """Atomics and other strong writes, of which many may be unordered."""
        self.has_narrow_updates = False
        """Whether the scope of an update was less than the device."""
        self.is_written = False
        self.has_lost_reads = False

        count = -(-length // self.granule)
        self.write = np.zeros(count, np.int64)
        """The stamp of the last other write."""
        self.logged = np.zeros(count, np.int32)
        """The time of the last entry in either log."""
        self.readers = np.zeros(count, np.int32)
        """The number of asynchronous reads in flight."""
        self.reader = np.zeros(count, np.int64)
        """The stamp of the last of them."""
        self.observed = np.zeros(count, np.bool_)
        """Whether a thread has looked at the piece's updates."""
        self.messages = np.zeros(count, np.int32)
        """What a thread learns from the piece as a flag, as an index for `Flags`."""

    def pieces(self, offsets: Array, size: int) -> Array:
        if size < self.granule:
            parts, self.granule = self.granule // size, size
            self.reads.refine(size)
            self.updates.refine(size)
            self.write, self.logged = _finer(self.write, parts), _finer(self.logged, parts)
            self.readers, self.reader = _finer(self.readers, parts), _finer(self.reader, parts)
            self.observed = _finer(self.observed, parts)
            self.messages = _finer(self.messages, parts)
        return pieces_of(offsets, size, self.granule)


def _finer(values: Array, parts: int) -> Array:
    """Repeat each value. Pages of zeros stay untouched, and so take no memory."""
    finer, used = np.zeros((len(values), parts), values.dtype), np.flatnonzero(values)
    finer[used] = values[used, None]
    return finer.reshape(-1)
