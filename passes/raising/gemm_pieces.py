"""Cuts logical GEMMs into the pieces that become ops."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from ...analyses.cfg.barriers import Boundary, is_boundary
from ...analyses.gemm.chains import continued, uncopied
from ...analyses.gemm.gemms import Gemm, Step
from ...dialects import ptx
from ...dialects.fragments import Role
from .plan import Plan

Trailing = tuple[int | str, ...]

_MOST_FRAGMENTS = 16
"""A piece with more operand fragments ends at the next global load, to bound register pressure."""


def trailing(plan: Plan, op: ptx.MatrixOp) -> tuple[Trailing, list[SSAValue]]:
    """Return the operands after the matrices as `tile.Product` writes them, and their registers."""
    words: list[int | str] = []
    registers: list[SSAValue] = []
    for operand in op.extra if len(op.form.args) > 4 or isinstance(op, ptx.WgmmaOp) else ():
        members: list[int | str] = []
        for member in ptx.items(operand):
            if isinstance(member, SSAValue) and ptx.width(member) == 1:
                known = plan.graph.integer(member)
                member = member if known is None else known
            members.append(member if isinstance(member, int) else "%")
            registers += [member] if isinstance(member, SSAValue) else []
        words += ["{", *members, "}"] if isinstance(operand, ptx.Vector) else members
    return tuple(words), registers


@dataclass(eq=False)
class GemmPiece:
    """The MMAs of one logical GEMM that become one op, which stands where the last one stood."""

    gemm: Gemm
    start: int
    steps: list[Step] = field(default_factory=list[Step])
    last: dict[tuple[int, int], Step] = field(default_factory=dict[tuple[int, int], Step])
    fixed: dict[Hashable, Hashable] = field(default_factory=dict[Hashable, Hashable])
    """What all its steps must agree on."""
    trailing: dict[str, Trailing] = field(default_factory=dict[str, Trailing])
    """The trailing operands of each chain's `first` MMA, and of the `later` ones."""

    def is_whole(self, cells: int, depth: int) -> bool:
        """Whether it has finished its k-steps for every tile, or its tiles for every k-step."""
        ends = {step.k for step in self.last.values()}
        return len(ends) == 1 and (len(self.last) == cells or ends == {depth - 1})


class _Cutter:
    def __init__(self, plan: Plan):
        self.plan = plan
        self.open: dict[Gemm, GemmPiece] = {}
        self.pieces: list[GemmPiece] = []
        gemms = plan.kernel.gemms
        self.extent = {
            gemm: (len({(s.row, s.column) for s in gemm.steps}), 1 + max(s.k for s in gemm.steps))
            for gemm in gemms
        }
        steps = {step.op: (gemm, step) for gemm in gemms for step in gemm.steps}
        for op, position in plan.kernel.position.items():
            if isinstance(op, ptx.MatrixOp) and op in plan.multiplies:
                self._add(*steps[op], position)
            elif self.open and op in plan.kept:
                if is_boundary(op, Boundary.SCHEDULING):
                    self.open.clear()
                elif isinstance(op, ptx.LdOp) and op.space in ("global", None):
                    self._close_large()
                self._close_before(op.operands)

    def _close_large(self) -> None:
        """Close the large pieces, since all of a piece's operands are in registers at once."""
        self.open = {
            gemm: piece
            for gemm, piece in self.open.items()
            if len(piece.fixed) <= _MOST_FRAGMENTS or not piece.is_whole(*self.extent[gemm])
        }

    def _close_before(self, operands: Iterable[ptx.Operand]) -> None:
        """Close the pieces whose results these operands may be computed from."""
        plan = self.plan
        values = [value for value in operands if isinstance(value, SSAValue)]
        computed = (
            v for v in values if v.owner in plan.graph.understood or v.owner in plan.multiplies
        )
        latest = plan.waits_for(node for value in computed for node in plan.graph.parts(value))
        self.open = {gemm: piece for gemm, piece in self.open.items() if piece.start > latest}

    def _content(self, op: ptx.MatrixOp, role: Role) -> Hashable:
        link = self.plan.multiplies[op]
        registers = link.registers[role]
        if link.multiply.family == "wgmma" and len(registers) == 1:
            return link.a if role == "a" else link.b
        return tuple(self.plan.operand_nodes(op, role) or map(uncopied, registers))

    def _add(self, gemm: Gemm, step: Step, position: int) -> None:
        op, cell = step.op, (step.row, step.column)
        registers, (words, extra) = self.plan.multiplies[op].registers, trailing(self.plan, op)
        self._close_before((*registers["a"], *registers["b"], *extra))
        piece = self.open.get(gemm)
        before = piece and piece.last.get(cell)
        continues = before is not None and before.k < step.k and continued(op) is before.op
        facts: dict[Hashable, Hashable] = {
            "instruction": (op.mnemonic, len(registers["a"])),
            ("a", step.row, step.k): self._content(op, "a"),
            ("b", step.k, step.column): self._content(op, "b"),
        }
        agrees = (
            piece is not None
            and all(piece.fixed.get(key, fact) == fact for key, fact in facts.items())
            and piece.trailing.get("later" if continues else "first", words) == words
        )
        if not agrees or (before and not continues):
            self.open.pop(gemm, None)
            continues = False
        if not continues:
            self._close_before(registers["c"])
        self.open = {
            other: pending
            for other, pending in self.open.items()
            if other is gemm or not pending.is_whole(*self.extent[other])
        }
        if gemm not in self.open:
            self.pieces.append(self.open.setdefault(gemm, GemmPiece(gemm, position)))
        piece = self.open[gemm]
        piece.steps.append(step)
        piece.last[cell] = step
        piece.fixed |= facts
        piece.trailing["later" if continues else "first"] = words


def cut_into_pieces(plan: Plan) -> list[GemmPiece]:
    """Cut at barriers, where a result is needed, and where another GEMM takes over."""
    return _Cutter(plan).pieces
