"""Phases: the numbering of a kernel that people and cuts use. GEMMs do not depend on it."""

from dataclasses import dataclass, field

from xdsl.ir import Operation

from ...dialects import ptx


def is_multiply(op: Operation) -> bool:
    """Whether this is a tensor-core multiply of any family."""
    if not isinstance(op, ptx.MatrixOp | ptx.Tcgen05Op):
        return False
    return op.opcode == "mma" or "mma" in op.modifiers or "mma_async" in op.modifiers


def is_statement(op: Operation) -> bool:
    """Instructions, branches and labels; not variables, directives or what SSA adds."""
    return isinstance(op, ptx.InstructionOp | ptx.LabelOp | ptx.BraOp | ptx.CondBraOp | ptx.BrxOp)


@dataclass(eq=False)
class Phase:
    """A maximal run of adjacent multiplies, and the statements up to the next in source order."""

    index: int
    """From 1."""
    multiplies: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    epilogue: list[Operation] = field(default_factory=list[Operation])

    @property
    def first(self) -> ptx.Position:
        return ptx.position(self.multiplies[0])

    @property
    def last(self) -> ptx.Position:
        """Of the last multiply."""
        return ptx.position(self.multiplies[-1])


def find_phases(function: ptx.FuncOp) -> list[Phase]:
    phases: list[Phase] = []
    for op in filter(is_statement, function.operations()):
        if isinstance(op, ptx.InstructionOp) and is_multiply(op):
            if not phases or phases[-1].epilogue:
                phases.append(Phase(len(phases) + 1))
            phases[-1].multiplies.append(op)
        elif phases:
            phases[-1].epilogue.append(op)
    return phases
