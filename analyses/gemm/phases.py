"""Phases: the numbering of a kernel that people and cuts use. GEMMs do not depend on it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation

from ...dialects import ptx
from ...dialects.tile.origin import phase_of
from ..union_find import grouped

_MATRIX_OPS = (ptx.MatrixOp, ptx.Tcgen05Op)
_STATEMENTS = (ptx.InstructionOp, ptx.LabelOp, ptx.BraOp, ptx.CondBraOp, ptx.BrxOp)


def is_multiply(op: Operation) -> bool:
    """Whether this is a tensor-core MMA of any family."""
    if not isinstance(op, _MATRIX_OPS):
        return False
    return op.opcode == "mma" or "mma" in op.modifiers or "mma_async" in op.modifiers


def is_statement(op: Operation) -> bool:
    """Whether this is an instruction, branch or label, which are what statement numbers count."""
    return isinstance(op, _STATEMENTS)


@dataclass(eq=False)
class Phase:
    """A maximal run of adjacent MMAs, and the statements up to the next in source order."""

    index: int
    """Counted from 1."""
    multiplies: list[ptx.InstructionOp] = field(default_factory=list[ptx.InstructionOp])
    epilogue: list[Operation] = field(default_factory=list[Operation])

    @property
    def first(self) -> ptx.Position:
        return ptx.position(self.multiplies[0])

    @property
    def last(self) -> ptx.Position:
        """The position of the last MMA."""
        return ptx.position(self.multiplies[-1])


def find_phases(function: ptx.FuncOp) -> list[Phase]:
    """Return the phases that the MMAs are marked with, or else the runs of adjacent MMAs."""
    statements = list(filter(is_statement, function.operations()))
    mmas = [op for op in statements if isinstance(op, _MATRIX_OPS) and is_multiply(op)]
    if mmas and all(map(phase_of, mmas)):
        return _marked_phases(statements, mmas)
    phases: list[Phase] = []
    for op in statements:
        if isinstance(op, _MATRIX_OPS) and is_multiply(op):
            if not phases or phases[-1].epilogue:
                phases.append(Phase(len(phases) + 1))
            phases[-1].multiplies.append(op)
        elif phases:
            phases[-1].epilogue.append(op)
    return phases


def source_order(op: Operation) -> tuple[int, int]:
    """Return a sort key. Inlined instructions share their call's statement number."""
    line, statement = ptx.position(op)
    return statement, line


def _marked_phases(statements: list[Operation], mmas: Sequence[ptx.InstructionOp]) -> list[Phase]:
    runs = grouped(sorted(mmas, key=lambda op: (phase_of(op), source_order(op))), phase_of)
    phases = [Phase(phase_of(run[0]), run) for run in runs]
    ends = [source_order(phase.multiplies[-1]) for phase in phases]
    for op in sorted(statements, key=source_order):
        # What prepares an MMA's operands has that MMA's position, and comes before it.
        if not is_multiply(op) and (passed := bisect_left(ends, source_order(op))):
            phases[passed - 1].epilogue.append(op)
    return phases
