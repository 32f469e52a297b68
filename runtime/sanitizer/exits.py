"""Finds blocks that exit while another block, or a copy, still uses their shared memory."""

from dataclasses import dataclass

import numpy as np

from ...dialects import ptx
from ..emulator.floats import Array
from ..emulator.threads import Batch, Threads
from .findings import Findings

_KIND = "exit_while_in_use"


@dataclass
class _Copy:
    """A bulk copy from one block's shared memory to another's."""

    line: int
    source: int
    target: int
    landed: int = 0
    """When the target saw it complete."""


class Exits:
    """`known`, `lines` and `alive` are the race check's, which keeps them up to date."""

    def __init__(
        self,
        batch: Batch,
        known: Array,
        lines: list[int],
        alive: Array,
        stride: int,
        findings: Findings,
    ):
        self._batch, self._known, self._lines, self._alive = batch, known, lines, alive
        self._warps = batch.warps_per_block * batch.cluster_size
        self._stride, self._findings = stride, findings
        self._times = np.zeros((self._batch.blocks, self._warps), np.int64)
        """For each block, when each warp of the other blocks last used its shared memory."""
        self._visitors = np.zeros_like(self._times)
        self._copies: dict[int, _Copy] = {}
        """By the offset at which they start to write."""

    def visit(self, op: ptx.InstructionOp, threads: Threads, offsets: Array) -> None:
        """Note an access to shared memory that has just been made."""
        batch, blocks = self._batch, offsets // self._stride
        if not (remote := blocks != threads.block).any():
            return
        threads, blocks = threads[remote], blocks[remote]
        place = blocks, threads.warp % self._warps
        self._times[place], self._visitors[place] = len(self._lines) - 1, threads.ids
        gone = ~self._alive.reshape(batch.blocks, -1).max(axis=1)[blocks]
        if gone.any():
            who = batch.describe(int(threads.ids[gone.argmax()]))
            rank = blocks[gone.argmax()] % batch.cluster_size
            message = f"{who} uses the shared memory of the block of rank {rank}, which has exited"
            self._findings.add(_KIND, op, message)

    def copy(self, op: ptx.InstructionOp, source: int, offset: int) -> None:
        """Note a bulk copy from a block's shared memory to this offset."""
        if offset // self._stride != source:
            self._copies[offset] = _Copy(op.line, source, offset // self._stride)

    def land(self, offsets: Array) -> None:
        if copy := self._copies.get(int(offsets[0])):
            self._lines.append(copy.line)
            copy.landed = len(self._lines) - 1

    def exit(self, op: ptx.InstructionOp, threads: Threads, reading: Array) -> None:
        """Check the blocks that these threads end. `reading` has the line of a read in flight."""
        batch, left = self._batch, self._alive.copy()
        left[threads.ids] = False
        ended = ~left.reshape(batch.blocks, -1).max(axis=1)[threads.block]
        blocks, rows = np.unique(threads.block[ended], return_index=True)
        for block, thread in zip(blocks.tolist(), threads.ids[ended][rows].tolist(), strict=True):
            if cause := self._use_of(block, int(reading[block])):
                message = f"the block exits with {batch.describe(thread)}, while {cause}"
                self._findings.add(_KIND, op, message)

    def _use_of(self, block: int, reading: int) -> str:
        batch = self._batch
        clocks = self._known.reshape(batch.blocks, batch.warps_per_block, -1)
        clock = clocks[block].max(axis=0)[: self._warps]
        if (late := self._times[block] > clock).any():
            who = batch.describe(int(self._visitors[block, late.argmax()]))
            line = self._lines[int(self._times[block, late.argmax()])]
            return f"{who} may still use its shared memory at line {line}"
        by_rank = clock.reshape(batch.cluster_size, -1).max(axis=1)
        for copy in self._copies.values():
            seen = 0 < copy.landed <= by_rank[copy.target % batch.cluster_size]
            reading = copy.line if copy.source == block and not seen else reading
        return f"line {reading} may still read its shared memory" if reading else ""
