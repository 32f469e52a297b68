"""Flattens the branches that cut elementwise arithmetic into one piece for each element."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...analyses.elements.graph import is_floating
from ...analyses.gemm.chains import uncopied
from ...analyses.gemm.phases import is_multiply
from ...dialects import ptx
from ..cleanup.building import fresh_args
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


def _constant(operand: ptx.Operand) -> int | None:
    return value if isinstance(value := uncopied(operand), int) else None


def _is_plain_sum(op: Operation) -> bool:
    """Return whether this is an f32 sum with no product that ptxas could fuse into it."""
    if not isinstance(op, ptx.AddOp) or op.types != ("f32",):
        return False
    terms = (term for term in map(uncopied, op.sources) if isinstance(term, SSAValue))
    return not any(isinstance(term.owner, ptx.MulOp | ptx.NegOp) for term in terms)


def _range_test(op: ptx.ShflOp) -> tuple[str, int] | None:
    """Return a shuffle's predicate as a comparison of the lane, if it only guards float sums."""
    lane, clamp = map(_constant, op.sources[1:3])
    if op.guard or len(op.results) != 2 or lane is None or clamp is None or clamp >> 8 & 31:
        return None
    users = [use.operation for use in op.results[1].uses]
    if not users or not all(map(_is_plain_sum, users)):
        return None
    tests = {"down": ("le", (clamp & 31) - (lane & 31)), "up": ("ge", (clamp & 31) + (lane & 31))}
    return tests.get(op.mode or "")


def _unguard_shuffled_sums(function: ptx.FuncOp) -> None:
    """Turn CUB's `shfl.down r|p; @p add r` into a plain shuffle, a sum and a select."""
    shuffles = (op for op in function.operations() if isinstance(op, ptx.ShflOp))
    tests = {op: test for op in shuffles if (test := _range_test(op))}
    for shuffle, (comparison, bound) in tests.items():
        for op in [use.operation for use in shuffle.results[1].uses]:
            assert isinstance(op, ptx.InstructionOp)
            build = ptx.Builder(ptx.position(op))
            lane = build.value("mov.u32", 32, ptx.Special("laneid"))
            in_range = build.value(f"setp.{comparison}.s32", 1, lane, bound)
            arms = [build.emit(op.mnemonic, *fresh_args(op)).results[0], op.old_value(0)]
            chosen = build.value("selp.f32", 32, *arms[:: 1 if op.form.guard else -1], in_range)
            Rewriter.replace_op(op, build.ops, [chosen])


def flatten_arithmetic(function: ptx.FuncOp) -> None:
    """Turn such branches into selects and guards, with every rounding as it was."""
    _unguard_shuffled_sums(function)
    if function.body.first_block is function.body.last_block:
        return
    accepts = partial(_is_elementwise, any(map(is_multiply, function.operations())))
    if has_arm(function, accepts):
        keep_apart(function)
        flatten_branches(function, accepts)
        bring_together(function, local=True)
