"""The state of a batch's barriers and of its asynchronous operations."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .floats import Array
from .races import Races
from .threads import Batch, Fault, Threads, lane_mask

NAMED_BARRIERS = 16


class Barriers:
    """Warp, block and cluster barriers. A thread may go on when it is no longer `held`."""

    def __init__(self, batch: Batch, alive: Array, races: Races):
        self.batch, self.alive, self.races = batch, alive, races
        self.held = np.zeros(batch.size, np.bool_)
        self.awaited_lanes = np.zeros(batch.size, np.uint32)

        # A named barrier counts whole warps, once all their live threads have arrived.
        self.arriving_at = np.full(batch.size, -1, np.int8)
        self.waiting_at = np.full(batch.size, -1, np.int8)
        self.blocking = np.zeros(batch.size, np.bool_)
        self.expected = np.zeros((NAMED_BARRIERS, batch.blocks), np.int64)
        self.arrivals = np.zeros((NAMED_BARRIERS, batch.blocks, batch.warps_per_block), np.int64)
        self.clocks = races.new_clock(NAMED_BARRIERS, batch.blocks)
        self.vote = np.zeros(batch.size, np.bool_)
        self.true_votes = np.zeros(batch.size, np.int64)
        self.voters = np.zeros(batch.size, np.int64)

        self.cluster_arrivals = np.zeros(batch.size, np.int64)
        self.cluster_clocks = races.new_clock(len(batch.clusters))

    def sync_warp(self, threads: Threads, members: Array) -> None:
        if not threads.whole_warps:
            self.held[threads.ids] = members != 0
            self.awaited_lanes[threads.ids] = members
            self._settle_warps()

    def arrive(
        self, threads: Threads, barrier: Array, count: Array | None, blocking: bool, vote: Array
    ) -> None:
        threads.require(barrier < NAMED_BARRIERS, f"a block has only {NAMED_BARRIERS} barriers")
        if count is None:
            count = np.full(threads.count, self.batch.stride)
        fits = (count % 32 == 0) & (count > 0) & (count <= self.batch.stride)
        threads.require(fits, "the thread count is not a multiple of 32 within the block's size")
        self.expected[barrier, threads.block] = count // 32
        self.held[threads.ids] = True
        self.arriving_at[threads.ids] = barrier
        self.blocking[threads.ids] = blocking
        self.vote[threads.ids] = vote
        self._settle_named()

    def threads_exited(self) -> None:
        if self.held.any():
            self._settle_warps()
            self._settle_named()

    def arrive_cluster(self, threads: Threads) -> None:
        self.cluster_arrivals[threads.ids] += 1
        self.races.release(threads.warps, self.cluster_clocks, threads.warps // self.races.warps)

    def cluster_has_arrived(self, threads: Threads) -> Array:
        arrivals = np.where(self.alive, self.cluster_arrivals, 1 << 62)
        least = arrivals.reshape(len(self.batch.clusters), -1).min(axis=1)
        return least[threads.cluster] >= np.maximum(self.cluster_arrivals[threads.ids], 1)

    def _settle_warps(self) -> None:
        waiting = self.awaited_lanes != 0
        absent = np.repeat(lane_mask(self.alive & ~waiting), 32)
        done = waiting & (self.awaited_lanes & absent == 0)
        self.held[done] = False
        self.awaited_lanes[done] = 0

    def _settle_named(self) -> None:
        pending = np.flatnonzero(self.arrivals.any(axis=(1, 2)))
        arriving = np.flatnonzero(np.bincount(self.arriving_at + 1)[1:])
        for barrier in np.union1d(pending, arriving).tolist():
            while self._admit(barrier):
                pass

    def _admit(self, barrier: int) -> bool:
        """Count the warps that have arrived. Returns whether the barrier completes anywhere."""
        batch, arrivals = self.batch, self.arrivals[barrier]
        shape = (batch.blocks, batch.warps_per_block, 32)
        here, alive = (self.arriving_at == barrier).reshape(shape), self.alive.reshape(shape)
        live = alive.any(axis=2)
        new = live & (here == alive).all(axis=2)
        room = self.expected[barrier] - arrivals.sum(axis=1)
        new &= new.cumsum(axis=1) <= room[:, None]
        arrivals += new
        warps = np.flatnonzero(new)
        self.races.release(warps, self.clocks[barrier], warps // batch.warps_per_block)
        counted = (here & new[:, :, None]).reshape(-1)
        self.arriving_at[counted] = -1
        self.waiting_at[counted & self.blocking] = barrier
        self.held[counted & ~self.blocking] = False

        # Warps that have exited hold up no barrier.
        total = arrivals.sum(axis=1)
        full = (total >= self.expected[barrier]) | ((arrivals > 0) | ~live).all(axis=1)
        full &= total > 0
        leaving = Threads(
            batch, np.flatnonzero((self.waiting_at == barrier) & np.repeat(full, batch.stride))
        )
        self.true_votes[leaving.ids] = np.bincount(leaving.block, self.vote[leaving.ids])[
            leaving.block
        ]
        self.voters[leaving.ids] = np.bincount(leaving.block)[leaving.block]
        self.races.acquire(leaving.warps, self.clocks[barrier, leaving.warps // shape[1]])
        self.waiting_at[leaving.ids] = -1
        self.held[leaving.ids] = False
        arrivals[full] = 0
        self.clocks[barrier, full] = 0
        return bool(full.any())


@dataclass
class MBarrier:
    """One `mbarrier` object."""

    expected: int
    pending: int
    clock: Array
    """What the threads that have arrived know."""
    completed_clock: Array
    phase: int = 0
    transactions: int = 0
    copies: list[Array] = field(default_factory=list[Array])
    """The offsets of the 16-byte pieces that bulk copies have written in this phase."""
    completed_copies: list[Array] = field(default_factory=list[Array])

    def update(self, thread: int, arrivals: int = 0, transactions: int = 0) -> None:
        self.transactions += transactions
        self.pending -= arrivals
        if self.pending < 0:
            raise Fault("more threads arrive at the mbarrier than it expects", thread)
        if self.pending == 0 == self.transactions:
            self.phase += 1
            self.pending = self.expected
            self.completed_clock = self.clock.copy()
            self.completed_copies += self.copies
            self.copies = []


class AsyncGroups:
    """Asynchronous operations of one kind, which threads commit in groups and then wait for."""

    def __init__(self, batch: Batch):
        self.committed = np.zeros(batch.size, np.int64)
        self.pending: list[tuple[Threads, Array, Array, Callable[[Threads, Array], None]]] = []

    def issue(
        self, threads: Threads, offsets: Array, finish: Callable[[Threads, Array], None]
    ) -> None:
        self.pending.append((threads, offsets, self.committed[threads.ids], finish))

    def commit(self, threads: Threads) -> None:
        self.committed[threads.ids] += 1

    def wait(self, threads: Threads, keep: int) -> None:
        """Finish all but the last `keep` groups; with -1, also what is not yet committed."""
        limit = np.zeros_like(self.committed)
        limit[threads.ids] = self.committed[threads.ids] - keep
        pending, self.pending = self.pending, []
        for owners, offsets, group, finish in pending:
            done = group < limit[owners.ids]
            if done.all():
                finish(owners, offsets)
            elif done.any():
                finish(owners[done], offsets[done])
                self.pending.append((owners[~done], offsets[~done], group[~done], finish))
            else:
                self.pending.append((owners, offsets, group, finish))
