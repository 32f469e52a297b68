"""`recognise-phases`: instructions to tile ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analyses.elements.graph import is_floating
from ...analyses.elements.kernel import Kernel
from ...analyses.idioms.find import find_idioms
from ...analyses.idioms.functions import Activation
from ...analyses.idioms.reading import read_idioms
from ...analyses.idioms.results import Reading
from ...analyses.idioms.staged_results import staged_results
from ...analyses.limits import block_shape
from ...analyses.symbolic.thread_block import Shape
from ...dialects import ptx, tile
from ...dialects.bulk import collector_paused
from ...dialects.diagnostics import without_traceback
from ..cleanup.contraction import keep_apart
from ..cleanup.inline import InlinePass
from .branches import flatten_arithmetic
from .debug_lines import drop_unused_locations
from .grouping import fuse, name_epilogues, name_idioms, runs
from .names import check_names, seal
from .plan import Plan
from .rewrite import Rewrite


def recognise(
    function: ptx.FuncOp, block: Shape | None = None, activations: Sequence[Activation] = ()
) -> None:
    """
    Raise what is understood of a function, in place. The block's shape can change which idioms are
    named, but never what the result computes.

    A function that has tile ops already only has its names checked. One that has another dialect's
    op with a region is left alone, since the uses of its values could not be followed.
    """
    ops = list(function.operations())
    others = [op for op in ops if not isinstance(op, ptx.InstructionOp)]
    if any(op.regions and not isinstance(op, tile.TileOp) for op in others):
        return
    with collector_paused():
        if any(isinstance(op, tile.TileOp) for op in others):
            check_names(function, block, activations)
        elif floating := list(filter(is_floating, ops)):
            kernel = _raise(function, block, activations)
            if kernel.limits or any(isinstance(op, tile.TileOp) for op in function.operations()):
                seal(function, sum(op.parent is None for op in floating), kernel)


def _raise(function: ptx.FuncOp, block: Shape | None, activations: Sequence[Activation]) -> Kernel:
    flatten_arithmetic(function)
    keep_apart(function, local=True)
    kernel = Kernel(function, block)
    idioms = find_idioms(kernel, activations)
    named = {idiom: idiom.meaning(idiom.lines) for idiom in idioms}
    staged = staged_results(kernel)
    rewrite = Rewrite(Plan(kernel, idioms))
    rewrite.run()
    if rewrite.removed:
        drop_unused_locations(function)
    meanings = {op: named[idiom] for op, idiom in rewrite.families.idiom.items()}
    for run in runs(function.body.blocks):
        fuse(run, meanings)
    for run in runs(function.body.blocks):
        name_idioms(run, meanings)
    name_epilogues(function, staged)
    return kernel


def raise_function(
    function: ptx.FuncOp, block: Shape | None = None, activations: Sequence[Activation] = ()
) -> Reading:
    """Recognise a function in place, and return what its ops then say."""
    recognise(function, block, activations)
    with collector_paused():
        return read_idioms(function)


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
                recognise(function, block, self.activations)
