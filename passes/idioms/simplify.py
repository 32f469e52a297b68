"""Local rewrites that bring a block program to one form, however it was first written."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import is_side_effect_free
from xdsl.transforms.loop_invariant_code_motion import can_be_hoisted

from ...analyses.program.dataflow import Read, Write, buffer_of
from ...analyses.program.indices import constant_indices
from ...dialects import tile
from ...dialects.tile.formula import Constant, Formula, Input, Step, Term
from ...dialects.tile.shapes import shape_of
from ..cleanup.groups import inline_group


def _map(
    inputs: Sequence[SSAValue], formula: Formula, element: str, like: tile.MapOp
) -> tile.MapOp:
    """Make a map that is no larger than its operands need."""
    shape = np.broadcast_shapes(*map(shape_of, inputs))
    return tile.MapOp.of(inputs, [tile.block_type(element, shape)], formula, at=like.at)


def _replace_map(op: tile.MapOp, new: Sequence[tile.MapOp], rewriter: PatternRewriter) -> None:
    last = new[-1].result
    spread = (
        []
        if last.type == op.result.type
        else [tile.BroadcastOp.of([last], op.result_types, at=op.at)]
    )
    rewriter.replace(op, [*new, *spread])


class InlineIdiom(RewritePattern):
    """Drops the names that an earlier run gave, so that each is derived from the arithmetic."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.GroupOp, rewriter: PatternRewriter) -> None:
        inline_group(op, rewriter)


class SplitMap(RewritePattern):
    """Gives each step a map of its own, on the smallest tiles that hold its operands."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        steps, made = op.formula.data.steps, list[tile.MapOp]()
        for step in steps:
            inputs: list[SSAValue] = []
            args: list[Term] = []
            for arg in step.args:
                if not isinstance(arg, Constant):
                    value = op.inputs[arg.index] if isinstance(arg, Input) else made[arg].result
                    value = (
                        value.owner.source if isinstance(value.owner, tile.BroadcastOp) else value
                    )
                    if isinstance(value.owner, tile.SplatOp):
                        arg = Constant(value.owner.value.data.bits)
                    else:
                        inputs += [value] * (value not in inputs)
                        arg = Input(inputs.index(value))
                args.append(arg)
            formula = Formula((replace(step, args=tuple(args)),))
            element = (
                tile.block_tile_of(op.result).element
                if step is steps[-1]
                else _element(formula, inputs)
            )
            made.append(_map(inputs, formula, element, op))
        same = made[-1].formula == op.formula and made[-1].result.type == op.result.type
        if not same or tuple(made[-1].inputs) != tuple(op.inputs):
            return _replace_map(op, made, rewriter)
        made[-1].drop_all_references()


def _element(formula: Formula, inputs: Sequence[SSAValue]) -> str:
    """An untyped select has the type of what it selects."""
    step = formula.steps[0]
    chosen = [inputs[arg.index] for arg in step.args[:2] if isinstance(arg, Input)]
    if step.mnemonic.startswith("selp.b") and chosen:
        return tile.block_tile_of(chosen[0]).element
    return formula.element


class MergeMaps(RewritePattern):
    """Takes into a map the maps of its shape that nothing else uses, unless they have a name."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        for value in op.inputs:
            first = value.owner
            private = all(use.operation is op for use in value.uses) and not value.name_hint
            if (
                isinstance(first, tile.MapOp)
                and private
                and first.parent is op.parent
                and shape_of(value) == shape_of(op.result)
            ):
                spliced = (
                    x for old in op.inputs for x in (first.inputs if old is value else [old])
                )
                inputs, steps = list(dict.fromkeys(spliced)), list[Step]()
                inner = first.formula.data.appended_to(
                    steps, [Input(inputs.index(x)) for x in first.inputs]
                )
                op.formula.data.appended_to(
                    steps, [inner if x is value else Input(inputs.index(x)) for x in op.inputs]
                )
                rewriter.replace(
                    op, tile.MapOp.of(inputs, op.result_types, Formula.of(steps), at=op.at)
                )
                return rewriter.erase(first)


def _repeats_along(op: tile.BroadcastOp, axis: int) -> bool:
    return shape_of(op.source)[axis : axis + 1] in ((), (1,))


class FoldRearrangement(RewritePattern):
    """Drops what moves no element, and joins two reshapes, permutes or broadcasts into one."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, tile.ReshapeOp | tile.PermuteOp | tile.BroadcastOp | tile.TakeOp):
            return
        source, first, shape = op.source, op.source.owner, shape_of(op.source)
        match op, first:
            case _, tile.SplatOp():
                new = tile.SplatOp.of([], op.result_types, first.value.data, at=op.at)
            case tile.TakeOp(), tile.BroadcastOp() if _repeats_along(first, op.along.data.axis):
                new = tile.BroadcastOp.of([first.source], op.result_types, at=op.at)
            case tile.TakeOp(), _:
                if constant_indices(op.indices) == list(range(shape[op.along.data.axis])):
                    rewriter.replace(op, [], [source])
                return
            case tile.PermuteOp(), tile.PermuteOp():
                axes = tuple(first.permutation.data.axes[n] for n in op.permutation.data.axes)
                new = tile.PermuteOp.of(
                    [first.source], op.result_types, tile.Permutation(axes), at=op.at
                )
            case tile.PermuteOp(), tile.BroadcastOp() if shape_of(first.source):
                axes, small = op.permutation.data.axes, tile.block_tile_of(first.source)
                turned = tile.block_type(small.element, [small.shape[n] for n in axes])
                inner = tile.PermuteOp.of([first.source], [turned], op.permutation.data, at=op.at)
                return rewriter.replace(
                    op, [inner, tile.BroadcastOp.of([inner.result], op.result_types, at=op.at)]
                )
            case tile.PermuteOp(), _:
                moved = [axis for axis in op.permutation.data.axes if shape[axis] > 1]
                if moved != sorted(moved):
                    return
                new = tile.ReshapeOp.of([source], op.result_types, at=op.at)
            case _ if source.type == op.result.type:
                return rewriter.replace(op, [], [source])
            case (tile.ReshapeOp(), tile.ReshapeOp()) | (tile.BroadcastOp(), tile.BroadcastOp()):
                new = type(op).of(first.operands, op.result_types, at=op.at)
            case tile.ReshapeOp(), tile.BroadcastOp() if math.prod(shape_of(first.source)) == 1:
                element = tile.block_tile_of(source).element
                one = tile.ReshapeOp.of([first.source], [tile.block_type(element)], at=op.at)
                return rewriter.replace(
                    op, [one, tile.BroadcastOp.of([one.result], op.result_types, at=op.at)]
                )
            case _:
                return
        rewriter.replace(op, new)


class DropMove(RewritePattern):
    """Drops a move that changes no type."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        steps = op.formula.data.steps
        moves = len(steps) == len(op.inputs) == 1 and steps[0].mnemonic.startswith("mov.")
        if moves and op.inputs[0].type == op.result.type:
            rewriter.replace(op, [], op.inputs)


class HoistInvariant(RewritePattern):
    """Moves out of a loop what every iteration computes alike."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        loop = op.parent_op()
        movable = op.results and not op.regions and is_side_effect_free(op)
        if isinstance(loop, scf.ForOp) and movable and can_be_hoisted(op, loop.body):
            rewriter.replace(op, [], rewriter.insert(op.clone(), InsertPoint.before(loop)).results)


def share_reads(program: tile.ProgramOp) -> None:
    """Read a tile once in each body, if the program never writes its buffer."""
    written = {buffer_of(op) for op in program.walk() if isinstance(op, Write)}
    first: dict[object, SSAValue] = {}
    for op in [x for x in program.walk() if isinstance(x, Read) and buffer_of(x) not in written]:
        key = op.parent, op.result.type, op.fill, *op.operands
        if first.setdefault(key, op.result) is not op.result:
            Rewriter.replace_op(op, [], [first[key]])


SIMPLIFICATIONS = (FoldRearrangement(), DropMove(), HoistInvariant())
