"""Chains: multiplies that continue one accumulator, and which of them read the same fragments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ...dialects import ptx
from ...dialects.fragments import Multiply, Role
from ..cfg.barriers import Boundary, is_boundary
from ..cfg.control_flow import ControlFlow, Loop, incoming
from ..value_numbering import ValueNumbering


def uncopied(operand: ptx.Operand) -> ptx.Operand:
    """The register or immediate that plain `mov`s have copied to this one."""
    while isinstance(operand, OpResult) and isinstance(op := operand.op, ptx.MovOp):
        if (source := op.copied) is None:
            constant = op.guard is None and isinstance(op.source, int | ptx.Float)
            return op.source if constant and len(op.results) == 1 else operand
        operand = source
    return operand


def discards_accumulator(op: ptx.MatrixOp) -> bool:
    """Whether this is a wgmma whose scale-d is the constant false."""
    return isinstance(op, ptx.WgmmaOp) and uncopied(op.scale_d) == 0


@dataclass(eq=False)
class Link:
    """One multiply."""

    op: ptx.MatrixOp
    multiply: Multiply
    position: int
    """Among the function's multiplies, in an order in which results come before their uses."""
    loop: Loop | None
    a: int
    """Equal numbers are fragments that hold the same data."""
    b: int
    registers: dict[Role, tuple[ptx.Operand, ...]]
    """Of A, B and C."""
    generation: int
    """The most multiplies that lie, one after another, behind its A or B."""
    previous: Link | None = None
    """The multiply that made C, in the same trip of the same loop."""
    seed: Link | None = None
    """For the first of a chain, a multiply in or before another loop that made C."""
    carried: bool = False
    """For the first of a chain, whether C is the chain's own result from the trip before."""


@dataclass(frozen=True)
class FragmentGrid:
    """Some multiplies as cells of the grid of their distinct A and B fragments."""

    a_count: int
    b_count: int
    cells: tuple[tuple[int, int], ...]
    chain_lengths: tuple[int, ...]

    @property
    def full(self) -> bool:
        return len(set(self.cells)) == self.a_count * self.b_count


class _Fragments:
    """Numbers fragments. Two loads of one address count as equal until memory may be refilled."""

    def __init__(self) -> None:
        self._values = ValueNumbering()
        self._numbers: dict[Hashable, int] = {}
        self._interval = 0

    def number(self, op: ptx.MatrixOp, role: Role, registers: Sequence[ptx.Operand]) -> int:
        interval = self._interval if isinstance(op, ptx.WgmmaOp) else 0
        key = (role, self._values.leaders(registers), interval)
        return self._numbers.setdefault(key, len(self._numbers))

    def visit(self, op: ptx.InstructionOp) -> None:
        form = op.form
        if form.effects & (ptx.Effect.WRITE | ptx.Effect.ORDER):
            self._interval += is_boundary(op, Boundary.SHARED_UPDATE)
        elif op.results:
            refilled = ptx.Effect.READ in form.effects and form.space in ("shared", "local", None)
            self._values.visit(op, self._interval * refilled)


class Chains:
    def __init__(self, function: ptx.FuncOp, flow: ControlFlow | None = None):
        self.flow = flow or ControlFlow(function)
        self.links: dict[Operation, Link] = {}
        if not any(isinstance(op, ptx.MatrixOp) for op in function.operations()):
            return
        fragments, generations = _Fragments(), dict[ptx.Operand, int]()

        def generation(operands: Iterable[ptx.Operand]) -> int:
            return max([generations.get(operand, 0) for operand in operands], default=0)

        for block in self.flow.order:
            for op in block.ops:
                if isinstance(op, ptx.MatrixOp) and (multiply := op.multiply):
                    registers: dict[Role, tuple[ptx.Operand, ...]]
                    registers = {"a": op.a, "b": op.b, "c": op.c}
                    a, b = (fragments.number(op, x, registers[x]) for x in ("a", "b"))
                    loop = self.flow.loop_of(block)
                    age = generation((*registers["a"], *registers["b"]))
                    self.links[op] = Link(op, multiply, len(self.links), loop, a, b, registers, age)
                    generations |= dict.fromkeys(op.results, max(age + 1, generation(op.operands)))
                elif isinstance(op, ptx.InstructionOp):
                    fragments.visit(op)
                    if generations and (age := generation(op.operands)):
                        generations |= dict.fromkeys(op.results, age)
        self._connect()

    def _makers(self, register: ptx.Operand) -> dict[OpResult, bool]:
        """The results of multiplies that may be in a register, and whether from an earlier trip."""
        found: dict[OpResult, bool] = {}
        work, seen = [(register, False)], set[SSAValue]()
        while work:
            operand, earlier = work.pop()
            value = uncopied(operand)
            if isinstance(value, OpResult) and value.op in self.links:
                found[value] = earlier and found.get(value, True)
            elif isinstance(value, BlockArgument) and value not in seen:
                seen.add(value)
                for block, passed in incoming(value):
                    if self.flow.reachable(block):
                        work.append((passed, earlier or self.flow.dominates(value.block, block)))
        return found

    def _connect(self) -> None:
        for link in self.links.values():
            if discards_accumulator(link.op):
                continue
            makers = [self._makers(register) for register in link.registers["c"]]
            for first, earlier in makers[0].items():
                source = self.links[first.op]
                results = first.op.results
                pairs = zip(results, makers, strict=False)
                if len(results) != len(makers) or not all(r in maker for r, maker in pairs):
                    continue
                alike = result_kind(source.multiply) == result_kind(link.multiply)
                if source.loop is not link.loop or not alike:
                    latest = link.seed.position if link.seed else -1
                    link.seed = source if latest < source.position < link.position else link.seed
                elif earlier or source.position >= link.position:
                    link.carried = True
                elif link.previous is None or link.previous.position < source.position:
                    link.previous = source
            if link.seed and link.previous and link.seed.position > link.previous.position:
                link.previous = None  # A loop lies between them, though it may be skipped.
        # An accumulator that is continued twice is finished: it is the C of two other GEMMs.
        continued = Counter(link.previous for link in self.links.values())
        for link in self.links.values():
            if link.previous and continued[link.previous] > 1:
                link.previous, link.seed = None, link.previous

    def chains(self, links: Sequence[Link] | None = None) -> list[list[Link]]:
        """Of all multiplies, or of some."""
        ending_in: dict[Link | None, list[Link]] = {}
        chains: list[list[Link]] = []
        for link in self.links.values() if links is None else links:
            chain = ending_in.pop(link.previous, None)
            if chain is None:
                chains.append(chain := [])
            chain.append(link)
            ending_in[link] = chain
        return chains

    def fragment_grid(self, multiplies: Sequence[Operation]) -> FragmentGrid:
        """The reading of a phase by fragments. Multiplies of unknown shape are left out."""
        links = [self.links[op] for op in multiplies if op in self.links]
        rows = {a: n for n, a in enumerate(dict.fromkeys(link.a for link in links))}
        columns = {b: n for n, b in enumerate(dict.fromkeys(link.b for link in links))}
        cells = tuple((rows[link.a], columns[link.b]) for link in links)
        return FragmentGrid(len(rows), len(columns), cells, tuple(map(len, self.chains(links))))


def result_kind(multiply: Multiply) -> tuple[str, int, int, str]:
    return multiply.family, multiply.m, multiply.n, multiply.d_type
