"""The plan for one scheduling region: its stages, and the batches of wgmma that read each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .panels import Chain, Panel, split_evenly
from .resources import SLOT_ALIGNMENT
from .scheduling import SchedulingRegion
from .staging import Stage, Tile
from .target import SM90
from .threads import ThreadGroups

_Item = TypeVar("_Item")
INTEGERS = ("s8", "u8")


@dataclass(frozen=True, eq=False)
class Batch:
    """The wgmma of one commit group: one row of a tile, or a part of it."""

    tile: Tile
    row: int
    columns: Sequence[int]
    steps: Sequence[int]

    @property
    def chains(self) -> list[Chain]:
        return [self.tile.panel.rows[self.row][column] for column in self.columns]

    @property
    def registers(self) -> int:
        return len(self.columns) * self.tile.panel.fragment_registers

    def split(self, registers: Sequence[_Item]) -> list[Sequence[_Item]]:
        """Split an accumulator's registers by chain."""
        return list(split_evenly(registers, self.tile.panel.fragment_registers))

    def last_position(self, region: SchedulingRegion) -> int:
        return max(region.position[chain[self.steps[-1]]] for chain in self.chains)

    def instruction(self) -> tuple[str, tuple[int, ...]]:
        """
        Return the mnemonic and the operands after scale-d, which negate and transpose nothing.
        """
        old = self.tile.panel.multiply
        k, a, b = (16, "f16", "f16") if self.tile.widened else (old.k, old.a_type, old.b_type)
        saturate = ".satfinite" if "satfinite" in old.mnemonic else ""
        shape = f"m64n{8 * len(self.columns)}k{k}"
        modes = () if a in INTEGERS else (1, 1, 0) if k == 16 else (1, 1)
        return f"wgmma.mma_async.sync.aligned.{shape}{saturate}.{old.d_type}.{a}.{b}", modes


@dataclass(eq=False)
class Plan:
    region: SchedulingRegion
    groups: ThreadGroups
    panels: list[Panel]
    stages: list[Stage]
    prefetches: bool
    """Whether the region is a loop in which each iteration fetches the first stage of the next."""
    partial_registers: int
    """How many registers may hold the partial sums of widened tiles."""

    @property
    def slot_bytes(self) -> int:
        size = max(stage.size for stage in self.stages)
        return size + -size % SLOT_ALIGNMENT

    @property
    def group_bytes(self) -> int:
        return self.slot_bytes * (2 if self.prefetches or len(self.stages) > 1 else 1)

    def batches(self, stage: Stage) -> Iterator[Batch]:
        for tile in stage.tiles:
            panel = tile.panel
            runs: list[Sequence[int]] = [range(panel.columns)]
            steps = SM90.steps_in_flight
            if tile.widened:
                runs = list(
                    split_evenly(runs[0], self.partial_registers // panel.fragment_registers)
                )
                steps = min(
                    steps, self.partial_registers // (len(runs[0]) * panel.fragment_registers)
                )
            elif panel.multiply.a_type in INTEGERS and panel.columns % 2 and panel.columns > 3:
                runs = [runs[0][:-1], runs[0][-1:]]  # Past 32, n must be a multiple of 16.
            for row in range(len(panel.rows)):
                for some_steps in split_evenly(tile.steps, steps):
                    yield from (Batch(tile, row, columns, some_steps) for columns in runs)
