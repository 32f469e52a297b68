"""Small ways to make and tell instructions, which several steps share."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ...analyses.gemm.chains import uncopied
from ...dialects import ptx


def fresh_args(op: ptx.InstructionOp) -> list[ptx.Operand]:
    """The op's operands as `Builder.emit` takes them: with types in place of its results."""

    def fresh(leaf: ptx.Operand) -> ptx.Operand:
        return leaf.type if isinstance(leaf, SSAValue) and leaf.owner is op else leaf

    return [ptx.substitute(arg, fresh) for arg in op.args]


def repeat_with(
    build: ptx.Builder,
    op: ptx.InstructionOp,
    args: Sequence[ptx.Operand],
    rename: Callable[[SSAValue], SSAValue] = lambda value: value,
) -> ptx.InstructionOp:
    """The same instruction with other `args`; `rename` gives its guard and old values."""
    if op.guard is None:
        return build.emit(op.mnemonic, *args)
    old = [rename(op.old_value(result.index)) for result in op.results]
    return build.emit(op.mnemonic, *args, guard=rename(op.guard), when=bool(op.form.guard), old=old)


def widen(build: ptx.Builder, word: ptx.Operand, element: str) -> list[SSAValue]:
    """Four fp8 values as two pairs of f16."""
    halves = build.values("mov.b32", 16, 2, word)
    return [build.value(f"cvt.rn.f16x2.{element}x2", 32, half) for half in halves]


def zero(build: ptx.Builder, width: int) -> SSAValue:
    if width == 8:
        return build.value("cvt.u8.u32", 8, 0)
    if width == 128:
        return build.value("mov.b128", 128, ptx.Vector((zero(build, 64),) * 2))
    return build.value(f"mov.b{width}", width, 0)


def select(build: ptx.Builder, condition: SSAValue, true: SSAValue, false: SSAValue) -> SSAValue:
    if true is false:
        return true
    width = ptx.width(true)
    if width in (16, 32, 64):
        return build.value(f"selp.b{width}", width, true, false, condition)
    move = {1: "mov.pred", 8: "cvt.u8.u8", 128: "mov.b128"}[width]
    return build.emit(move, true.type, true, guard=condition, old=[false]).results[0]


def as_register(build: ptx.Builder, word: ptx.Operand) -> SSAValue:
    return word if isinstance(word, SSAValue) else build.value("mov.b32", 32, word)


def is_zero(operand: ptx.Operand) -> bool:
    constant = uncopied(operand)
    return (constant.bits if isinstance(constant, ptx.Float) else constant) == 0
