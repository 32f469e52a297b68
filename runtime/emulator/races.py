"""Finds races in shared memory with vector clocks, one clock per warp.

Every piece of shared memory keeps a stamp of its last write and of two recent reads. A stamp holds
a time and an actor: a thread of the cluster or, for wgmma, a warpgroup. An access is in order if
its warp has learnt of that time from that actor's warp, through barriers of any kind.
"""

import numpy as np

from .floats import Array
from .threads import Batch, Fault, Threads

_ACTOR_BITS = 16
_IN_FLIGHT = 1 << 62
"""Marks an asynchronous access that nobody has waited for, and so lies in everyone's future."""


class Races:
    def __init__(self, batch: Batch, shared_bytes: int, enabled: bool):
        self.batch = batch
        self.enabled = enabled and shared_bytes > 0
        self.warps = batch.warps_per_block * batch.cluster_size
        # A second column for each warp stands for the warpgroup that starts with it.
        self.known = np.zeros((batch.size // 32, 2 * self.warps), np.int64)
        self.atomics = self.new_clock(len(batch.clusters))
        self.granule = 16
        self.stamps = np.zeros((3, shared_bytes // self.granule * self.enabled), np.int64)
        self.lines = [0]
        """The source line of the access at each time."""

    def new_clock(self, *shape: int) -> Array:
        return np.zeros((*shape, 2 * self.warps), np.int64)

    def converge(self, warps: Array) -> None:
        """Order the lanes of each of these warps among themselves."""
        self.known[warps, warps % self.warps] = len(self.lines) - 1

    def release(self, warps: Array, clocks: Array, which: Array) -> None:
        """Add what each warp knows to its row of `clocks`."""
        self.converge(warps)
        np.maximum.at(clocks, which, self.known[warps])

    def acquire(self, warps: Array, clocks: Array) -> None:
        self.known[warps] = np.maximum(self.known[warps], clocks)

    def finish_warpgroup_reads(self, warps: Array) -> None:
        first = warps - warps % self.batch.warps_per_block % 4
        self.known[warps, self.warps + first % self.warps] = len(self.lines) - 1

    def access(
        self,
        threads: Threads,
        offsets: Array,
        size: int,
        line: int,
        changed: Array | None,
        *,
        strong: bool = False,
        in_flight: bool = False,
        warpgroup: bool = False,
    ) -> None:
        """Check and record a read or, with `changed`, a write.

        Storing the bytes that are already there conflicts with nothing: compilers let several
        threads store one value. Atomic and volatile (`strong`) accesses synchronise.
        """
        if not self.enabled:
            return
        if strong:
            clusters = threads.warps // self.warps
            self.acquire(threads.warps, self.atomics[clusters])
        pieces = self._pieces(offsets, size)
        actors = self._actors(threads, warpgroup)
        if changed is None:
            self._check(threads, actors, self.stamps[0][pieces], "reads", "writes")
        elif changed.any():
            for row, verb in enumerate(("writes", "reads", "reads")):
                stamps = self.stamps[row][pieces] * changed[:, None]
                self._check(threads, actors, stamps, "overwrites", verb)
        self._stamp(pieces, actors, line, changed is not None, in_flight)
        if strong:
            self.release(threads.warps, self.atomics, threads.warps // self.warps)

    def land(self, offsets: Array, size: int, writes: bool) -> None:
        """An asynchronous access is complete, and counts as made when it was issued."""
        if self.enabled:
            pieces = self._pieces(offsets, size)
            for row in (0,) if writes else (1, 2):
                self.stamps[row][pieces] &= ~_IN_FLIGHT

    def finish(
        self, threads: Threads, offsets: Array, size: int, line: int, writes: bool, warpgroup: bool
    ) -> None:
        """An asynchronous access is complete, and counts as made now."""
        if self.enabled:
            self._stamp(self._pieces(offsets, size), self._actors(threads, warpgroup), line, writes)

    def _pieces(self, offsets: Array, size: int) -> Array:
        if size < self.granule:
            self.stamps = np.repeat(self.stamps, self.granule // size, axis=1)
            self.granule = size
        return (offsets // self.granule)[:, None] + np.arange(size // self.granule)

    def _actors(self, threads: Threads, warpgroup: bool) -> Array:
        actors = threads.ids % (32 * self.warps)
        return (actors - threads.tid % 128 + 32 * self.warps if warpgroup else actors)[:, None]

    def _stamp(
        self, pieces: Array, actors: Array, line: int, writes: bool, in_flight: bool = False
    ) -> None:
        stamps = actors | (len(self.lines) << _ACTOR_BITS | _IN_FLIGHT * in_flight)
        self.lines.append(line)
        if writes:
            self.stamps[0][pieces] = stamps
        else:
            self.stamps[1][pieces] = stamps
            self.stamps[2][pieces.reshape(-1)[::-1]] = np.repeat(stamps, pieces.shape[1])[::-1]

    def _check(self, threads: Threads, actors: Array, stamps: Array, verb: str, other: str) -> None:
        theirs = stamps & ((1 << _ACTOR_BITS) - 1)
        known = self.known.take((threads.warp * self.known.shape[1])[:, None] + (theirs >> 5))
        unordered = known < stamps >> _ACTOR_BITS
        if not unordered.any():
            return
        unordered &= (theirs != actors) | (stamps >= _IN_FLIGHT)
        if not unordered.any():
            return
        index, piece = np.argwhere(unordered)[0]
        thread, stamp = int(threads.ids[index]), int(stamps[index, piece])
        line = self.lines[(stamp & ~_IN_FLIGHT) >> _ACTOR_BITS]
        span = 32 * self.warps
        who = self.batch.describe(thread - thread % span + int(theirs[index, piece]) % span)
        if stamp >= _IN_FLIGHT:
            cause = f"line {line} {other} asynchronously, before that has been waited for"
        else:
            cause = f"{who} {other} at line {line}, with no barrier between them"
        raise Fault(f"shared-memory race: it {verb} bytes that {cause}", thread)
