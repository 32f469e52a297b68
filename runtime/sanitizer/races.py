"""The sanitizer's race check: the emulator's clocks, with every access of every thread.

It covers global memory, tells the lanes of a warp apart, and takes a volatile access for data
unless it polls a flag. It reports a race and goes on.
"""

import math
from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ...dialects import ptx
from ..emulator.barriers import AsyncGroups
from ..emulator.floats import Array
from ..emulator.memory import Region
from ..emulator.races import IN_FLIGHT, Races
from ..emulator.threads import Batch, Threads, lane_flags, lane_mask
from ..trace.memory import thread_numbers
from .exits import Exits
from .flags import Events, Flags, by_warp
from .history import ACTOR, ORDINARY, STRENGTH_SHIFT, TIME_SHIFT, History, Log, Strength
from .polls import ORDERED
from .timeline import Timeline

_MAX_READS_OF_INPUT = 1 << 21
_READS_BETWEEN_SWEEPS = 1 << 19
_PROXIED = {"shared": 2, "global": 3}
"""The columns of a clock for the stores that a proxy fence has followed."""


class _Access(NamedTuple):
    op: ptx.InstructionOp
    threads: Threads
    history: History
    actors: Array
    strength: Strength
    writes: bool


class StrictRaces(Races):
    COLUMNS = 4

    def __init__(self, batch: Batch, shared_bytes: int, timeline: Timeline):
        super().__init__(batch, 0, True)
        self.enabled, self.lines = True, timeline.lines
        self.timeline, self.findings = timeline, timeline.findings
        self.alive = np.arange(batch.size) % batch.stride < math.prod(batch.block)
        self._first = timeline.start(batch)
        self._span = 64 * self.warps
        """A cluster's actors: its threads, and as many numbers for its warpgroups."""
        self._shared = History("shared memory", shared_bytes)
        self._stride = max(shared_bytes // batch.blocks, 1)
        self._flags = Flags(self.known, self.warps, timeline.messages)
        self._lanes: Array | None = None
        """What each thread knows of each lane, if parts of warps have synchronised."""
        self._last_logged = np.zeros((len(batch.clusters), 2 * self.warps), np.int64)
        self._next_sweep = _READS_BETWEEN_SWEEPS
        self._exits = Exits(
            self.batch, self.known, self.lines, self.alive, self._stride, self.findings
        )
        self._stores = AsyncGroups(batch)
        """Bulk stores to global memory. Unlike their reads, `wait_group.read` does not end them."""
        self._polled = np.zeros(len(batch.clusters), np.bool_)

    def covers(self, space: str) -> bool:
        return space in ("shared", "global")

    def converge(self, op: ptx.InstructionOp, threads: Threads, members: Array | None) -> None:
        if op.opcode in ("shfl", "vote", "match", "redux"):
            return
        if members is None or (members == 0xFFFFFFFF).all():
            return self._converge_warps(threads.warps)
        whole = lane_mask(self.alive)[threads.warp] & ~members == 0
        self._converge_warps(threads[whole].warps)
        if not whole.all():
            if self._lanes is None:
                self._lanes = np.zeros((self.batch.size, 32), np.int32)
            some, met = threads[~whole], lane_flags(members[~whole])
            theirs = self._lanes.reshape(-1, 32, 32)[some.warp] * met[:, :, None]
            self._lanes[some.ids] = np.where(met, self.now, theirs.max(axis=1))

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
        history, writes = self._history(region), changed is not None
        if not writes and not history.is_written and history.has_lost_reads:
            return
        strength = self._strength(op, strong, writes)
        actors = self._actors_of(threads, warpgroup)
        access = _Access(op, threads, history, actors, strength, writes)
        pieces = history.pieces(offsets, size)
        history.is_written |= writes
        if history.is_written:
            self._check_access(access, pieces, changed)
        self.lines.append(op.line)
        if op.opcode == "ld":
            self.timeline.loads.add(op.line)
        stamps = actors | (self.now << TIME_SHIFT | strength << STRENGTH_SHIFT)
        if history is self._shared and self.batch.cluster_size > 1:
            self._exits.visit(op, threads, offsets)
            if writes and "bulk" in op.modifiers and "global" not in op.modifiers:
                self._exits.copy(op, int(threads.block[0]), int(offsets[0]))
        if writes and strength >= Strength.CLUSTER:
            self._log(history, history.updates, pieces, offsets, size, stamps)
            history.has_narrow_updates |= strength == Strength.CLUSTER
            if history.has_narrow_updates and history is not self._shared:
                rows = np.arange(threads.count)
                self._check_log(access, history.updates, rows, pieces[:, 0], False, "updates")
        elif writes:
            ordinary = op.opcode in ("st", "stmatrix", "wmma") and "async" not in op.modifiers
            if "bulk_group" in op.modifiers:
                in_flight, done = True, partial(self._finish_store, op, history, size)
                self._stores.issue(threads, offsets, done)
            history.write[pieces] = stamps[:, None] | (IN_FLIGHT * in_flight | ORDINARY * ordinary)
        elif in_flight:
            np.add.at(history.readers, pieces.reshape(-1), np.int32(1))
            history.reader[pieces] = stamps[:, None] | IN_FLIGHT
        elif strength < Strength.CLUSTER:
            self._log(history, history.reads, pieces, offsets, size, stamps)
        if strong or strength:
            self._use_flags(access, pieces)

    def overwritten(
        self, op: ptx.InstructionOp, threads: Threads, region: Region, strong: bool
    ) -> None:
        if ORDERED.isdisjoint(op.modifiers):
            history, who = self._history(region), self.batch.describe(int(threads.ids[0]))
            message = f"{who} and another thread store different data to the same bytes"
            self.findings.add(self._kind(history), op, f"race in {history.name}: {message}")

    def signal(self, op: ptx.InstructionOp, threads: Threads, offsets: Array) -> None:
        if self.batch.cluster_size > 1:
            self.lines.append(op.line)
            self._exits.visit(op, threads, offsets)

    def land(self, offsets: Array, size: int, writes: bool) -> None:
        pieces = self._shared.pieces(offsets, size)
        self._shared.write[pieces] &= ~IN_FLIGHT
        self._exits.land(offsets)

    def finish(
        self, op: ptx.InstructionOp, threads: Threads, offsets: Array, size: int, writes: bool
    ) -> None:
        self.lines.append(op.line)
        history, pieces = self._shared, self._shared.pieces(offsets, size)
        stamps = self._actors_of(threads, op.opcode == "wgmma") | self.now << TIME_SHIFT
        if writes:
            history.write[pieces] = stamps[:, None]
        else:
            np.add.at(history.readers, pieces.reshape(-1), np.int32(-1))
            self._log(history, history.reads, pieces, offsets, size, stamps)

    def _finish_store(
        self, op: ptx.InstructionOp, history: History, size: int, threads: Threads, offsets: Array
    ) -> None:
        self.lines.append(op.line)
        stamps = self._actors_of(threads) | self.now << TIME_SHIFT
        history.write[history.pieces(offsets, size)] = stamps[:, None]

    def executed(self, op: ptx.InstructionOp, threads: Threads) -> None:
        """Run what orders memory but does nothing in the emulator."""
        if op.opcode in ("fence", "membar"):
            self._any_fence(op, threads)
        elif op.mnemonic == "cp.async.bulk.commit_group":
            self._stores.commit(threads)
        elif op.mnemonic == "cp.async.bulk.wait_group" and isinstance(keep := op.args[0], int):
            self._stores.wait(threads, keep)

    def _any_fence(self, op: ptx.InstructionOp, threads: Threads) -> None:
        words = {word.partition("::")[0] for word in op.modifiers}
        if "proxy" in words:
            spaces = (words & _PROXIED.keys() or _PROXIED) if "async" in words else ["global"]
            warps, rows = threads.warps, np.arange(len(threads.warps))
            clocks = self.known[warps, : self.warps]
            clocks[rows, warps % self.warps] = self.now
            for space in spaces:
                self.known.reshape(len(self.known), self.COLUMNS, -1)[warps, _PROXIED[space]] = (
                    clocks
                )
        elif "mbarrier_init" not in words:
            self._fence(op, threads, "release" not in words, "acquire" not in words)

    def exit(self, op: ptx.InstructionOp, threads: Threads) -> None:
        """Check that nothing uses the shared memory of the blocks whose last threads these are."""
        busy, lines = np.flatnonzero(self._shared.readers), np.zeros(self.batch.blocks, np.int64)
        blocks, first = np.unique(busy * self._shared.granule // self._stride, return_index=True)
        lines[blocks] = [
            self._describe(int(stamp))[1] for stamp in self._shared.reader[busy[first]]
        ]
        self._exits.exit(op, threads, lines)
        self.alive[threads.ids] = False

    def _history(self, region: Region) -> History:
        if region.name == self._shared.name:
            return self._shared
        if id(region) not in self.timeline.buffers:
            self.timeline.buffers[id(region)] = history = History(region.name, len(region.data))
            history.is_written = region.name in self.timeline.written
        return self.timeline.buffers[id(region)]

    def _kind(self, history: History) -> str:
        return "shared_race" if history is self._shared else "global_race"

    def _strength(self, op: ptx.InstructionOp, strong: bool, writes: bool) -> Strength:
        words = op.modifiers
        if op.opcode == "ld" and op in self._polls(op) and ORDERED.isdisjoint(words):
            return Strength.DEVICE
        if not strong:
            return Strength.WEAK
        if "volatile" in words:
            return Strength.VOLATILE
        return Strength.DEVICE if _is_device_wide(op) else Strength.CLUSTER

    def _polls(self, op: ptx.InstructionOp) -> Collection[Operation]:
        function = op.parent_op()
        assert isinstance(function, ptx.FuncOp)
        return self.timeline.polls_of(function)

    def _actors_of(self, threads: Threads, warpgroup: bool = False) -> Array:
        return self._actors(threads, warpgroup)[:, 0] + (self._first + threads.cluster) * self._span

    def _log(
        self, history: History, log: Log, pieces: Array, offsets: Array, size: int, stamps: Array
    ) -> None:
        log.add(offsets, size, stamps)
        if history is self._shared:
            history.logged[pieces] = self.now
            self._last_logged.reshape(-1)[(stamps & ACTOR) - self._first * self._span >> 5] = (
                self.now
            )
            if len(log) > self._next_sweep:
                live = np.flatnonzero(lane_mask(self.alive))
                log.forget(int(self._horizons()[live].min()))
                self._next_sweep = len(log) + _READS_BETWEEN_SWEEPS
        elif not history.is_written and len(log) > _MAX_READS_OF_INPUT:
            log.forget(self.now)
            history.has_lost_reads = True

    def _horizons(self) -> Array:
        """Return for each warp a time up to which it knows of all entries of the shared logs."""
        known = self.known[:, : 2 * self.warps]
        behind = self._last_logged.repeat(self.warps, axis=0) > known
        return np.where(behind, known, self.now).min(axis=1)

    def _check_access(self, access: _Access, pieces: Array, changed: Array | None) -> None:
        op, threads, history, _, strength, writes = access
        rows = np.arange(threads.count) if changed is None else np.flatnonzero(changed)
        if op.opcode == "wgmma" or "bulk" in op.modifiers:
            self._check_proxy(access, history.write[pieces])
        if not len(rows):
            return
        pieces = pieces if len(rows) == len(pieces) else pieces[rows]
        rows, pieces = rows.repeat(pieces.shape[1]), pieces.reshape(-1)
        self._check_stamps(access, rows, history.write[pieces], "writes")
        if writes and history is self._shared and (busy := history.readers[pieces] > 0).any():
            self._check_stamps(access, rows[busy], history.reader[pieces[busy]], "reads")

        meets_updates = strength == Strength.WEAK and len(history.updates) > 0
        if not meets_updates and not (writes and len(history.reads)):
            return
        if history is self._shared:
            recent = history.logged[pieces] > self._horizons()[threads.warp[rows]]
            rows, pieces = rows[recent], pieces[recent]
        # Accesses that come before a plain write need not be looked at again.
        replaces = writes and strength < Strength.CLUSTER
        if writes:
            self._check_log(access, history.reads, rows, pieces, replaces, "reads")
        if meets_updates:
            # The thread that has seen a counter reach its end may reset it.
            unseen = ~history.observed[pieces] if replaces else slice(None)
            self._check_log(access, history.updates, rows[unseen], pieces[unseen], False, "updates")

    def _check_log(
        self, access: _Access, log: Log, rows: Array, pieces: Array, remove: bool, verb: str
    ) -> None:
        for owners, stamps in log.find(pieces, remove) if len(pieces) else ():
            if self._check_stamps(access, rows[owners], stamps, verb):
                break

    def _check_stamps(self, access: _Access, rows: Array, stamps: Array, verb: str) -> bool:
        """Report one of the stamps that may not come before the access of its row, if any."""
        threads, times = access.threads, stamps >> TIME_SHIFT
        cluster, warps = self._first + threads.cluster[rows], threads.warp[rows]
        within = (stamps & ACTOR) - cluster * self._span
        near = within.view(np.uint64) < self._span
        known = self.known.take(warps * self.known.shape[1] + (within * near >> 5)) * near
        if not len(left := np.flatnonzero(times > known)):
            return False
        rows, stamps, times, near = rows[left], stamps[left], times[left], near[left]
        ids, within, theirs = threads.ids[rows], within[left], stamps >> STRENGTH_SHIFT & 3
        racing = (stamps & ACTOR != access.actors[rows]) | (stamps >= IN_FLIGHT)
        if access.strength:
            reaches = near | (access.strength != Strength.CLUSTER) & (theirs != Strength.CLUSTER)
            strongest = np.maximum(theirs, access.strength)
            racing &= ~(reaches & (theirs > 0) & (strongest >= Strength.CLUSTER))
        if self._lanes is not None:
            same_warp = near & (within >> 5 == warps[left] % self.warps)
            racing &= ~same_warp | (times > self._lanes[ids, within & 31])
        ids, stamps, near = ids[racing], stamps[racing], near[racing]
        observed = self._are_known(self._flags.observed, ids, stamps)
        racing = ~observed
        if _may_hit_stale_cache(access) and (far := observed & ~near).any():
            racing[far] = ~self._are_known(self._flags.acquired, ids[far], stamps[far])
        if verb == "reads" and access.history is not self._shared and (racing & near).any():
            own = np.flatnonzero(racing & near)
            racing[own] = ~self._doubt(access, stamps[own])
        if racing.any():
            n = racing.argmax()
            self._report(access, int(ids[n]), int(stamps[n]), verb, bool(observed[n]))
        return bool(racing.any())

    def _doubt(self, access: _Access, stamps: Array) -> Array:
        """Leave the reads that are plain loads to a second run, and return which those are."""
        times, inverse = np.unique(stamps >> TIME_SHIFT, return_inverse=True)
        lines = np.array([self.lines[int(time)] for time in times])[inverse]
        clusters, within = np.divmod(stamps & ACTOR, self._span)
        readers = Threads(self.batch, (clusters - self._first) * 32 * self.warps + within)
        cause = f"reads bytes of {access.history.name} in a race with line {access.op.line}, which "
        cause += "overwrites them with no barrier between"
        loads = self.timeline.loads.intersection(lines.tolist())
        for line in loads:
            numbers = thread_numbers(readers[lines == line]).tolist()
            self.timeline.doubts.setdefault(line, (cause, set()))[1].update(numbers)
        return np.isin(lines, list(loads))

    def _are_known(self, events: Events, ids: Array, stamps: Array) -> Array:
        """Return whether each thread has learnt of its stamp through flags."""
        found = np.zeros(len(ids), np.bool_)
        if not events or not len(ids):
            return found
        clusters, within = np.divmod(stamps & ACTOR, self._span)
        keys = ids >> 5 << 32 | clusters
        order, seen_by = np.argsort(keys, kind="stable"), cache(events.seen_by)
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            warp, cluster = int(ids[rows[0]]) >> 5, int(clusters[rows[0]])
            clock = seen_by(warp).get((cluster, cluster != self._first + warp // self.warps))
            if clock is not None:
                found[rows] = stamps[rows] >> TIME_SHIFT <= clock[within[rows]]
        return found

    def _report(self, access: _Access, thread: int, stamp: int, verb: str, observed: bool) -> None:
        history, kind = access.history, self._kind(access.history)
        who, line = self._describe(stamp)
        own, (cluster, within) = thread >> 5, divmod(stamp & ACTOR, self._span)
        signal = self.timeline.signals.get(cluster, 0)
        cause = f"{who} {verb} at line {line}, "
        if stamp >= IN_FLIGHT:
            cause = f"line {line} {verb} asynchronously, before that has been waited for"
        elif access.strength and stamp >> STRENGTH_SHIFT & 3 >= Strength.CLUSTER:
            cause += "and the scope of one of the two does not reach the other"
        elif observed:
            kind, cause = "unfenced_flag", f"{cause}with no fence since it has read the flag"
        elif cluster == self._first + own // self.warps:
            same_warp = within >> 5 == own % self.warps
            cause += f"with no {'warp ' * same_warp}barrier between them"
        elif signal > stamp >> TIME_SHIFT and self._polled[own // self.warps]:
            kind = "unfenced_flag"
            cause += f"with no device-wide fence between that and line {self.lines[signal]}"
        else:
            cause += "and nothing orders the two blocks"
        does = "overwrites" if access.writes else "reads"
        message = f"race in {history.name}: {self.batch.describe(thread)} {does} bytes that {cause}"
        self.findings.add(kind, access.op, message)

    def _describe(self, stamp: int) -> tuple[str, int]:
        """Return the thread and the line of an access."""
        cluster, within = divmod(stamp & ACTOR, self._span)
        first, batch = next(pair for pair in reversed(self.timeline.batches) if pair[0] <= cluster)
        thread = (cluster - first) * 32 * self.warps + within % (32 * self.warps)
        return batch.describe(thread), self.lines[(stamp & ~IN_FLIGHT) >> TIME_SHIFT]

    def _check_proxy(self, access: _Access, stamps: Array) -> None:
        """Report an ordinary store of the cluster that no proxy fence has followed."""
        rows, columns = np.nonzero(stamps & ORDINARY)
        if not len(rows):
            return
        op, threads, history = access.op, access.threads[rows], access.history
        stamps, space = stamps[rows, columns], "shared" if history is self._shared else "global"
        clusters, within = np.divmod(stamps & ACTOR, self._span)
        fenced = self.known[threads.warp, _PROXIED[space] * self.warps + (within >> 5)]
        stale = (clusters == self._first + threads.cluster) & (stamps >> TIME_SHIFT > fenced)
        if stale.any():
            who, line = self._describe(int(stamps[stale.argmax()]))
            user = self.batch.describe(int(threads.ids[stale.argmax()]))
            does = "overwrites" if access.writes else "reads"
            message = f"{user} {does} bytes of {history.name} in the asynchronous proxy that {who} "
            message += f"stores at line {line}, with no fence.proxy.async between them"
            self.findings.add(
                f"{'wgmma_' * (op.opcode == 'wgmma')}missing_proxy_fence", op, message
            )

    def _fence(
        self, op: ptx.InstructionOp, threads: Threads, acquires: bool, releases: bool
    ) -> None:
        self.lines.append(op.line)
        far = _is_device_wide(op)
        for warp, rows in by_warp(threads):
            cluster = self._first + warp // self.warps
            if acquires:
                self._flags.acquire(warp, self.now, cluster, far)
            if releases:
                clock = self.known[warp, : 2 * self.warps].astype(np.int32).repeat(32)
                lanes = clock[warp % self.warps * 32 :][:32]
                if self._lanes is not None:
                    lanes[:] = np.maximum(lanes, self._lanes[threads.ids[rows]].max(axis=0))
                lanes[threads.lane[rows]] = self.now
                self._flags.release(warp, self.now, cluster, far, clock)

    def _use_flags(self, access: _Access, pieces: Array) -> None:
        op, threads, history, _, _, writes = access
        words, flags = set(op.modifiers), self._flags
        reads = any(result.first_use for result in op.results)
        if writes and words & {"release", "acq_rel"}:
            self._fence(op, threads, False, True)
        if history is not self._shared:
            clusters = np.unique(threads.cluster)
            if writes:
                self.timeline.signals |= dict.fromkeys((self._first + clusters).tolist(), self.now)
            if reads:
                history.observed[pieces], self._polled[clusters] = True, True
        if op.opcode == "st":
            history.messages[pieces] = 0
        if not (writes and flags.fenced) and not (reads and history.messages[pieces].any()):
            return
        for warp, rows in by_warp(threads):
            numbers = history.messages[pieces[rows]]
            if reads:
                flags.read(warp, self.now, numbers, bool(words & {"acquire", "acq_rel"}))
            if writes:
                history.messages[pieces[rows]] = flags.write(warp, numbers)


def _is_device_wide(op: ptx.InstructionOp) -> bool:
    return "cta" not in op.modifiers and "cluster" not in op.modifiers


def _may_hit_stale_cache(access: _Access) -> bool:
    """Return whether the access is a load that the multiprocessor's own cache may serve."""
    bypasses = access.strength or {"cg", "cv", "bulk"} & set(access.op.modifiers)
    return not access.writes and not bypasses
