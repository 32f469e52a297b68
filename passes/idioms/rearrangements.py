"""Restates how tiles are rearranged in the terms that read best: slices, repeats and transposes."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...analyses.program.indices import Integers, constant_index, constant_indices
from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.layout import fit_digits
from ...dialects.tile.shapes import shape_of

_Reordering = tile.ReshapeOp | tile.PermuteOp
_Moving = _Reordering | tile.BroadcastOp | tile.TakeOp


def origins(value: SSAValue, until: SSAValue | None = None) -> tuple[SSAValue, Integers]:
    """Return the tile that a value rearranges, and the number there of each of its elements."""
    op, shape = value.owner, shape_of(value)
    indices = constant_indices(op.indices) if isinstance(op, tile.TakeOp) else []
    if not isinstance(op, _Moving) or indices is None or value is until:
        return value, np.arange(math.prod(shape)).reshape(shape)
    source, numbers = origins(op.source, until)
    match op:
        case tile.ReshapeOp():
            return source, numbers.reshape(shape)
        case tile.PermuteOp():
            return source, numbers.transpose(op.permutation.data.axes)
        case tile.BroadcastOp():
            return source, np.broadcast_to(numbers, shape)
        case tile.TakeOp():
            return source, numbers.take(indices, op.along.data.axis)


def _formula(indices: Sequence[int]) -> str | None:
    digits = fit_digits([(index - indices[0], 0) for index in indices])
    if digits is None:
        return None
    terms, span = [str(indices[0])] * bool(indices[0]), 1
    for digit in digits:
        place = "i0" + f" // {span}" * (span > 1) + f" % {digit.size}" * (digit is not digits[-1])
        terms += [f"{digit.stride} * ({place})".removeprefix("1 * ")] * bool(digit.stride)
        span *= digit.size
    return " + ".join(terms) or "0"


def _take(value: SSAValue, axis: int, indices: Sequence[int]) -> list[Operation] | None:
    """Return the ops that pick along an axis, or None if the indices have no closed form."""
    held = tile.block_tile_of(value)
    if list(indices) == list(range(held.shape[axis])):
        return []
    if (text := _formula(indices)) is None:
        return None
    formula, size = tile.IndexFormula.parse(text), len(indices)
    places = tile.IndexOp.of([], [tile.block_type("s32", (size,))], formula)
    result = tile.block_type(held.element, (*held.shape[:axis], size, *held.shape[axis + 1 :]))
    return [places, tile.TakeOp.of([value, places.result], [result], tile.Axis(axis))]


def _lines(numbers: Integers, sizes: Sequence[int]) -> dict[int, list[int]] | None:
    """For each axis in turn, return the one source axis that it picks along, and what it picks."""
    coordinates = np.unravel_index(numbers, sizes)
    found: dict[int, list[int]] = {}
    for axis in range(numbers.ndim):
        moving = [n for n, x in enumerate(coordinates) if np.diff(x, axis=axis).any()]
        if len(moving) != 1 or moving[0] in found:
            return None
        along = np.moveaxis(coordinates[moving[0]], axis, 0)
        found[moving[0]] = along.reshape(len(along), -1)[:, 0].tolist()
    return found if len(found) == len(sizes) else None


class PickAlongAxes(RewritePattern):
    """Replaces a detour through more axes by a transpose, and a take along each axis."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReshapeOp, rewriter: PatternRewriter) -> None:
        held = tile.block_tile_of(op.result)
        if not isinstance(op.source.owner, _Moving) or len(shape_of(op.source)) <= len(held.shape):
            return
        value, numbers = origins(op.result)
        sizes = [size for size in shape_of(value) if size > 1]
        if value is op.source or not sizes:
            return
        if (lines := _lines(numbers.squeeze(), sizes)) is None:
            return
        turned = tile.block_type(held.element, [sizes[axis] for axis in lines])
        squeezed = tile.ReshapeOp.of([value], [tile.block_type(held.element, sizes)], at=op.at)
        made: list[Operation] = [
            squeezed,
            tile.PermuteOp.of([squeezed.result], [turned], tile.Permutation(tuple(lines))),
        ]
        for axis, indices in enumerate(lines.values()):
            if (more := _take(made[-1].results[0], axis, indices)) is None:
                for unused in made:
                    unused.drop_all_references()
                return
            made += more
        rewriter.replace(op, [*made, tile.ReshapeOp.of(made[-1].results, op.result_types)])


class JoinTransposes(RewritePattern):
    """Makes one transpose, of the fewest axes, of a chain that only reorders a tile."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        chain: list[Operation] = []
        link: Operation | Block = op
        while isinstance(link, _Reordering) and (link is op or link.result.has_one_use()):
            chain.append(link)
            link = link.source.owner
        turns = sum(isinstance(x, tile.PermuteOp) for x in chain)
        if not turns or any(isinstance(x.operation, _Reordering) for x in op.results[0].uses):
            return
        source = chain[-1].operands[0]
        held, numbers = tile.block_tile_of(source), origins(op.results[0], source)[1]
        digits = fit_digits([(number, 0) for number in numbers.ravel().tolist()])
        padded = any(1 in shape_of(x.results[0]) for x in chain[1:])
        if not digits or not (turns > 1 or padded):
            return
        split = sorted(digits, key=lambda digit: -digit.stride)
        axes = tuple(split.index(digit) for digit in reversed(digits))
        shapes = [digit.size for digit in split], [digit.size for digit in reversed(digits)]
        before, after = ([tile.block_type(held.element, shape)] for shape in shapes)
        parts = tile.ReshapeOp.of([source], before)
        turned = tile.PermuteOp.of([parts.result], after, tile.Permutation(axes))
        rewriter.replace(op, [parts, turned, tile.ReshapeOp.of([turned.result], op.result_types)])


class ReduceInPlace(RewritePattern):
    """Drops a permutation that only sets the order of a reduction."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReduceOp, rewriter: PatternRewriter) -> None:
        value, reduction = op.inputs[0], op.reduction.data
        step = value.owner if isinstance(value.owner, tile.MapOp) else None
        taken = step.inputs[0] if step and len(step.inputs) == 1 else value
        if len(op.inputs) > 1 or shape_of(taken) != shape_of(value) or not taken.has_one_use():
            return
        source, indices = _taken_along(taken, reduction.axis)
        if source is taken or sorted(indices) != list(range(shape_of(source)[reduction.axis])):
            return
        if step and taken is not value:
            again = tile.MapOp.of([source], step.result_types, step.formula.data, at=step.at)
            source = rewriter.insert(again).result
        free = tile.Reduction(reduction.combiner, reduction.axis)
        rewriter.replace(
            op, tile.ReduceOp.of([source], op.result_types, free, op.formula.data, at=op.at)
        )


def _taken_along(value: SSAValue, axis: int) -> tuple[SSAValue, list[int]]:
    op = value.owner
    along = isinstance(op, tile.TakeOp) and op.along.data.axis == axis
    if isinstance(op, tile.TakeOp) and along and (indices := constant_indices(op.indices)):
        return op.source, indices
    return value, list(range(shape_of(value)[axis]))


class SortDepth(RewritePattern):
    """
    Takes a product's k in the order of its left operand. Fragments often permute both operands
    alike, or the left to match weights that are stored permuted. This changes the order of sums.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.GemmOp, rewriter: PatternRewriter) -> None:
        last = len(shape_of(op.a)) - 1
        (a, left), (b, right) = _taken_along(op.a, last), _taken_along(op.b, last - 1)
        if left == sorted(left) or op.extra or len(shape_of(op.b)) != last + 1:
            return
        order, multiply = np.argsort(left), multiply_of(op.product.data.instruction)
        step = multiply.k if multiply else 1
        rounds_each_step = tile.block_tile_of(op.result).bits < 32
        if rounds_each_step and np.ptp(order.reshape(-1, step) // step, axis=1).any():
            return
        sides = _take(a, last, sorted(left)), _take(b, last - 1, np.take(right, order).tolist())
        if sides[0] is None or sides[1] is None:
            for unused in (*(sides[0] or ()), *(sides[1] or ())):
                unused.drop_all_references()
            return
        factors = [x[-1].results[0] if x else y for x, y in zip(sides, (a, b), strict=True)]
        new = tile.GemmOp.of([*factors, op.c], op.result_types, op.product.data, at=op.at)
        rewriter.replace(op, [*sides[0], *sides[1], new])


def _only_written_within(value: SSAValue, axis: int, corner: SSAValue, size: SSAValue) -> bool:
    """Return whether elements past an edge go nowhere but to writes that stop at the same edge."""
    for user in (use.operation for use in value.uses):
        match user:
            case tile.WriteOp() if isinstance(view := user.view.owner, tile.StridedViewOp):
                kept = user.corner[axis] is corner and view.sizes[axis] is size
            case tile.PermuteOp():
                turned = user.permutation.data.axes.index(axis)
                kept = _only_written_within(user.result, turned, corner, size)
            case tile.MapOp() if shape_of(user.result) == shape_of(value):
                kept = _only_written_within(user.result, axis, corner, size)
            case _:
                kept = False
        if not kept:
            return False
    return True


class ReadRepeatOnce(RewritePattern):
    """Reads a vector as one, where a kernel loads it again under the guard of each row's store."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReadOp, rewriter: PatternRewriter) -> None:
        view, held = op.view.owner, tile.block_tile_of(op.result)
        assert isinstance(view, tile.StridedViewOp)
        for axis, stride in enumerate(view.strides):
            repeats = constant_index(stride) == 0 and held.shape[axis] > 1
            if repeats and _only_written_within(op.result, axis, op.corner[axis], view.sizes[axis]):
                one = arith.ConstantOp(IntegerAttr(1, IndexType()))
                extents, corner, shape = [*view.extents], [*op.corner], [*held.shape]
                extents[axis], corner[axis], shape[axis] = one.result, stride, 1
                line = tile.StridedViewOp.of(
                    [view.buffer, view.offset, *extents], view.result_types
                )
                result = tile.block_type(held.element, shape)
                read = tile.ReadOp.of([line.result, *corner], [result], op.fill.data, at=op.at)
                spread = tile.BroadcastOp.of([read.result], op.result_types)
                return rewriter.replace(op, [one, line, read, spread])
