"""What the race checks of all batches of a launch share."""

from collections.abc import Collection
from functools import cache
from typing import TypeAlias

import numpy as np

from ..emulator.threads import Batch
from .findings import Findings
from .flags import NOTHING, Knowledge
from .history import History
from .polls import polls_of

_MESSAGES_BETWEEN_SWEEPS = 256

Doubts: TypeAlias = dict[int, tuple[str, set[int]]]
"""
Loads from global memory that race with a store of their own block, by line: the cause, and the
threads by their numbers in the grid. Compilers let spare warps load what they never use, so these
are faults only if an output depends on them.
"""


class Timeline:
    def __init__(self, findings: Findings, written: Collection[str]):
        self.findings = findings
        self.written = written
        """The buffers that are known to be written. Only so many reads of others are kept."""
        self.lines = [0]
        self.batches: list[tuple[int, Batch]] = []
        """Each batch, after the number of its first cluster."""
        self.buffers: dict[int, History] = {}
        self.messages: list[Knowledge] = [NOTHING]
        self._kept = 0
        self.signals: dict[int, int] = {}
        """For each cluster, the time of its last strong write to global memory."""
        self.polls_of = cache(polls_of)
        self.loads: set[int] = set()
        """The lines of `ld`."""
        self.doubts: Doubts = {}

    def start(self, batch: Batch) -> int:
        """Begin a batch, and return the number of its first cluster."""
        first = self.batches[-1][0] + len(self.batches[-1][1].clusters) if self.batches else 0
        self.batches.append((first, batch))
        if len(self.messages) > self._kept + _MESSAGES_BETWEEN_SWEEPS:
            # A counter that all blocks add to leaves a message for each, and each longer.
            held = [h.messages[h.messages != 0] for h in self.buffers.values() if h.is_written]
            numbers = np.unique(np.concatenate([np.zeros(1, np.int32), *held]))
            self.messages[:] = [self.messages[int(number)] for number in numbers]
            for history in self.buffers.values():
                used = np.flatnonzero(history.messages)
                history.messages[used] = np.searchsorted(numbers, history.messages[used])
            self._kept = len(numbers)
        return first

    def incomplete_buffers(self) -> set[str]:
        """Return the buffers whose reads were dropped before they turned out to be written."""
        return {h.name for h in self.buffers.values() if h.is_written and h.has_lost_reads}
