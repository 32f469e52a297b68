"""Makes a kernel fit to be traced: one function, with explicit roundings and few branches."""

from collections.abc import Sequence

from xdsl.ir import OpResult, SSAValue

from ...dialects import ptx
from ..cleanup.contraction import pin_contraction
from ..cleanup.flatten import flatten_branches
from ..cleanup.inline import inline_calls

_GUARDABLE = frozenset({
    "cp", "ldmatrix", "stmatrix", "movmatrix", "mma", "wmma", "shfl", "redux", "atom", "red", "tex",
    "suld", "sust", "prefetch", "mbarrier", "fence",
})  # fmt: skip
_SHORT = 256


def _follows_from_arguments(condition: SSAValue) -> bool:
    work, seen = [condition], set[SSAValue]()
    while work:
        if (value := work.pop()) in seen:
            continue
        seen.add(value)
        if not isinstance(value, OpResult) or not isinstance(op := value.op, ptx.InstructionOp):
            return False
        leaves = (leaf for arg in op.form.args for leaf in ptx.leaves(arg))
        if any(isinstance(leaf, ptx.Special) for leaf in leaves):
            return False
        if op.effects and op.form.space != "param":
            return False
        work += op.operands
    return True


def _is_worth_a_select(condition: SSAValue, arm: Sequence[ptx.InstructionOp]) -> bool:
    """A variant that the arguments choose is clearer as an assumption than as a mask."""
    stores = any(isinstance(op, ptx.StOp) and op.form.space in ("global", None) for op in arm)
    return (len(arm) <= _SHORT and not stores) or not _follows_from_arguments(condition)


def prepare(function: ptx.FuncOp) -> None:
    """
    Rewrite a kernel so that one run shows both sides of its branches. It computes the same bits,
    but is meant for the emulator alone.
    """
    inline_calls(function)
    pin_contraction(function)
    flatten_branches(function, _is_worth_a_select, _GUARDABLE)
