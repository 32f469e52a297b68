"""Respells what lies between the two products of attention, so that Triton compiles it well."""

import math

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.tile.formula import Formula, Input, operator
from ...dialects.tile.shapes import shape_of
from .formulas import Formulas, names_in, parse
from .rearrange import has_whole_bits, moved, reordered, source_bits


def _unexpanded(value: SSAValue) -> SSAValue:
    op = value.owner
    return _unexpanded(op.source) if isinstance(op, tile.ReshapeOp | tile.BroadcastOp) else value


def spread_over_chains(op: tile.ReduceOp, formulas: Formulas) -> None:
    """
    Where each lane carries a partial sum of a row, send the row's rescaling factor the way of the
    terms. It then has their layout; a plain broadcast would move the sums between threads.
    """
    reduction, terms, result = op.reduction.data, op.inputs[0], shape_of(op.result)
    source, bits = source_bits(terms)
    rows, chains = result[0], math.prod(result)
    if not has_whole_bits(terms) or shape_of(source)[:-1] != (rows,) or chains == rows:
        return
    if bits[(count := shape_of(source)[1].bit_length() - 1) :] != [*range(count, len(bits))]:
        return

    def visit(user: Operation, number: int, shape: tuple[int, ...]) -> None:
        value, place = _unexpanded(user.operands[number]), InsertPoint.before(user)
        if shape_of(value) == (rows, 1) and shape_of(user.operands[number])[0] == rows:
            wide = moved(tile.BroadcastOp, value, shape_of(source), place)
            operands = [
                reordered(wide, bits, shape_of(terms), place),
                formulas.build(parse("0"), tile.block_type("s32", (1,)), user),
            ]
            element = tile.block_tile_of(value).element
            first = tile.TakeOp.of(
                operands, [tile.block_type(element, result)], tile.Axis(reduction.axis)
            )
            Rewriter.insert_op(first, place)
            user.operands[number] = moved(tile.ReshapeOp, first.result, shape, place)
        elif (
            isinstance(step := value.owner, tile.MapOp)
            and step.parent is op.parent
            and (shape_of(value)[:1], math.prod(shape_of(value))) == ((rows,), chains)
        ):
            for inner in range(len(step.inputs)):
                visit(step, inner, shape_of(value))

    for number in range(len(op.inputs) - reduction.seeds, len(op.inputs)):
        visit(op, number, result)


def _sink_into(branch: Block) -> None:
    """Move into a branch the arithmetic before it that nothing else uses."""
    choice = branch.parent_op()
    assert choice is not None
    op = choice.prev_op
    while op:
        op, candidate = op.prev_op, op
        if isinstance(candidate, tile.MapOp | tile.IndexOp | tile.SplatOp):
            users = [use.operation for use in candidate.results[0].uses]
            if users and all(user.parent is branch for user in users):
                candidate.detach()
                Rewriter.insert_op(candidate, InsertPoint.at_start(branch))


def branch_on_scalar(op: tile.MapOp, formulas: Formulas) -> None:
    """Make a branch of a select that the whole block decides alike, as whether to mask a tile."""
    *steps, last = op.formula.data.steps
    if operator(last.mnemonic).opcode != "selp" or not isinstance(test := last.args[2], Input):
        return
    condition = op.inputs[test.index]
    if not isinstance(condition.owner, tile.IndexOp) or not formulas.is_closed(condition):
        return
    tree = formulas.tree(condition)
    if not formulas.in_loop(tree) or any(name[0] == "i" for name in names_in(tree)):
        return
    if not all(
        op.inputs[side.index].type == op.result.type
        if isinstance(side, Input)
        else isinstance(side, int) and steps[side].width == last.width
        for side in last.args[:2]
    ):
        return
    branches = [Block(), Block()]
    for side, branch in zip(last.args, branches, strict=False):
        if isinstance(side, int):
            formula = Formula.of(steps[: side + 1])
            branch.add_op(part := tile.MapOp.of(op.inputs, op.result_types, formula, at=op.at))
            branch.add_op(scf.YieldOp(part))
        elif isinstance(side, Input):
            branch.add_op(scf.YieldOp(op.inputs[side.index]))
    chosen = formulas.build(tree, i1, op)
    then, otherwise = map(Region, branches)
    Rewriter.replace_op(op, scf.IfOp(chosen, op.result_types, then, otherwise))
    for branch in branches:
        _sink_into(branch)
