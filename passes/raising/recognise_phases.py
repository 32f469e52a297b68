"""`recognise-phases`: instructions to tile ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analyses.elements.graph import is_floating
from ...analyses.elements.kernel import Kernel
from ...analyses.idioms.activations import Activation
from ...analyses.idioms.find import find_idioms
from ...analyses.idioms.idiom import Idiom
from ...analyses.idioms.results import Epilogue, Fact, FoundIdiom, NearMiss, Reading
from ...analyses.limits import block_shape
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx, tile
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import without_traceback
from ..cleanup.contraction import keep_apart
from ..cleanup.inline import InlinePass
from .debug_lines import drop_unused_locations
from .describe import describe
from .grouping import Grouping, name_epilogues, runs
from .plan import Plan
from .rewrite import Rewrite


def raise_function(
    function: ptx.FuncOp, block: Shape | None = None, activations: Sequence[Activation] = ()
) -> Reading:
    """
    Raises what it understands, in place. The block's shape can change which idioms are named, but
    never what the result computes. A function is left alone if it has tile ops already, or another
    dialect's op with a region, whose uses of values could not be followed.
    """
    floating = list(filter(is_floating, function.operations()))
    idioms: list[Idiom] = []
    epilogues: list[Epilogue] = []
    if floating and not any(
        isinstance(op, tile.TileOp) or op.regions for op in function.operations()
    ):
        with collector_paused():
            keep_apart(function, local=True)
            kernel = Kernel(function, block)
            idioms = find_idioms(kernel, activations)
            rewrite = Rewrite(Plan(kernel, idioms))
            rewrite.run()
            if rewrite.removed:
                drop_unused_locations(function)
            grouping = Grouping(rewrite.families.idiom, rewrite.families.lines)
            for run in runs(function):
                grouping.fuse(run)
            found = runs(function)
            epilogues = [describe(run, grouping.idiom, grouping.lines) for run in found]
            for run in found:
                grouping.name_idioms(run)
            name_epilogues(function)
    left = [list(ops) for kept, ops in groupby(floating, lambda op: op.parent is not None) if kept]
    return Reading(
        tuple(_found(idiom) for idiom in idioms if not idiom.fault),
        tuple(NearMiss(i.kind, i.lines, i.fault, i.partial) for i in idioms if i.fault),
        tuple(epilogues),
        len(floating),
        len(floating) - sum(map(len, left)),
        tuple((ptx.position(ops[0]).line, ptx.position(ops[-1]).line) for ops in left),
    )


def _found(idiom: Idiom) -> FoundIdiom:
    facts = tuple(Fact(*fact) for fact in idiom.facts.items())
    return FoundIdiom(idiom.kind, idiom.lines, idiom.formula, idiom.axis, idiom.width, facts)


@dataclass(frozen=True)
class RecognisePhasesPass(ModulePass):
    """Raises GEMMs, their loads and stores, and the arithmetic between them to the tile dialect."""

    name = "recognise-phases"

    activations: ClassVar[tuple[Activation, ...]] = ()
    """What a subclass wants named beside the built-in activations."""

    block: tuple[int, ...] = ()
    """The block's shape, for sums across warps in kernels that do not state it."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_traceback():
            block = block_shape(self.block) if self.block else None
            InlinePass().apply(ctx, op)
            for function in ptx.functions_in(op):
                raise_function(function, block, self.activations)
