"""Finds races in shared memory with vector clocks, one clock per warp.

Every piece of shared memory keeps a stamp of its last write and of two recent reads. A stamp holds
a time and an actor: a thread of the cluster or, for wgmma, a warpgroup. An access is in order if
its warp has learnt of that time from that actor's warp, through barriers of any kind.

This check stops a run, so it reports only what is surely wrong. The sanitizer's subclass keeps the
clocks and adds the rest.
"""

import numpy as np

from ...dialects import ptx
from .floats import Array
from .memory import Region
from .threads import Batch, Fault, Threads

_ACTOR_BITS = 16
IN_FLIGHT = 1 << 62
"""Marks an asynchronous access that nobody has waited for, and so lies in everyone's future."""


class Races:
    COLUMNS = 2
    """A clock's entries for each warp. The second stands for the warpgroup that starts with it."""

    def __init__(self, batch: Batch, shared_bytes: int, enabled: bool):
        self.batch = batch
        self.enabled = enabled and shared_bytes > 0
        self.warps = batch.warps_per_block * batch.cluster_size
        self.known = self.new_clock(batch.size // 32)
        self.atomics = self.new_clock(len(batch.clusters))
        self.granule = 16
        self.stamps = np.zeros((3, shared_bytes // self.granule * self.enabled), np.int64)
        self.lines = [0]
        """The source line of the access at each time."""

    @property
    def now(self) -> int:
        return len(self.lines) - 1

    def covers(self, space: str) -> bool:
        """Return whether `access` must be told of accesses to this state space."""
        return self.enabled and space == "shared"

    def new_clock(self, *shape: int) -> Array:
        return np.zeros((*shape, self.COLUMNS * self.warps), np.int64)

    def converge(self, op: ptx.InstructionOp, threads: Threads, members: Array | None) -> None:
        """Order the lanes that meet at a `.sync` instruction; here, all of their warps."""
        self._converge_warps(threads.warps)

    def _converge_warps(self, warps: Array) -> None:
        self.known[warps, warps % self.warps] = self.now

    def release(self, warps: Array, clocks: Array, which: Array) -> None:
        """Add what each warp knows to its row of `clocks`."""
        self._converge_warps(warps)
        np.maximum.at(clocks, which, self.known[warps])

    def acquire(self, warps: Array, clocks: Array) -> None:
        self.known[warps] = np.maximum(self.known[warps], clocks)

    def finish_warpgroup_reads(self, warps: Array) -> None:
        first = warps - warps % self.batch.warps_per_block % 4
        self.known[warps, self.warps + first % self.warps] = self.now

    def access(
        self,
        op: ptx.InstructionOp,
        threads: Threads,
        region: Region,
        offsets: Array,
        size: int,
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
        self._stamp(pieces, actors, op.line, changed is not None, in_flight)
        if strong:
            self.release(threads.warps, self.atomics, threads.warps // self.warps)

    def overwritten(
        self, op: ptx.InstructionOp, threads: Threads, region: Region, strong: bool
    ) -> None:
        """Report threads whose store has lost to another thread's at the same instruction."""
        if not strong:
            message = "shared-memory race: another thread stores other data to the same bytes"
            raise Fault(message, int(threads.ids[0]))

    def signal(self, op: ptx.InstructionOp, threads: Threads, offsets: Array) -> None:
        """Note that the threads use the mbarriers at these offsets of shared memory."""

    def land(self, offsets: Array, size: int, writes: bool) -> None:
        """An asynchronous access is complete, and counts as made when it was issued."""
        if self.enabled:
            pieces = self._pieces(offsets, size)
            for row in (0,) if writes else (1, 2):
                self.stamps[row][pieces] &= ~IN_FLIGHT

    def finish(
        self, op: ptx.InstructionOp, threads: Threads, offsets: Array, size: int, writes: bool
    ) -> None:
        """An asynchronous access is complete, and counts as made now."""
        if self.enabled:
            actors = self._actors(threads, op.opcode == "wgmma")
            self._stamp(self._pieces(offsets, size), actors, op.line, writes)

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
        stamps = actors | (len(self.lines) << _ACTOR_BITS | IN_FLIGHT * in_flight)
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
        unordered &= (theirs != actors) | (stamps >= IN_FLIGHT)
        if not unordered.any():
            return
        index, piece = np.argwhere(unordered)[0]
        thread, stamp = int(threads.ids[index]), int(stamps[index, piece])
        line = self.lines[(stamp & ~IN_FLIGHT) >> _ACTOR_BITS]
        span = 32 * self.warps
        who = self.batch.describe(thread - thread % span + int(theirs[index, piece]) % span)
        if stamp >= IN_FLIGHT:
            cause = f"line {line} {other} asynchronously, before that has been waited for"
        else:
            cause = f"{who} {other} at line {line}, with no barrier between them"
        raise Fault(f"shared-memory race: it {verb} bytes that {cause}", thread)
