"""How the lanes of a warp meet to exchange values, also from different instructions.

From sm_70 on, a `shfl.sync`, `vote.sync`, `match.sync` or `redux.sync` waits for the lanes of its
mask to run any instruction with the same modifiers and the same mask.
"""

from typing import NamedTuple

import numpy as np

from .floats import Array
from .threads import Threads, lane_flags, lane_mask


class Offers(NamedTuple):
    """The values that some threads find in their warps."""

    table: Array
    """Rows of a value for each lane, with zeros for the lanes that are not present."""
    rows: Array
    """The row of each thread."""
    present: Array
    """The mask of the lanes that each thread has met."""


class Exchanges:
    def __init__(self, alive: Array):
        self.alive = alive
        self._kinds: dict[str, int] = {}
        self._waiting = np.zeros(len(alive), np.int64)
        """The kind of instruction above the member mask, or zero for a thread that is at none."""
        self._offered = np.zeros(len(alive), np.uint64)
        self._met = np.zeros(len(alive), np.uint32)
        """For a thread that may go on, the lanes that it has met."""
        self._found = np.zeros((len(alive), 32), np.uint64)
        self._unsettled = False
        """Whether any thread may have an entry in the arrays above."""
        self.present = np.zeros(0, np.uint32)
        """For observers: `Offers.present` of the latest exchange."""

    def is_trivial(self, threads: Threads) -> bool:
        """Return whether the threads are whole warps that have nobody to wait for."""
        return threads.whole_warps and not self._unsettled

    def arrive(self, threads: Threads, mnemonic: str, members: Array, values: Array) -> Array:
        """Offer values, unless that has been done, and return which threads may go on."""
        self._unsettled = True
        new = self._met[threads.ids] == 0
        if not new.any():
            return ~new
        here, members = threads[new], members[new]
        keys = self._kinds.setdefault(mnemonic, len(self._kinds) + 1) << 32 | members.astype(int)
        self._waiting[here.ids], self._offered[here.ids] = keys, values[new]
        alike = self._waiting.reshape(-1, 32)[here.warp] == keys[:, None]
        present = lane_mask(alike) | here.active
        done = members & lane_mask(self.alive)[here.warp] & ~present == 0
        # The lanes that are met leave with the same values, wherever they wait.
        rows, lanes = np.nonzero(alike & done[:, None] & lane_flags(members & ~here.active))
        ids = np.concatenate((here.ids[done], 32 * here.warp[rows] + lanes))
        masks = np.concatenate((present[done], present[rows]))
        self._found[ids] = self._offered.reshape(-1, 32)[ids >> 5] * lane_flags(masks)
        self._met[ids], self._waiting[ids] = masks, 0
        return self._met[threads.ids] != 0

    def take(self, threads: Threads, values: Array) -> Offers:
        """Return what threads that may go on have found. `values` are their own."""
        if self.is_trivial(threads):
            offers = Offers(threads.by_warp(values), threads.row, threads.active)
        else:
            table = self._found[threads.ids].astype(values.dtype)
            offers = Offers(table, np.arange(threads.count), self._met[threads.ids])
            self._met[threads.ids] = 0
            self._unsettled = bool(self._met.any() or self._waiting.any())
        self.present = offers.present
        return offers
