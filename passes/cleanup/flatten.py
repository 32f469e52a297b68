"""
Turns short branches into guards and selects.

An MMA can be moved only within its block, and arithmetic that is repeated on both sides of a
bounds check can be shared only once it runs unconditionally.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, terminator
from ...dialects import ptx
from .blocks import absorb_successor
from .building import fresh_args, select, zero

ArmFilter: TypeAlias = Callable[[SSAValue, Sequence[ptx.InstructionOp]], bool]
"""Decides from a branch's condition and one arm's instructions whether to flatten that arm."""


def _is_short(condition: SSAValue, arm: Sequence[ptx.InstructionOp]) -> bool:
    return len(arm) <= 24


class _Filter(NamedTuple):
    accepts: ArmFilter
    guardable: Collection[str] = ()


@dataclass
class _Arm:
    """One way from a branch to the place where both ways meet again."""

    block: Block | None
    join: Block
    passed: list[SSAValue]


def has_arm(function: ptx.FuncOp, accepts: ArmFilter) -> bool:
    """Return whether any conditional branch has an arm that `flatten_branches` may take."""
    for block in function.body.blocks:
        if isinstance(branch := terminator(block), ptx.CondBraOp):
            edges = list(branch.edges)
            edges += (e for to, _ in branch.edges if _is_empty(to) for e in terminator(to).edges)
            arms = (_arm(edge, branch.operands[0], _Filter(accepts)).block for edge in edges)
            if any(arm and not _is_empty(arm) for arm in arms):
                return True
    return False


def flatten_branches(
    function: ptx.FuncOp, accepts: ArmFilter = _is_short, guardable: Collection[str] = ()
) -> None:
    """
    Flatten each branch whose arms `accepts` takes, and join blocks that follow one another.

    Of instructions with effects, only plain loads and stores and the opcodes in `guardable` may
    stand in such an arm. With any of those, results are left undefined where they are not used.
    """
    flow = ControlFlow(function)
    if len(flow.order) < len(flow.blocks):
        return
    # Debug sections may name any label.
    keep_labels = any(
        isinstance(op, ptx.DirectiveOp) and op.directive.data.rows
        for op in function.module.body.ops
    )
    for block in flow.order:
        _skip_empty_successors(block, keep_labels)
    takes = _Filter(accepts, guardable)
    # Each sweep takes one level of nesting.
    changed = True
    while changed:
        changed = False
        for block in flow.order:
            while block.parent and (absorb_successor(block) or _absorb_arms(block, takes)):
                changed = True
    if not keep_labels:
        for op in list(function.operations()):
            if isinstance(op, ptx.LabelOp) and op.prev_op and op.parent:
                op.parent.erase_op(op)


def _is_empty(block: Block) -> bool:
    return block.first_op is block.last_op


def _skip_empty_successors(block: Block, keep_labels: bool) -> None:
    if block.parent is None:
        return
    branch = terminator(block)
    for index, successor in enumerate(branch.successors):
        jump = terminator(successor)
        bare = _is_empty(successor) and not jump.operands and not successor.args
        if bare and isinstance(jump, ptx.BraOp) and successor.has_one_use() and not keep_labels:
            branch.successors[index] = jump.successors[0]
            block.parent.erase_block(successor)


def _can_run_anyway(op: Operation, guardable: Collection[str]) -> bool:
    if not isinstance(op, ptx.InstructionOp):
        pragma = isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "pragma"
        return not pragma
    if isinstance(op, ptx.LdOp | ptx.StOp):
        return ptx.Effect.ORDER not in op.effects
    return not op.effects or op.opcode in guardable


def _arm(edge: ptx.Edge, condition: SSAValue, takes: _Filter) -> _Arm:
    block, values = edge
    jump = terminator(block)
    if block.has_one_use() and not values and len(jump.successors) == 1 and not jump.selects:
        body = list(block.ops)[:-1]
        instructions = [op for op in body if isinstance(op, ptx.InstructionOp)]
        movable = all(_can_run_anyway(op, takes.guardable) for op in body)
        if movable and takes.accepts(condition, instructions):
            return _Arm(block, jump.successors[0], list(jump.operands))
    return _Arm(None, block, list(values))


def _absorb_arms(block: Block, takes: _Filter) -> bool:
    branch = terminator(block)
    if not isinstance(branch, ptx.CondBraOp):
        return False
    condition, edges = branch.operands[0], branch.edges[:: 1 if branch.taken_when else -1]
    true, false = (_arm(edge, condition, takes) for edge in edges)
    if true.join is not false.join or ptx.CARRY in true.join.arg_types:
        return False
    build = ptx.Builder(ptx.position(branch))
    block.erase_op(branch)
    for arm, other, when in ((true, false, True), (false, true, False)):
        if arm.block is not None:
            _guard_arm(build, arm, other, condition, when, bool(takes.guardable))
    passed = [
        select(build, condition, x, y) for x, y in zip(true.passed, false.passed, strict=True)
    ]
    block.add_ops([*build.ops, ptx.BraOp.to((true.join, passed))])
    return True


def _unused(
    build: ptx.Builder, op: ptx.InstructionOp, result: SSAValue, undefined: bool
) -> SSAValue:
    """Return what a result holds where the arm would not have run."""
    if not undefined or op.form.space == "global":
        return zero(build, ptx.width(result))
    build.ops.append(made := ptx.UndefOp.of(result.type))
    return made.result


def _guard_arm(
    build: ptx.Builder, arm: _Arm, other: _Arm, condition: SSAValue, when: bool, undefined: bool
) -> None:
    block = arm.block
    assert block is not None and block.parent is not None
    block.erase_op(terminator(block))
    for op in list(block.ops):
        if not (isinstance(op, ptx.InstructionOp) and op.effects) or op.form.space == "param":
            op.detach()
            build.ops.append(op)
            continue
        guard, polarity = condition, when
        if op.guard is not None:
            both = [
                x if wanted else build.value("not.pred", 1, x)
                for x, wanted in ((condition, when), (op.guard, op.form.guard))
            ]
            guard, polarity = build.value("and.pred", 1, *both), True
        # A load that only replaces a default needs no select.
        defaults = {
            result: index
            for result in op.results
            for index, value in enumerate(arm.passed)
            if value is result and op.guard is None and _is_placed(other.passed[index], other)
        }
        old = [
            other.passed[defaults[result]]
            if result in defaults
            else op.old_value(result.index)
            if op.guard is not None
            else _unused(build, op, result, undefined)
            for result in op.results
        ]
        guarded = build.emit(op.mnemonic, *fresh_args(op), guard=guard, when=polarity, old=old)
        guarded.properties["at"] = op.properties["at"]
        for result, new in zip(op.results, guarded.results, strict=True):
            result.replace_all_uses_with(new)
            arm.passed = [new if value is result else value for value in arm.passed]
            if result in defaults:
                other.passed[defaults[result]] = new
        block.erase_op(op)
    block.parent.erase_block(block)


def _is_placed(value: SSAValue, arm: _Arm) -> bool:
    """Whether the value is not still to be computed in this arm."""
    return not isinstance(value, OpResult) or arm.block is None or value.op.parent is not arm.block
