"""Small pieces of code that several rewrites build."""

from xdsl.ir import SSAValue

from ...dialects import ptx


def fresh_args(op: ptx.InstructionOp) -> list[ptx.Operand]:
    """Return the op's operands as `Builder.emit` takes them, with types for its results."""

    def fresh(leaf: ptx.Operand) -> ptx.Operand:
        return leaf.type if isinstance(leaf, SSAValue) and leaf.owner is op else leaf

    return [ptx.substitute(arg, fresh) for arg in op.args]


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
