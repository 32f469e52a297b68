"""Removes repeated and unused instructions, which ptxas keeps when they hang on volatile asm."""

from collections.abc import Hashable

from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.contraction import may_fuse
from ...dialects import ptx


def is_repeatable(op: ptx.InstructionOp) -> bool:
    """Whether the op gives the same results wherever it stands in a kernel that calls nothing."""
    return not op.effects or (isinstance(op, ptx.LdOp) and op.space in ("param", "const"))


def _undone(op: ptx.InstructionOp) -> SSAValue | None:
    """The value that this op merely gives back."""
    if isinstance(op, ptx.MovOp):
        return op.copied
    if op.opcode == "movmatrix" and op.guard is None and len(op.operands) == 1:
        source = op.operands[0]
        first = source.op if isinstance(source, OpResult) else None
        if (
            isinstance(first, ptx.InstructionOp)
            and first.opcode == op.opcode
            and first.guard is None
        ):
            return first.operands[0]
    return None


def share_values(function: ptx.FuncOp) -> None:
    flow = ControlFlow(function)
    earlier: dict[Hashable, list[Operation]] = {}
    for block in flow.order:
        for op in list(block.ops):
            if not isinstance(op, ptx.InstructionOp):
                continue
            same = [source] if (source := _undone(op)) is not None else None
            # A second use could change whether ptxas contracts a product.
            carries = op.form.rule.writes_carry
            if same is None and is_repeatable(op) and not may_fuse(op) and not carries:
                like = earlier.setdefault((op.form, *op.operands, *op.result_types), [])
                above = (x for x in reversed(like) if x.parent and flow.dominates(x.parent, block))
                if (first := next(above, None)) is None:
                    like.append(op)
                else:
                    same = first.results
            if same is not None:
                for result, value in zip(op.results, same, strict=True):
                    result.replace_all_uses_with(value)
                block.erase_op(op)


def _is_removable(op: Operation) -> bool:
    if not isinstance(op, ptx.InstructionOp):
        return isinstance(op, ptx.UndefOp)
    # Lanes on another path may wait for a shuffle, but never for an aligned instruction.
    harmless = ptx.Effect.READ | (
        ptx.Effect.LANES if "aligned" in op.modifiers else ptx.Effect.NONE
    )
    return not op.effects & ~harmless


def remove_unused(function: ptx.FuncOp) -> None:
    for block in reversed(ControlFlow(function).order):
        for op in list(reversed(block.ops)):
            unused = all(result.first_use is None for result in op.results)
            if unused and _is_removable(op):
                block.erase_op(op)
