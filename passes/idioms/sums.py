"""
Finishes sums that a kernel keeps in pieces, one for each lane, until after its loop.

A sum of sums is one sum over the reals, so this is for readers, and changes the last bits.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import tile
from ...dialects.tile.formula import Constant, Formula, Input, Step, operator
from ...dialects.tile.shapes import shape_of
from .groups import does
from .rearrangements import origins


def _is_sum(op: object) -> bool:
    return isinstance(op, tile.ReduceOp) and op.reduction.data.combiner == "add"


def _is_zero(value: SSAValue) -> bool:
    return isinstance(value.owner, tile.SplatOp) and not value.owner.value.data.bits


def _step(opcode: str, inputs: list[SSAValue], result: SSAValue, like: tile.TileOp) -> tile.MapOp:
    held = tile.block_tile_of(result)
    step = Step(f"{opcode}.rn.{held.element}", (*map(Input, range(len(inputs))),), held.bits)
    return tile.MapOp.of(inputs, [result.type], Formula((step,)), at=like.at)


class SplitSeed(RewritePattern):
    """Adds a sum's seed after the rest, if only one fold starts with it."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReduceOp, rewriter: PatternRewriter) -> None:
        reduction = op.reduction.data
        if not _is_sum(op) or not reduction.seeds or len(reduction.order) != 1:
            return
        if tile.block_tile_of(op.result).element not in ("f32", "f64"):
            return
        factors, seeds = op.inputs[: -reduction.seeds], op.inputs[-reduction.seeds :]
        plain = tile.Reduction("add", reduction.axis)
        total = tile.ReduceOp.of(factors, op.result_types, plain, op.formula.data, at=op.at)
        if len(seeds) == 1 and _is_zero(seeds[0]):
            return rewriter.replace(op, total)
        opcode = "fma" if seeds[1:] else "add"
        rewriter.replace(op, [total, _step(opcode, [*seeds, total.result], op.result, op)])


def _is_power_of_two(value: SSAValue) -> bool:
    """Return whether a float is made by shifting an integer into its exponent."""
    op = value.owner
    if not isinstance(op, tile.MapOp):
        return False
    if does(op, "mov"):
        return _is_power_of_two(op.inputs[0])
    return does(op, "shl", "bits") and op.formula.data.steps[-1].args[1] == Constant(23)


class SplitExponential(RewritePattern):
    """Takes the last product of `expf` out of a sum that has fused it, so that it can be named."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReduceOp, rewriter: PatternRewriter) -> None:
        reduction, factors = op.reduction.data, op.inputs[:2]
        fused = len(op.inputs) - reduction.seeds == 2 and reduction.seeds < 2
        if not fused or not any(map(_is_power_of_two, factors)):
            return
        # The same product elsewhere is to be merged with this one.
        products = (use.operation for use in factors[0].uses if does(use.operation, "mul"))
        order = next((x.operands for x in products if {*x.operands} == {*factors}), factors)
        term = _step("mul", list(order), factors[0], op)
        inputs, fields = [term.result, *op.inputs[2:]], replace(reduction, swaps=0)
        total = tile.ReduceOp.of(inputs, op.result_types, fields, op.formula.data, at=op.at)
        rewriter.replace(op, [term, total])


def _same_axis(op: tile.ReshapeOp, axis: int) -> int | None:
    """Return the source's axis, if a reshape only adds or drops axes of size one."""
    old, new = (
        [(n, x) for n, x in enumerate(shape_of(v)) if x > 1] for v in (op.source, op.result)
    )
    alike = [size for _, size in old] == [size for _, size in new]
    return {b: a for (a, _), (b, _) in zip(old, new, strict=True)}.get(axis) if alike else None


def _whole_lines(op: tile.ReduceOp, axis: int) -> tuple[SSAValue, int] | None:
    """Return a tile and an axis of it, if summing an op's sums along `axis` sums along that."""
    if op.inputs[1:]:
        return None
    source, numbers = origins(op.inputs[0])
    shape, inner = shape_of(source), op.reduction.data.axis
    count = numbers.shape[axis] * numbers.shape[inner]
    groups = np.sort(np.moveaxis(numbers, (axis, inner), (-2, -1)).reshape(-1, count))
    for n in (n for n, size in enumerate(shape) if size == count):
        lines = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), n, -1).reshape(-1, count)
        if np.array_equal(groups, lines):
            return source, n
    return None


def _scale(value: SSAValue, axis: int, like: SSAValue) -> SSAValue | None:
    """Return a factor that is one number for each sum along an axis, if it is."""
    value = value.owner.source if isinstance(value.owner, tile.BroadcastOp) else value
    wanted = tuple(1 if n == axis else size for n, size in enumerate(shape_of(like)))
    return value if shape_of(value) == wanted else None


def _linear(op: object, axis: int) -> list[tuple[SSAValue | None, SSAValue]]:
    """Return the scales and terms of a map that adds tiles, or scales whole sums."""
    if not isinstance(op, tile.MapOp) or op.formula.data.steps[1:]:
        return []
    step = op.formula.data.steps[0]
    args = [op.inputs[arg.index] for arg in step.args if isinstance(arg, Input)]
    found: list[tuple[SSAValue | None, SSAValue]] = []
    kind = operator(step.mnemonic)
    match kind.opcode if {"rn", "ftz"}.issuperset(kind.modifiers) else None, args:
        case "add", [a, b]:
            found = [(None, a), (None, b)]
        case "mul" | "fma", [a, b, *rest] if len(args) == len(step.args):
            for factor, term in (a, b), (b, a):
                if scale := _scale(factor, axis, op.result):
                    found = [(scale, term), *((None, x) for x in rest)]
        case _:
            pass
    return found if all(shape_of(term) == shape_of(op.result) for _, term in found) else []


@dataclass
class _Finisher:
    """Moves one sum back through additions, scalings and loops to the sums that it completes."""

    whole: tile.ReduceOp
    rewriter: PatternRewriter
    stand_ins: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    """For a carried value, what takes the place of its sum until its type has changed."""

    def leaves(self, value: SSAValue, axis: int) -> list[tuple[SSAValue, int]]:
        """Return the tiles that would be summed instead of a value."""
        op = value.owner
        if not value.has_one_use() or not isinstance(op, Operation):
            return [(value, axis)]
        if isinstance(op, tile.ReshapeOp) and (inner := _same_axis(op, axis)) is not None:
            return self.leaves(op.source, inner)
        if isinstance(op, scf.ForOp):
            place, body = op.results.index(value), op.body.block
            assert body.last_op is not None
            found = self.leaves(body.last_op.operands[place], axis)
            carried = body.args[place + 1]
            if carried.has_one_use() and carried in dict(found):
                others = [leaf for leaf in found if leaf[0] is not carried]
                return [*self.leaves(op.iter_args[place], axis), *others]
        terms = [leaf for _, term in _linear(op, axis) for leaf in self.leaves(term, axis)]
        return terms or [(value, axis)]

    def _new(self, op: Operation, before: Operation) -> SSAValue:
        return self.rewriter.insert(op, InsertPoint.before(before)).results[0]

    def _shaped(self, value: SSAValue, before: Operation) -> SSAValue:
        return self._new(tile.ReshapeOp.of([value], self.whole.result_types), before)

    def summed(self, value: SSAValue, axis: int, user: Operation) -> SSAValue:
        op, whole = value.owner, self.whole
        if value in self.stand_ins:
            return self.stand_ins[value]
        if self.leaves(value, axis) == [(value, axis)]:
            return self._leaf(value, axis, user)
        if isinstance(op, tile.ReshapeOp):
            return self.summed(op.source, _same_axis(op, axis) or 0, user)
        if isinstance(op, scf.ForOp):
            return self._carried(op, op.results.index(value), axis)
        assert isinstance(op, tile.MapOp)
        inputs: list[SSAValue] = []
        for scale, term in _linear(op, axis):
            inputs += [self._shaped(scale, user)] if scale else []
            inputs.append(self.summed(term, axis, user))
        opcode = operator(op.formula.data.steps[0].mnemonic).opcode
        return self._new(_step(opcode, inputs, whole.result, op), user)

    def _leaf(self, value: SSAValue, axis: int, user: Operation) -> SSAValue:
        op, held, whole = value.owner, tile.block_tile_of(value), self.whole
        if _is_zero(value):
            return self._new(tile.SplatOp.of([], whole.result_types, tile.Splat(0)), user)
        if isinstance(op, tile.ReduceOp) and _is_sum(op):
            value, axis = _whole_lines(op, axis) or (value, axis)
        shape = [1 if n == axis else size for n, size in enumerate(shape_of(value))]
        at = op.at if isinstance(op, tile.TileOp) else whole.at
        total = tile.ReduceOp.of(
            [value], [tile.block_type(held.element, shape)], tile.Reduction("add", axis),
            whole.formula.data, at=at,
        )  # fmt: skip
        return self._shaped(self._new(total, user), user)

    def erase_unused(self, value: SSAValue) -> None:
        op = value.owner
        if isinstance(op, tile.MapOp | tile.ReshapeOp) and op.parent and not value.uses:
            operands = dict.fromkeys(op.operands)
            self.rewriter.erase(op)
            for operand in operands:
                self.erase_unused(operand)

    def _carried(self, loop: scf.ForOp, place: int, axis: int) -> SSAValue:
        body, finished = loop.body.block, self.whole.result.type
        end = body.last_op
        assert end is not None
        start = self.summed(loop.iter_args[place], axis, loop)
        old, carried = end.operands[place], body.args[place + 1]
        stand_in = tile.SplatOp.of([], [finished], tile.Splat(0))
        self.stand_ins[carried] = stand_in.result
        end.operands[place] = self.summed(old, axis, end)
        self.erase_unused(old)
        loop.operands[place + 3] = start
        carried = self.rewriter.replace_value_with_new_type(carried, finished)
        stand_in.result.replace_all_uses_with(carried)
        return self.rewriter.replace_value_with_new_type(loop.results[place], finished)


class FinishSums(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ReduceOp, rewriter: PatternRewriter) -> None:
        if not _is_sum(op) or op.inputs[1:] or tile.block_tile_of(op.result).element[0] != "f":
            return
        finisher, axis = _Finisher(op, rewriter), op.reduction.data.axis
        inner = ((value.owner, n) for value, n in finisher.leaves(op.inputs[0], axis))
        if shape_of(op.inputs[0])[axis] > 1 and any(
            isinstance(x, tile.ReduceOp) and _is_sum(x) and _whole_lines(x, n) for x, n in inner
        ):
            pieces = op.inputs[0]
            rewriter.replace(op, [], [finisher.summed(pieces, axis, op)])
            finisher.erase_unused(pieces)
