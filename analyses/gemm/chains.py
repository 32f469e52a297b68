"""Finds the chains of MMAs that continue one accumulator, and which MMAs share fragments."""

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

_NEAREST = 32
"""How many of the MMAs that may have made a C are considered. Only the nearest continue a chain."""


def uncopied(operand: ptx.Operand) -> ptx.Operand:
    """Return the register or immediate that plain `mov`s have copied to this one."""
    while isinstance(op := getattr(operand, "op", None), ptx.MovOp):
        if (source := op.copied) is None:
            constant = op.guard is None and isinstance(op.source, int | ptx.Float)
            return op.source if constant and len(op.results) == 1 else operand
        operand = source
    return operand


def accumulator_source(op: ptx.MatrixOp) -> ptx.MatrixOp | None:
    """Return the MMA whose results, or copies of them, are on every path this one's C."""
    registers = tuple(map(uncopied, op.c))
    if isinstance(first := registers[0], OpResult) and isinstance(first.op, ptx.MatrixOp):
        return first.op if first.op.multiply and tuple(first.op.results) == registers else None
    return None


def continued(op: ptx.MatrixOp) -> ptx.MatrixOp | None:
    """Return the MMA that this one continues, if nothing else needs the sum between the two."""
    source = accumulator_source(op)
    values = list[SSAValue](source.results if source else ())
    for value in values:
        for use in value.uses:
            user = use.operation
            if isinstance(user, ptx.MovOp) and user.copied and user.results[0].first_use:
                values.append(user.results[0])
            elif user is not op:
                return None
    return source


def discards_accumulator(op: ptx.MatrixOp) -> bool:
    """Whether this is a wgmma whose scale-d is the constant false."""
    return isinstance(op, ptx.WgmmaOp) and uncopied(op.scale_d) == 0


@dataclass(eq=False)
class Link:
    """One MMA, and its place in a chain."""

    op: ptx.MatrixOp
    multiply: Multiply
    position: int
    """Its number among the function's MMAs, in an order in which results come before their uses."""
    loop: Loop | None
    a: int
    """The number of its A fragment. Fragments with equal numbers hold the same data."""
    b: int
    registers: dict[Role, tuple[ptx.Operand, ...]]
    """The registers of A, B and C."""
    depth: int
    """The length of the longest dependency chain of MMAs that feeds its A or B."""
    previous: Link | None = None
    """The MMA that made C, in the same iteration of the same loop."""
    starts_from: Link | None = None
    """For the first of a chain, the last MMA of another chain whose result is its C."""
    carried: bool = False
    """For the first of a chain, whether C is the chain's own result from the last iteration."""


@dataclass(frozen=True)
class FragmentGrid:
    """Some MMAs as cells of the grid of their distinct A and B fragments."""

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
        if form.is_pure:
            self._values.visit(op)
        elif form.effects & (ptx.Effect.WRITE | ptx.Effect.ORDER):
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
        fragments, depths = _Fragments(), dict[ptx.Operand, int]()

        def deepest(operands: Iterable[ptx.Operand]) -> int:
            return max([0, *filter(None, map(depths.get, operands))])

        for op in self.flow.operations():
            if isinstance(op, ptx.MatrixOp) and (multiply := op.multiply):
                registers: dict[Role, tuple[ptx.Operand, ...]] = {"a": op.a, "b": op.b, "c": op.c}
                a, b = (fragments.number(op, x, registers[x]) for x in ("a", "b"))
                loop = op.parent and self.flow.loop_of(op.parent)
                depth = deepest((*registers["a"], *registers["b"]))
                self.links[op] = Link(op, multiply, len(self.links), loop, a, b, registers, depth)
                depths |= dict.fromkeys(op.results, max(depth + 1, deepest(op.inputs)))
            elif isinstance(op, ptx.InstructionOp):
                fragments.visit(op)
                if depths and (depth := deepest(op.inputs)):
                    for result in op.results:
                        depths[result] = depth
        self._connect()

    def _producers(self, register: ptx.Operand) -> dict[OpResult, bool]:
        """Map the MMA results that may be in a register to whether a back edge lies between."""
        found: dict[OpResult, bool] = {}
        work, seen = [(register, False)], set[SSAValue]()
        for operand, earlier in work:
            value = uncopied(operand)
            if isinstance(value, OpResult) and value.op in self.links:
                found[value] = earlier and found.get(value, True)
            elif isinstance(value, BlockArgument) and value not in seen and len(found) < _NEAREST:
                seen.add(value)
                for block, passed in incoming(value):
                    if self.flow.reachable(block):
                        work.append((passed, earlier or self.flow.dominates(value.block, block)))
        return found

    def _connect(self) -> None:
        for link in self.links.values():
            if discards_accumulator(link.op):
                continue
            producers = [self._producers(register) for register in link.registers["c"]]
            for first, earlier in producers[0].items():
                source = self.links[first.op]
                results = first.op.results
                pairs = zip(results, producers, strict=False)
                if len(results) != len(producers) or not all(r in some for r, some in pairs):
                    continue
                alike = result_kind(source.multiply) == result_kind(link.multiply)
                if source.loop is not link.loop or not alike:
                    latest = link.starts_from.position if link.starts_from else -1
                    if latest < source.position < link.position:
                        link.starts_from = source
                elif earlier or source.position >= link.position:
                    link.carried = True
                elif link.previous is None or link.previous.position < source.position:
                    link.previous = source
            other, previous = link.starts_from, link.previous
            if other and previous and other.position > previous.position:
                link.previous = None  # A loop lies between them, though it may be skipped.
        # An accumulator that is continued twice is finished: it is the C of two other GEMMs.
        continued = Counter(link.previous for link in self.links.values())
        for link in self.links.values():
            if link.previous and continued[link.previous] > 1:
                link.previous, link.starts_from = None, link.previous

    def chains(self, links: Sequence[Link] | None = None) -> list[list[Link]]:
        """Return the chains that these MMAs form, by default those of the whole function."""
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
        """Arrange a phase's MMAs by their fragments. Those of unknown shape are left out."""
        links = [self.links[op] for op in multiplies if op in self.links]
        rows = {a: n for n, a in enumerate(dict.fromkeys(link.a for link in links))}
        columns = {b: n for n, b in enumerate(dict.fromkeys(link.b for link in links))}
        cells = tuple((rows[link.a], columns[link.b]) for link in links)
        return FragmentGrid(len(rows), len(columns), cells, tuple(map(len, self.chains(links))))


def result_kind(multiply: Multiply) -> tuple[str, int, int, str]:
    return multiply.family, multiply.m, multiply.n, multiply.d_type
