"""Makes a kernel fit to be traced: one function, with explicit roundings and few branches."""

from collections.abc import Sequence

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import ptx
from ..cleanup.building import select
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


def _as_extreme(test: SSAValue, sides: Sequence[SSAValue]) -> str | None:
    """Return the `max` or `min` that a select of two computed floats is under this test."""
    if not isinstance(compare := test.owner, ptx.InstructionOp) or compare.opcode != "setp":
        return None
    order, *_, element = compare.modifiers
    if order[:2] not in ("lt", "le", "gt", "ge") or not ptx.is_float(element):
        return None
    if {*compare.operands} != {*sides} or any(map(_follows_from_arguments, sides)):
        return None
    keeps_larger = (order[0] == "g") == (compare.operands[0] is sides[0])
    return f"{'max' if keeps_larger else 'min'}.{element}"


def _name_extreme(op: ptx.InstructionOp) -> bool:
    """Rewrite `a < b ? b : a`, also if only some lanes are to take part. Return whether it is."""
    if op.opcode != "selp" or len(op.operands) != 3:
        return False
    *sides, test = op.operands
    joint = isinstance(test.owner, ptx.InstructionOp) and test.owner.mnemonic == "and.pred"
    tests = list(test.owner.operands) if isinstance(test.owner, Operation) and joint else [test]
    for part in tests:
        if mnemonic := _as_extreme(part, sides):
            build = ptx.Builder(ptx.position(op))
            made = build.value(mnemonic, ptx.width(op.results[0]), *sides)
            for other in (x for x in tests if x is not part):
                made = select(build, other, made, sides[1])
            Rewriter.replace_op(op, build.ops, [made])
            return True
    return False


def prepare(function: ptx.FuncOp) -> bool:
    """
    Rewrite a kernel so that one run shows both sides of its branches. The result is meant for the
    emulator alone. Return False if a maximum may now differ where it meets a NaN or minus zero.
    """
    inline_calls(function)
    pin_contraction(function)
    flatten_branches(function, _is_worth_a_select, _GUARDABLE)
    ops = [op for op in function.operations() if isinstance(op, ptx.InstructionOp)]
    reduces = any(op.opcode in ("shfl", "bar", "barrier") for op in ops)
    return not (reduces and sum(map(_name_extreme, ops)))
