"""Finds the accesses that spend most of shared memory's time on bank conflicts."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...dialects import ptx
from ..emulator.floats import Array
from ..emulator.observer import Access
from .findings import Findings
from .matrices import moved_fragment

BANKS = 32
HEAVY = 8
"""The least number of ways that is reported."""
_LEAST_SHARE = 0.25
"""Of all passes through shared memory, the part that heavy conflicts must add."""
_SAMPLES = 4
_SAMPLED_ACCESSES = 1024


@dataclass
class _Tally:
    bytes: int = 0
    samples: int = 0
    passes: int = 0
    """In the samples, as are `groups`: the lanes that one pass would serve without a conflict."""
    groups: int = 0
    worst: tuple[int, str] = (0, "")

    @property
    def ways(self) -> float:
        return self.passes / self.groups if self.groups else 1


class BankConflicts:
    def __init__(self) -> None:
        self._tallies: defaultdict[ptx.InstructionOp, _Tally] = defaultdict(_Tally)

    def accessed(self, access: Access) -> None:
        op, tally = access.op, self._tallies[access.op]
        tally.bytes += access.threads.count * max(access.size, 4 * (op.opcode != "wmma"))
        by_lanes = op.opcode in ("ld", "st", "ldmatrix", "stmatrix", "cp", "atom", "red")
        if tally.samples >= _SAMPLES or "bulk" in op.modifiers:
            return
        ids, places, size = access.threads.ids, access.places, access.size
        if by_lanes:
            groups = ids // min(32, 4 * BANKS // size)
        elif op.opcode == "wmma" and size == 2 and {"a", "b"} & set(op.modifiers):
            # These become ldmatrix, which reads 16 bytes of eight lines at a time.
            fragment, lines = moved_fragment(op.form)
            length = fragment.shape[1] * fragment.shape[2] // lines
            ids, places, size = ids[::length], places[::length], 16
            groups = np.arange(len(ids)) // 8
        else:
            return
        groups, places = groups[:_SAMPLED_ACCESSES], places[:_SAMPLED_ACCESSES]
        numbers, ways = _ways(groups, places // max(size, 4), min(BANKS, 4 * BANKS // size))
        tally.samples += 1
        tally.passes += int(ways.sum())
        tally.groups += len(ways)
        if ways.max() > tally.worst[0]:
            thread = int(ids[np.searchsorted(groups, numbers[ways.argmax()])])
            tally.worst = int(ways.max()), access.threads.batch.describe(thread)

    def report(self, findings: Findings) -> None:
        heavy = {op: tally for op, tally in self._tallies.items() if tally.ways >= HEAVY}
        total = sum(tally.bytes * tally.ways for tally in self._tallies.values())
        added = sum(tally.bytes * (tally.ways - 1) for tally in heavy.values())
        for op, tally in heavy.items() if added >= _LEAST_SHARE * total else ():
            ways, who = tally.worst
            message = f"{who} meets a bank conflict of {ways} ways; those of {HEAVY} ways or more "
            message += f"take {added / total:.0%} of the passes through shared memory"
            findings.add("bank_conflict", op, message, "warning")


def _ways(groups: Array, slots: Array, banks: int) -> tuple[Array, Array]:
    """Return each group, and the most distinct slots that it needs from one bank."""
    numbers, groups = np.unique(groups, return_inverse=True)
    pairs = np.unique(groups << 32 | slots)
    counts = np.bincount((pairs >> 32) * banks + pairs % banks, minlength=len(numbers) * banks)
    return numbers, counts.reshape(-1, banks).max(axis=1)
