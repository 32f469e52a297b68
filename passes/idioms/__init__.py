"""Simplifies a block program and names its idioms. Naming changes no result by a bit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern
from xdsl.transforms.common_subexpression_elimination import cse

from ...analyses.idioms.functions import Activation
from ...analyses.program.denotation import Denotation
from ...dialects import tile
from .conditions import CompareCorners, DropShortcut, SelectConstants, TypeSelect
from .functions import NameActivation, NameLibraryFunction
from .indices import InlineRemainder, JoinViews, declare_first, share_sums
from .operands import NameBias, NameDequantise, NameMask, NameRope
from .rearrangements import JoinTransposes, PickAlongAxes, ReadRepeatOnce, ReduceInPlace, SortDepth
from .simplify import SIMPLIFICATIONS, InlineIdiom, MergeMaps, SplitMap, share_reads
from .statistics import NameNorm, NameOnlineSoftmax, NameSoftmax
from .sums import FinishSums, SplitExponential, SplitSeed


def _to_fixed_point(program: tile.ProgramOp, *patterns: RewritePattern) -> None:
    PatternRewriteWalker(GreedyRewritePatternApplier(list(patterns))).rewrite_region(program.body)


def _each_once(program: tile.ProgramOp, *patterns: RewritePattern) -> None:
    """Users come before what they use, so that the largest match wins."""
    for pattern in patterns:
        walker = PatternRewriteWalker(pattern, apply_recursively=False, walk_reverse=True)
        walker.rewrite_region(program.body)


def simplify_for_reading(program: tile.ProgramOp) -> None:
    """Rewrite a program for NumPy and for reports, which need not keep the order of its sums."""
    cse(program.body)
    _to_fixed_point(program, ReadRepeatOnce(), PickAlongAxes(), SortDepth(), *SIMPLIFICATIONS)
    _each_once(program, JoinTransposes(), SplitExponential())
    _to_fixed_point(program, ReduceInPlace(), SplitSeed(), FinishSums(), *SIMPLIFICATIONS)
    program.signature = tile.SignatureAttr(replace(program.signature.data, exact=False))


def name_idioms(program: tile.ProgramOp, activations: Sequence[Activation] = ()) -> None:
    """Rewrite a program in place. `activations` are looked for beside the built-in ones."""
    cse(program.body)
    _to_fixed_point(program, DropShortcut())
    _each_once(program, CompareCorners())
    share_sums(program)
    _to_fixed_point(program, InlineIdiom(), SplitMap(), InlineRemainder(), *SIMPLIFICATIONS)
    cse(program.body)
    _to_fixed_point(program, JoinViews(), SelectConstants(), TypeSelect(), *SIMPLIFICATIONS)
    cse(program.body)
    share_reads(program)
    cse(program.body)
    _each_once(program, NameLibraryFunction())
    meaning = Denotation(program)
    _each_once(
        program,
        NameActivation(meaning, activations),
        NameActivation(meaning, activations, may_scale=True),
        NameDequantise(meaning),
        NameRope(meaning),
    )
    meaning = Denotation(program)
    _each_once(
        program,
        NameOnlineSoftmax(meaning),
        NameSoftmax(meaning),
        NameNorm(meaning),
        NameMask(meaning),
        NameBias(meaning),
    )
    _to_fixed_point(program, MergeMaps())
    declare_first(program.body.block)


@dataclass(frozen=True)
class NameIdiomsPass(ModulePass):
    """Simplifies each block program, and wraps its idioms in the ops that name them."""

    name = "name-idioms"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in [inner for inner in op.walk() if isinstance(inner, tile.ProgramOp)]:
            name_idioms(program)
