"""Flattens the branches that cut elementwise arithmetic into one piece for each element."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import SSAValue

from ...analyses.elements.graph import is_floating
from ...analyses.gemm.phases import is_multiply
from ...dialects import ptx
from ..cleanup.contraction import bring_together, keep_apart
from ..cleanup.flatten import flatten_branches, has_arm

_LONGEST_CASE = 32
"""Instructions in one case of a piecewise function, as libraries write `erff` and `tanhf`."""
_LONGEST_GUARDED = 128
"""Instructions under a bounds check, into which compilers sink what only its store needs."""


def _compares_floats(value: SSAValue, depth: int = 3) -> bool:
    if not depth or not isinstance(op := value.owner, ptx.InstructionOp) or op.effects:
        return False
    if op.opcode in ("setp", "set") and is_floating(op):
        return True
    return any(_compares_floats(operand, depth - 1) for operand in op.operands)


def _is_elementwise(has_gemm: bool, condition: SSAValue, arm: Sequence[ptx.InstructionOp]) -> bool:
    computes = any(map(is_floating, arm))
    if not any(op.effects for op in arm):
        return len(arm) <= _LONGEST_CASE and (computes or _compares_floats(condition))
    stores = any(isinstance(op, ptx.StOp) and op.space != "shared" for op in arm)
    return has_gemm and stores and computes and len(arm) <= _LONGEST_GUARDED


def flatten_arithmetic(function: ptx.FuncOp) -> None:
    """Turn such branches into selects and guards, with every rounding as it was."""
    if function.body.first_block is function.body.last_block:
        return
    accepts = partial(_is_elementwise, any(map(is_multiply, function.operations())))
    if has_arm(function, accepts):
        keep_apart(function)
        flatten_branches(function, accepts)
        bring_together(function, local=True)
