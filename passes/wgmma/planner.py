"""Plans the rewrite of each scheduling region, without changing the IR."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from ...analyses.gemm.chains import Chains
from ...analyses.symbolic.addresses import Addresses
from ...analyses.symbolic.thread_block import WARPGROUP
from ...dialects import ptx
from ...dialects.fragments import FP8
from . import profit
from .dependences import Dependences
from .iterations import can_prefetch
from .options import Options, Refusal
from .panels import Panel, find_panels, split_evenly
from .plan import INTEGERS, Plan
from .resources import SLOT_ALIGNMENT, Resources
from .scheduling import SchedulingRegion, find_regions
from .sources import FragmentSlice, Sources
from .staging import FRAGMENT_BYTES, Stager, Tile
from .target import SM90
from .threads import ThreadGroups
from .transposition import can_transpose

_Slices = dict[ptx.MmaOp, FragmentSlice]


def _check_instruction(op: ptx.MmaOp) -> None:
    multiply = op.multiply
    if (
        multiply is None
        or multiply.sparse
        or (multiply.m, len(op.a), len(op.b)) != (16, 4, 2)
        or multiply.a_type not in ("f16", "bf16", "tf32", *FP8, *INTEGERS)
        or multiply.c_type != multiply.d_type
    ):
        raise Refusal(f"wgmma has no form of {op.mnemonic}")
    if op.guard is not None:
        raise Refusal("the multiply is guarded")


class Planner:
    def __init__(self, function: ptx.FuncOp, options: Options):
        self.options = options
        self.addresses = Addresses(function, options.block)
        self.memory = Dependences(self.addresses)
        self.chains = Chains(function, self.addresses.flow)
        self.resources = Resources(self.memory, options.shared_bytes)
        self.refusals: dict[ptx.MatrixOp, str] = {}
        self.regions = [
            region
            for block in self.addresses.flow.order
            for region in find_regions(block, self.memory, self.chains)
        ]

    def plans(self, known_to_pay: Collection[ptx.MatrixOp]) -> Iterator[Plan]:
        for region in self.regions:
            try:
                yield from self._plan(region, known_to_pay)
            except Refusal as refusal:
                for op in region.mmas:
                    self.refusals.setdefault(op, str(refusal))

    def transposable(self, region: SchedulingRegion) -> list[Panel]:
        """Return the panels whose warps share A but not B."""
        try:
            groups = self._groups(region)[-1]
        except Refusal:
            return []
        sources = Sources(region, self.memory)
        chosen: set[ptx.MmaOp] = set()
        for op in region.mmas:
            with suppress(Refusal):
                _check_instruction(op)
                if not all(
                    map(self.addresses.uniformity(groups.members).is_uniform_per_lane, op.b)
                ):
                    sources.slice_of(op.a, groups)
                    chosen.add(op)
        return [x for x in find_panels(region, chosen, fit=False) if can_transpose(x, region)]

    def _plan(
        self, region: SchedulingRegion, known_to_pay: Collection[ptx.MatrixOp]
    ) -> Iterator[Plan]:
        sources = Sources(region, self.memory)
        groups, slices, refusals = max(
            (self._slices(groups, sources) for groups in self._groups(region)),
            key=lambda found: len(found[1]),
        )
        self.refusals.update(refusals)
        panels = [
            panel
            for panel in find_panels(region, slices)
            if self.options.force or panel.ops[0] in known_to_pay or self._pays(panel, slices)
        ]
        if not panels:
            return

        loop = self.addresses.flow.loop_of(region.block)
        room = self.resources.room_for(groups) // 2 // SLOT_ALIGNMENT * SLOT_ALIGNMENT
        most_bytes = min(room, SM90.stage_bytes)
        tiles = [tile for panel in panels for tile in self._tiles(panel, most_bytes)]
        if loop is None and sum(tile.size + SLOT_ALIGNMENT for tile in tiles) <= 2 * most_bytes:
            most_bytes *= 2  # One stage takes the room of both slots.
            tiles = [tile for panel in panels for tile in self._tiles(panel, most_bytes)]
        stages = Stager(self.memory, groups, slices).stages(tiles, most_bytes)
        written = any(self.memory.writers(x) for stage in stages for x in stage.loads)
        prefetches = (
            region.is_whole_block and not written and can_prefetch(region.block, stages[0].inputs)
        )
        if not self.options.force:
            profit.check_region(panels, slices[panels[0].ops[0]], prefetches)
        threads = self.addresses.block.count
        plan = Plan(
            region,
            groups,
            panels,
            stages,
            prefetches,
            profit.partial_registers(threads),
        )
        repeats = loop is not None and (not prefetches or loop.parent is not None)
        self.resources.reserve(groups, plan.group_bytes, repeats or written)
        yield plan

    def _groups(self, region: SchedulingRegion) -> list[ThreadGroups]:
        """Return the legal ways to group the threads that run the region, largest groups first."""
        instructions = (op for op in region.ops if isinstance(op, ptx.InstructionOp))
        start = next((op for op in instructions if op.guard is None), region.mmas[0])
        threads = self.addresses.threads(start)
        members = np.flatnonzero(threads)
        first, count = int(members[0]) if members.size else 0, len(members)
        if not count or first % WARPGROUP or count % WARPGROUP or members[-1] != first + count - 1:
            who = f"{count} threads" if threads.all() else self.addresses.block.describe(threads)
            raise Refusal(f"it is run by {who}, not by whole, consecutive warpgroups")
        ways = [
            ThreadGroups(first, size, count // size) for size in dict.fromkeys((count, WARPGROUP))
        ]
        uniformity = self.addresses.uniformity
        if not (ways := [x for x in ways if uniformity(x.members).reach_together(start)]):
            raise Refusal("the warps of a warpgroup may not reach it together")
        if not (ways := [x for x in ways if uniformity(x.members).are_in_step(start)]):
            raise Refusal(
                "the warps of a warpgroup wait at different barriers before it, or on a lock"
            )
        return ways

    def _slices(
        self, groups: ThreadGroups, sources: Sources
    ) -> tuple[ThreadGroups, _Slices, dict[ptx.MatrixOp, str]]:
        slices: _Slices = {}
        refusals: dict[ptx.MatrixOp, str] = {}
        for op in sources.region.mmas:
            try:
                _check_instruction(op)
                slices[op] = sources.slice_of(op.b, groups)
            except Refusal as refusal:
                refusals[op] = str(refusal)
        return groups, slices, refusals

    def _pays(self, panel: Panel, slices: _Slices) -> bool:
        b_slice = slices[panel.ops[0]]
        from_shared = self.memory.accesses(b_slice.loads[0])[0].space == "shared"
        try:
            profit.check_panel(panel, b_slice, from_shared, self.options.numerics)
        except Refusal as refusal:
            self.refusals.update(dict.fromkeys(panel.ops, str(refusal)))
            return False
        return True

    def _tiles(self, panel: Panel, most_bytes: int) -> Iterator[Tile]:
        widened = self.options.numerics == "exact" and panel.multiply.b_type in FP8
        step_bytes = panel.columns * FRAGMENT_BYTES * (1 + widened)
        if (most := most_bytes // step_bytes) == 0:
            raise Refusal(f"shared memory has no room for two stages of {step_bytes} bytes")
        # Multiples of four steps make rows of 128 bytes.
        unit = 4 if most >= 4 and panel.steps % 4 == 0 else 1
        for steps in split_evenly(range(panel.steps), most, unit):
            yield Tile(panel, range(steps[0], steps[-1] + 1), widened)
