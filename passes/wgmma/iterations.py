"""Computes a one-block loop's values for its first and next iterations, to prefetch B."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import terminator
from ...analyses.cfg.slices import backward_slice
from ...analyses.symbolic.values import block_of
from ...dialects import ptx
from ..cleanup.building import select
from ..cleanup.common_values import is_repeatable
from .copier import Resolve


def _back_edge(block: Block) -> tuple[ptx.CondBraOp, int] | None:
    branch = terminator(block)
    sides = [side for side, successor in enumerate(branch.successors) if successor is block]
    return (branch, sides[0]) if isinstance(branch, ptx.CondBraOp) and len(sides) == 1 else None


def _arguments_behind(block: Block, values: Iterable[SSAValue]) -> set[BlockArgument] | None:
    """Return the block arguments that the values depend on, or None if an op has effects."""
    found = backward_slice(values, lambda op: op.parent is block and is_repeatable(op))
    local = {x for x in found if block_of(x) is block}
    ops = (x.op for x in local if isinstance(x, OpResult))
    if not all(isinstance(op, ptx.InstructionOp) and is_repeatable(op) for op in ops):
        return None
    return {x for x in local if isinstance(x, BlockArgument)}


def can_prefetch(block: Block, values: Iterable[SSAValue]) -> bool:
    if (edge := _back_edge(block)) is None or (carried := _arguments_behind(block, values)) is None:
        return False
    branch, side = edge
    following = [branch.edges[side][1][argument.index] for argument in carried]
    return _arguments_behind(block, [branch.operands[0], *following]) is not None


def in_other_iteration(
    build: ptx.Builder, ops: set[Operation], block: Block, argument: Callable[[int], SSAValue]
) -> Resolve:
    """Return a function that recomputes a value by repeating `ops` on other block arguments."""
    made: dict[SSAValue, SSAValue] = {}

    def resolve(value: SSAValue) -> SSAValue:
        if value not in made:
            if isinstance(value, BlockArgument) and value.block is block:
                made[value] = argument(value.index)
            elif isinstance(value, OpResult) and (op := value.op) in ops:
                copy = build.repeat(op, [resolve(x) for x in op.operands])
                made.update(zip(op.results, copy.results, strict=True))
        return made.get(value, value)

    return resolve


def in_next_iteration(
    build: ptx.Builder, ops: set[Operation], block: Block, now: Resolve
) -> Resolve:
    """Resolve values in the next iteration. The last repeats itself, as its addresses are valid."""
    edge = _back_edge(block)
    assert edge is not None
    branch, side = edge

    def argument(index: int) -> SSAValue:
        choices = [now(branch.edges[side][1][index]), block.args[index]]
        again_when = branch.taken_when == (side == 0)
        return select(build, now(branch.operands[0]), *choices[:: 1 if again_when else -1])

    return in_other_iteration(build, ops, block, argument)


def add_preheader(loop: Block) -> Block:
    """Send all entries of the loop to a new block, and return that without a terminator."""
    assert loop.parent is not None
    preheader = Block(arg_types=loop.arg_types)
    for use in list(loop.uses):
        if use.operation.parent is not loop:
            use.operation.successors[use.index] = preheader
    loop.parent.insert_block_before(preheader, loop)
    return preheader


def extend_back_edge(loop: Block, values: Iterable[SSAValue]) -> None:
    """Pass the values along the back edge, to arguments that have been added to the loop."""
    branch, extra = terminator(loop), list(values)
    operands, end = list(branch.operands), int(branch.selects)
    for successor in branch.successors:
        end += len(successor.args)
        if successor is loop:
            operands[end - len(extra) : end - len(extra)] = extra
    branch.operands = operands
