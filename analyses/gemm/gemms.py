"""
Logical GEMMs, from dataflow: chains that share fragments form a grid of rows, columns and k-steps.

A fragments of one chain belong to one row, its B fragments to one column, and the A and B of one
multiply to one k-step.
"""

from __future__ import annotations

import heapq
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from xdsl.ir import SSAValue

from ...dialects import ptx
from ...dialects.fragments import Multiply
from ...dialects.sparsity import Structure, classify
from ..cfg.control_flow import Loop
from ..union_find import UnionFind, grouped
from .chains import Chains, Link

Chain = list[Link]


@dataclass(frozen=True)
class Step:
    """One multiply and its place in the grid, in tiles."""

    op: ptx.MatrixOp
    row: int
    column: int
    k: int


@dataclass(eq=False)
class Gemm:
    """Inside a loop, the work of one trip."""

    multiply: Multiply
    """Of the first step. Others may differ in k and in the types of A and B."""
    steps: list[Step]
    """In program order."""
    m: int
    n: int
    k: int
    pattern: Structure
    loop: Loop | None
    carried: bool
    """Whether the accumulators go on from one trip of `loop` to the next."""
    continues: Gemm | None = None
    """The GEMM, in or before another loop, whose result is this one's C."""
    siblings: list[Gemm] = field(default_factory=list["Gemm"])
    """If this is a run of columns that is finished before the next begins, all those runs."""

    @property
    def scope(self) -> str:
        return self.multiply.scope

    @property
    def structure(self) -> str:
        return self.pattern.kind


def find_gemms(function: ptx.FuncOp, chains: Chains | None = None) -> list[Gemm]:
    chains = chains or Chains(function)
    components = _components(chains.chains())
    fates = _Fates(chains, components) if len(chains.links) > 1 else None
    gemms: list[Gemm] = []
    for component in components:
        for layer in _layers(component):
            for runs in fates.split(layer) if fates else [[layer]]:
                siblings = [arrange(part) for run in runs for part in _components(run)]
                for gemm in siblings:
                    gemm.siblings = siblings if len(runs) > 1 else []
                gemms += siblings
    owner = {step.op: gemm for gemm in gemms for step in gemm.steps}
    for gemm in gemms:
        seed = chains.links[gemm.steps[0].op].seed
        gemm.continues = seed and owner[seed.op]
    return sorted(gemms, key=lambda gemm: chains.links[gemm.steps[0].op].position)


def _components(chains: list[Chain]) -> list[list[Chain]]:
    sets = UnionFind[Hashable]()
    for chain in chains:
        shape = chain[0].multiply
        # A product that is multiplied by the same weights again is not more rows of the first.
        generation = max(link.generation for link in chain)
        kind = (chain[0].loop, generation, shape.family, shape.m, shape.n, shape.d_type)
        sets.join(chain[0], *((kind, number) for link in chain for number in (link.a, link.b)))
    return grouped(chains, lambda chain: sets.find(chain[0]))


def _places(chains: list[Chain]) -> list[tuple[int, int]]:
    """Each chain's row and column, numbered as they first appear."""
    sets = UnionFind[int]()
    for chain in chains:
        sets.join(*(link.a for link in chain))
        sets.join(*(link.b for link in chain))
    rows: dict[int, int] = {}
    columns: dict[int, int] = {}
    return [
        (
            rows.setdefault(sets.find(chain[0].a), len(rows)),
            columns.setdefault(sets.find(chain[0].b), len(columns)),
        )
        for chain in chains
    ]


def _layers(chains: list[Chain]) -> list[list[Chain]]:
    """Two accumulators for one row and column belong to two GEMMs."""
    layer = dict(zip((chain[0] for chain in chains), _repeats(_places(chains)), strict=True))
    return grouped(chains, lambda chain: layer[chain[0]])


def _repeats(keys: Iterable[Hashable]) -> Iterator[int]:
    """For each key, how often it has come before."""
    seen = Counter[Hashable]()
    for key in keys:
        yield seen[key]
        seen[key] += 1


class _Fates:
    """
    Where each result goes. Columns that share their A are still two GEMMs if they meet different
    fates, as keys and values do, or a gate and what it scales.
    """

    def __init__(self, chains: Chains, components: list[list[Chain]]):
        number = {link: n for n, group in enumerate(components) for c in group for link in c}
        self.fate: dict[SSAValue, frozenset[Hashable]] = defaultdict(frozenset)
        self.readers: dict[Hashable, list[int]] = defaultdict(list)
        """The positions of the multiplies that each fate stands for."""
        fate = self.fate
        for block in reversed(chains.flow.order):
            for op in reversed(block.ops):
                if isinstance(op, ptx.TerminatorOp):
                    for successor, values in op.edges:
                        for argument, value in zip(successor.args, values, strict=True):
                            fate[value] |= fate[argument]
                    continue
                onward = frozenset[Hashable]().union(*[fate[r] for r in op.results if r in fate])
                operands: Sequence[ptx.Operand] = op.operands
                if link := chains.links.get(op):
                    for role, fragment in ((x, link.registers[x]) for x in ("a", "b")):
                        self.readers[role, number[link]].append(link.position)
                        for value in fragment:
                            if isinstance(value, SSAValue):
                                fate[value] |= {(role, number[link])}
                    operands = link.registers["c"]
                elif op.name in ("ptx.ex2", "ptx.tanh"):
                    onward |= {op.name}
                for value in operands if onward else ():
                    if isinstance(value, SSAValue):
                        fate[value] |= onward
        for positions in self.readers.values():
            positions.sort()

    def _of(self, column: list[Chain]) -> frozenset[Hashable]:
        results = (result for chain in column for result in chain[-1].op.results)
        return frozenset[Hashable]().union(*(self.fate[result] for result in results))

    def split(self, chains: list[Chain]) -> Iterator[list[list[Chain]]]:
        """For each fate, the runs of columns between which a multiply uses a result."""
        column_of = {c[0]: column for c, (_, column) in zip(chains, _places(chains), strict=True)}
        for columns in grouped(grouped(chains, lambda chain: column_of[chain[0]]), self._of):
            readers = [self.readers[fate] for fate in self._of(columns[0])]
            runs: list[list[Chain]] = []
            end = -1
            for column in columns:
                start = column[0][0].position
                if not runs or any(bisect(r, end) < bisect(r, start) for r in readers):
                    runs.append([])
                runs[-1] += column
                end = max(end, *(chain[-1].position for chain in column))
            yield [sorted(run, key=lambda chain: chain[0].position) for run in runs]


def _k_steps(chains: list[Chain]) -> dict[Link, int]:
    """Numbers k-steps so that every chain takes them in rising order, where that is possible."""
    sets = UnionFind[int]()
    for link in (link for chain in chains for link in chain):
        sets.join(link.a, link.b)
    keys: dict[Link, tuple[int, int]] = {}
    for chain in chains:
        roots = [sets.find(link.a) for link in chain]
        keys.update(zip(chain, zip(roots, _repeats(roots), strict=True), strict=True))
    first: dict[tuple[int, int], int] = {}
    for link in sorted(keys, key=lambda link: link.position):
        first.setdefault(keys[link], link.position)
    edges = {(keys[a], keys[b]) for chain in chains for a, b in pairwise(chain)}
    waiting = Counter(later for _, later in edges)
    following: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for earlier, later in edges:
        following[earlier].append(later)
    ready = [(position, key) for key, position in first.items() if not waiting[key]]
    order: dict[tuple[int, int], int] = {}
    while ready:
        _, key = heapq.heappop(ready)
        order[key] = len(order)
        for later in following[key]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (first[later], later))
    for key in first:
        order.setdefault(key, len(order))
    return {link: order[key] for link, key in keys.items()}


def arrange(chains: list[Chain]) -> Gemm:
    """The grid of chains that are connected by fragments, and have a row and column each."""
    k_of = _k_steps(chains)
    placed = [
        (link, Step(link.op, row, column, k_of[link]))
        for chain, (row, column) in zip(chains, _places(chains), strict=True)
        for link in chain
    ]
    steps = [step for _, step in sorted(placed, key=lambda pair: pair[0].position)]
    shape = chains[0][0].multiply
    depths = {step.k: link.multiply.k for link, step in placed}
    tile = (shape.m, shape.n, shape.k)
    pattern = classify([(step.row, step.column, step.k) for step in steps], tile)
    if pattern.kind == "block_sparse":
        # A compiler may have issued the rows of a band in any order.
        in_order = _by_extent(steps)
        sorted_pattern = classify([(step.row, step.column, step.k) for step in in_order], tile)
        if sorted_pattern.kind != "block_sparse" and max(step.row for step in steps) > 1:
            steps, pattern = in_order, sorted_pattern
    return Gemm(
        shape,
        steps,
        m=shape.m * (1 + max(step.row for step in steps)),
        n=shape.n * (1 + max(step.column for step in steps)),
        k=sum(depths.values()),
        pattern=pattern,
        loop=chains[0][0].loop,
        carried=chains[0][0].carried,
    )


def _by_extent(steps: list[Step]) -> list[Step]:
    def ranks(groups: list[list[Step]]) -> dict[Step, int]:
        def extent(group: list[Step]) -> tuple[int, int, int]:
            return min(s.k for s in group), max(s.k for s in group), len(group)

        return {s: rank for rank, group in enumerate(sorted(groups, key=extent)) for s in group}

    rows = ranks(grouped(steps, lambda step: step.row))
    return [Step(step.op, rows[step], step.column, step.k) for step in steps]
