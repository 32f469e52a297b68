"""Decides what becomes of each stretch, without changing it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from ...analyses.symbolic.addresses import Addresses
from ...dialects import ptx
from ...dialects.fragments import FP8
from . import profit
from .dependences import Dependences
from .iterations import can_look_ahead
from .options import Options, Refusal
from .panels import Panel, evenly, find_panels
from .plan import INTEGERS, Plan
from .resources import SLOT_ALIGNMENT, Resources
from .scheduling import Stretch, find_stretches
from .sources import Recipe, Sources
from .staging import FRAGMENT_BYTES, Stager, Tile
from .threads import WARPGROUP, Teams
from .transposition import can_transpose

_STAGE_BYTES = 20 * 1024
"""Larger stages need fewer barriers, but more registers for the loads that are under way."""

_Recipes = dict[ptx.MmaOp, Recipe]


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
        self.resources = Resources(self.memory, options.shared_bytes)
        self.refusals: dict[ptx.MatrixOp, str] = {}
        self.stretches = [
            stretch
            for block in self.addresses.flow.order
            for stretch in find_stretches(block, self.memory)
        ]

    def plans(self, known_to_pay: Collection[ptx.MatrixOp]) -> Iterator[Plan]:
        for stretch in self.stretches:
            try:
                yield from self._plan(stretch, known_to_pay)
            except Refusal as refusal:
                for op in stretch.multiplies:
                    self.refusals.setdefault(op, str(refusal))

    def transposable(self, stretch: Stretch) -> list[Panel]:
        """The panels whose warps share A but not B."""
        try:
            teams = self._teams(stretch)[-1]
        except Refusal:
            return []
        sources = Sources(stretch, self.memory)
        chosen: set[ptx.MmaOp] = set()
        for op in stretch.multiplies:
            with suppress(Refusal):
                _check_instruction(op)
                if not all(map(self.addresses.uniformity(teams.members).is_uniform_per_lane, op.b)):
                    sources.recipe(op.a, teams)
                    chosen.add(op)
        return [x for x in find_panels(stretch, chosen, fit=False) if can_transpose(x, stretch)]

    def _plan(self, stretch: Stretch, known_to_pay: Collection[ptx.MatrixOp]) -> Iterator[Plan]:
        sources = Sources(stretch, self.memory)
        teams, recipes, refusals = max(
            (self._recipes(teams, sources) for teams in self._teams(stretch)),
            key=lambda found: len(found[1]),
        )
        self.refusals.update(refusals)
        panels = [
            panel
            for panel in find_panels(stretch, recipes)
            if self.options.force or panel.ops[0] in known_to_pay or self._pays(panel, recipes)
        ]
        if not panels:
            return

        loop = self.addresses.flow.loop_of(stretch.block)
        room = self.resources.room_for(teams) // 2 // SLOT_ALIGNMENT * SLOT_ALIGNMENT
        most_bytes = min(room, _STAGE_BYTES)
        tiles = [tile for panel in panels for tile in self._tiles(panel, most_bytes)]
        if loop is None and sum(tile.size + SLOT_ALIGNMENT for tile in tiles) <= 2 * most_bytes:
            most_bytes *= 2  # One stage takes the room of both slots.
            tiles = [tile for panel in panels for tile in self._tiles(panel, most_bytes)]
        stages = Stager(self.memory, teams, recipes).stages(tiles, most_bytes)
        written = any(self.memory.writers(x) for stage in stages for x in stage.loads)
        looks_ahead = (
            stretch.is_whole_block
            and not written
            and can_look_ahead(stretch.block, stages[0].inputs)
        )
        if not self.options.force:
            profit.check_stretch(panels, recipes[panels[0].ops[0]], looks_ahead)
        threads = self.addresses.block.count
        plan = Plan(
            stretch,
            teams,
            panels,
            stages,
            looks_ahead,
            profit.partial_registers(threads),
        )
        repeats = loop is not None and (not looks_ahead or loop.parent is not None)
        self.resources.reserve(teams, plan.team_bytes, repeats or written)
        yield plan

    def _teams(self, stretch: Stretch) -> list[Teams]:
        """For each way to form teams of the threads that get here, the largest teams first."""
        instructions = (op for op in stretch.ops if isinstance(op, ptx.InstructionOp))
        start = next((op for op in instructions if op.guard is None), stretch.multiplies[0])
        threads = self.addresses.threads(start)
        members = np.flatnonzero(threads)
        first, count = int(members[0]) if members.size else 0, len(members)
        if not count or first % WARPGROUP or count % WARPGROUP or members[-1] != first + count - 1:
            who = f"{count} threads" if threads.all() else self.addresses.block.describe(threads)
            raise Refusal(f"it is run by {who}, not by whole, consecutive warpgroups")
        ways = [Teams(first, size, count // size) for size in dict.fromkeys((count, WARPGROUP))]
        uniformity = self.addresses.uniformity
        if not (ways := [x for x in ways if uniformity(x.members).reach_together(start)]):
            raise Refusal("the warps of a warpgroup may not reach it together")
        if not (ways := [x for x in ways if uniformity(x.members).are_in_step(start)]):
            raise Refusal(
                "the warps of a warpgroup wait at different barriers before it, or on a lock"
            )
        return ways

    def _recipes(
        self, teams: Teams, sources: Sources
    ) -> tuple[Teams, _Recipes, dict[ptx.MatrixOp, str]]:
        recipes: _Recipes = {}
        refusals: dict[ptx.MatrixOp, str] = {}
        for op in sources.stretch.multiplies:
            try:
                _check_instruction(op)
                recipes[op] = sources.recipe(op.b, teams)
            except Refusal as refusal:
                refusals[op] = str(refusal)
        return teams, recipes, refusals

    def _pays(self, panel: Panel, recipes: _Recipes) -> bool:
        recipe = recipes[panel.ops[0]]
        from_shared = self.memory.accesses(recipe.loads[0])[0].space == "shared"
        try:
            profit.check_panel(panel, recipe, from_shared, self.options.numerics)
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
        for steps in evenly(range(panel.steps), most, unit):
            yield Tile(panel, range(steps[0], steps[-1] + 1), widened)
