"""Removes repeated instructions, which ptxas keeps when they depend on volatile asm."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...analyses.cfg.control_flow import ControlFlow
from ...analyses.contraction import may_fuse
from ...analyses.value_numbering import ValueNumbering
from ...dialects import ptx


def is_repeatable(op: ptx.InstructionOp) -> bool:
    """Return whether the op gives the same results anywhere in a kernel that calls nothing."""
    return not op.effects or (isinstance(op, ptx.LdOp) and op.space in ("param", "const"))


def _transposed_back(op: ptx.InstructionOp) -> Sequence[SSAValue] | None:
    """Return the original fragment if the op is a `movmatrix` of a `movmatrix`."""
    if op.opcode != "movmatrix" or op.guard is not None or len(op.operands) != 1:
        return None
    first = op.operands[0].owner
    return (
        first.operands if isinstance(first, ptx.InstructionOp) and first.form == op.form else None
    )


def share_values(function: ptx.FuncOp) -> None:
    """Replace each copy, and each repetition of a dominating instruction, by the first value."""
    flow = ControlFlow(function)
    numbering = ValueNumbering(flow)
    for block in flow.order:
        for op in list(block.ops):
            if not isinstance(op, ptx.InstructionOp):
                continue
            # A second use could change whether ptxas contracts a product.
            shareable = is_repeatable(op) and not may_fuse(op) and not op.form.rule.writes_carry
            if same := numbering.visit(op) if shareable else _transposed_back(op):
                for result, value in zip(op.results, same, strict=True):
                    result.replace_all_uses_with(value)
                block.erase_op(op)
