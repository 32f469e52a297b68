"""
Preserves, across a rewrite, which products ptxas contracts with sums into an `fma`.

A rewrite that moves nothing across branches or barriers passes `local`, and less is touched.
"""

from __future__ import annotations

from dataclasses import replace

from xdsl.ir import Operation, OpResult, SSAValue

from ...analyses.contraction import Contraction, consumers, is_unrounded, passes_on
from ...dialects import ptx
from .dead_code import erase_with_dead_inputs


def pin_contraction(function: ptx.FuncOp) -> None:
    """
    Make ptxas's choices explicit, so that no later change to the control flow alters a result.

    Each fused pair becomes an `fma`, approximations of constants are folded, and every other sum
    and product gets `.rn`. `ptxas_rewrites` states the one case in which the bits can change.
    """
    # It needs NumPy, which raising and lowering do not wait for.
    from ...analyses.ptxas_rewrites import ptxas_rewrites

    rewrites = ptxas_rewrites(function)
    for op, rewrite in rewrites.items():
        assert op.parent is not None
        op.parent.insert_ops_before(rewrite.ops, op)
        for old, new in zip(op.results, rewrite.results, strict=True):
            old.replace_all_uses_with(new)
    erase_with_dead_inputs(rewrites)
    for op in function.operations():
        if isinstance(op, ptx.InstructionOp) and is_unrounded(op, "add", "sub", "mul"):
            _round_to_nearest(op)


def _round_to_nearest(op: ptx.InstructionOp) -> None:
    mnemonic = ".".join((op.opcode, "rn", *op.modifiers))
    op.properties["form"] = replace(op.form, mnemonic=mnemonic).attribute


def keep_apart(function: ptx.FuncOp, local: bool = False) -> None:
    """Before a rewrite, give a rounding modifier to each product that is out of a sum's reach."""
    contraction = Contraction(function)
    for op in contraction.products:
        sums = [user for user, is_sum in consumers(op) if is_sum]
        sums = [user for user in sums if not local or user.parent is op.parent]
        if not all(contraction.reaches(op, user) for user in sums):
            _round_to_nearest(op)


def bring_together(function: ptx.FuncOp, local: bool = False) -> None:
    """After a rewrite, repeat each other product just before any sum that it was parted from."""
    # Unless the rewrite is local, blocks are yet to be split at barriers and waits.
    contraction = Contraction(function, ptx.Effect.NONE if local else ptx.Effect.ORDER)
    parted: dict[Operation, None] = {}
    fused: set[Operation] = set()
    for op in contraction.products:
        sums = list(consumers(op))
        if all(is_sum and (not local or user.parent is op.parent) for user, is_sum in sums):
            fused.add(op)
            parted.update((x, None) for x, _ in sums if not contraction.in_one_block(op, x))

    def renewed(value: SSAValue, build: ptx.Builder) -> SSAValue:
        if not isinstance(value, OpResult) or not (value.op in fused or passes_on(value.op)):
            return value
        operands = [x if value.op in fused else renewed(x, build) for x in value.op.operands]
        same = value.op not in fused and operands == list(value.op.operands)
        return value if same else build.repeat(value.op, operands).results[value.index]

    for op in parted:
        assert op.parent is not None
        build = ptx.Builder()
        op.operands = [renewed(x, build) for x in op.operands]
        op.parent.insert_ops_before(build.ops, op)
