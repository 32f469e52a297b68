"""Helpers that build or classify single instructions."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ...analyses.gemm.chains import uncopied
from ...dialects import ptx


def repeat_with(
    build: ptx.Builder,
    op: ptx.InstructionOp,
    args: Sequence[ptx.Operand],
    rename: Callable[[SSAValue], SSAValue] = lambda value: value,
) -> ptx.InstructionOp:
    """Emit the op with other `args`. `rename` maps its guard and the old values of its results."""
    if op.guard is None:
        return build.emit(op.mnemonic, *args)
    old = [rename(op.old_value(result.index)) for result in op.results]
    return build.emit(op.mnemonic, *args, guard=rename(op.guard), when=bool(op.form.guard), old=old)


def widen(build: ptx.Builder, word: ptx.Operand, element: str) -> list[SSAValue]:
    """Convert four packed fp8 values to two pairs of f16."""
    halves = build.values("mov.b32", 16, 2, word)
    return [build.value(f"cvt.rn.f16x2.{element}x2", 32, half) for half in halves]


def as_register(build: ptx.Builder, word: ptx.Operand) -> SSAValue:
    if isinstance(word, SSAValue):
        return word
    return build.value("mov.b32", 32, word.bits_as(32) if isinstance(word, ptx.Float) else word)


def is_zero(operand: ptx.Operand) -> bool:
    constant = uncopied(operand)
    return (constant.bits if isinstance(constant, ptx.Float) else constant) == 0
