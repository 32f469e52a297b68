"""
Logical GEMMs, from dataflow: chains that share fragments form a grid of rows, columns and k-steps.

A fragments of one chain belong to one row, its B fragments to one column, and the A and B of one
MMA to one k-step.
"""

from __future__ import annotations

import heapq
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from ...dialects import ptx
from ...dialects.bulk import operands_of
from ...dialects.fragments import Multiply
from ...dialects.sparsity import Cell, Structure, classify
from ...dialects.tile.origin import origin_of
from ..cfg.control_flow import Loop
from ..union_find import UnionFind, grouped
from .chains import Chains, Link, result_kind
from .phases import source_order

Chain = list[Link]

_NONE = frozenset[Hashable]()


@dataclass(frozen=True)
class Step:
    """One MMA and its place in the grid, in tiles."""

    op: ptx.MatrixOp
    row: int
    column: int
    k: int

    @property
    def cell(self) -> Cell:
        return self.row, self.column, self.k


@dataclass(eq=False)
class Gemm:
    """A logical GEMM. Inside a loop, it is the work of one iteration."""

    multiply: Multiply
    """The first step's instruction. Others may differ in k and in the types of A and B."""
    steps: list[Step]
    """In program order."""
    m: int
    n: int
    k: int
    pattern: Structure
    loop: Loop | None
    carried: bool
    """Whether the accumulators go on from one iteration of `loop` to the next."""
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
    """Return the GEMMs that the MMAs are marked with, or else those that dataflow shows."""
    chains = chains or Chains(function)
    gemms = _marked_gemms(chains) or _inferred_gemms(chains)
    owner = {step.op: gemm for gemm in gemms for step in gemm.steps}
    for gemm in gemms:
        start = chains.links[gemm.steps[0].op].starts_from
        gemm.continues = start and owner[start.op]
    return gemms


def _marked_gemms(chains: Chains) -> list[Gemm] | None:
    """Return None if an MMA has no mark, or if an edit has made the marks untrue."""
    if not all(origin_of(op).gemm for op in chains.links):
        return None
    links = sorted(chains.links.values(), key=lambda x: (origin_of(x.op).gemm, source_order(x.op)))
    marked: list[Gemm] = []
    for group in grouped(links, lambda link: origin_of(link.op).gemm):
        steps = {link: Step(link.op, *origin_of(link.op).cell((0, 0, 0))) for link in group}
        axes = zip(*(step.cell for step in steps.values()), strict=True)
        tiles = {(s.row, s.column) for s in steps.values()}
        in_chains = chains.chains(sorted(group, key=lambda link: link.position))
        if (
            any(len(set(axis)) != max(axis) + 1 or min(axis) for axis in axes)
            or len({step.cell for step in steps.values()}) < len(group)
            or len(in_chains) != len(tiles)
            or any(len({steps[link].cell[:2] for link in chain}) > 1 for chain in in_chains)
            or len({(link.loop, *result_kind(link.multiply)) for link in group}) > 1
        ):
            return None
        marked.append(_gemm_of(steps))
    for siblings in grouped(marked, lambda gemm: origin_of(gemm.steps[0].op).sibling):
        for gemm in siblings if origin_of(siblings[0].steps[0].op).sibling else ():
            gemm.siblings = siblings
    return marked


def _inferred_gemms(chains: Chains) -> list[Gemm]:
    components = _components(chains.chains())
    consumers = _Consumers(chains, components) if len(chains.links) > 1 else None
    gemms: list[Gemm] = []
    for component in components:
        for layer in _layers(component):
            for runs in consumers.split(layer) if consumers else [[layer]]:
                siblings = [arrange(part) for run in runs for part in _components(run)]
                for gemm in siblings:
                    gemm.siblings = siblings if len(runs) > 1 else []
                gemms += siblings
    return sorted(gemms, key=lambda gemm: chains.links[gemm.steps[0].op].position)


def _components(chains: list[Chain]) -> list[list[Chain]]:
    sets = UnionFind[Hashable]()
    for chain in chains:
        shape = chain[0].multiply
        # A product that is multiplied by the same weights again is not more rows of the first.
        depth = max(link.depth for link in chain)
        kind = (chain[0].loop, depth, shape.family, shape.m, shape.n, shape.d_type)
        sets.join(chain[0], *((kind, number) for link in chain for number in (link.a, link.b)))
    return grouped(chains, lambda chain: sets.find(chain[0]))


def _places(chains: list[Chain]) -> list[tuple[int, int]]:
    """Return each chain's row and column, numbered as they first appear."""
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
    """Separate chains that share a row and a column: two accumulators are two GEMMs."""
    layer = dict(zip((chain[0] for chain in chains), _repeats(_places(chains)), strict=True))
    return grouped(chains, lambda chain: layer[chain[0]])


def _repeats(keys: Iterable[Hashable]) -> Iterator[int]:
    """Yield for each key how often it has come before."""
    seen = Counter[Hashable]()
    for key in keys:
        yield seen[key]
        seen[key] += 1


class _Consumers:
    """
    Finds what consumes each result: an operand of other MMAs, or an exponential. Columns that share
    their A are two GEMMs if their consumers differ, as keys and values do, or a gate and its input.
    """

    def __init__(self, chains: Chains, components: list[list[Chain]]):
        number = {link: n for n, group in enumerate(components) for c in group for link in c}
        self.consumers: dict[ptx.Operand, frozenset[Hashable]] = defaultdict(frozenset)
        self.readers: dict[Hashable, list[int]] = defaultdict(list)
        """The positions of the MMAs that each consumer stands for."""
        consumers = self.consumers

        def add(values: Iterable[ptx.Operand], more: frozenset[Hashable]) -> None:
            for value in values:
                if (known := consumers.setdefault(value, more)) is not more:
                    consumers[value] = known | more

        for op in reversed(list(chains.flow.operations())):
            if isinstance(op, ptx.TerminatorOp):
                for successor, values in op.edges:
                    for argument, value in zip(successor.args, values, strict=True):
                        add([value], consumers[argument])
                continue
            onward = _NONE
            for result in op.results:
                if (more := consumers.get(result)) and more is not onward:
                    onward = onward | more if onward else more
            if link := chains.links.get(op):
                for role in ("a", "b"):
                    self.readers[role, number[link]].append(link.position)
                    add(link.registers[role], frozenset([(role, number[link])]))
            elif isinstance(op, (ptx.Ex2Op, ptx.TanhOp)):
                onward |= {op.name}
            if onward:
                add(link.registers["c"] if link else operands_of(op), onward)
        for positions in self.readers.values():
            positions.sort()

    def _of(self, column: list[Chain]) -> frozenset[Hashable]:
        results = (result for chain in column for result in chain[-1].op.results)
        return frozenset[Hashable]().union(*(self.consumers[result] for result in results))

    def split(self, chains: list[Chain]) -> Iterator[list[list[Chain]]]:
        """Group columns by their consumers, and split a group where a consuming MMA intervenes."""
        column_of = {c[0]: column for c, (_, column) in zip(chains, _places(chains), strict=True)}
        for columns in grouped(grouped(chains, lambda chain: column_of[chain[0]]), self._of):
            readers = [self.readers[consumer] for consumer in self._of(columns[0])]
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
    """Number the k-steps so that every chain takes them in rising order, where that is possible."""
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
    """Build the GEMM of chains that are connected by fragments, each in its own row and column."""
    k_of = _k_steps(chains)
    placed = {
        link: Step(link.op, row, column, k_of[link])
        for chain, (row, column) in zip(chains, _places(chains), strict=True)
        for link in chain
    }
    steps = {link: placed[link] for link in sorted(placed, key=lambda link: link.position)}
    gemm = _gemm_of(steps)
    if gemm.structure == "block_sparse" and gemm.m > 2 * gemm.multiply.m:
        # A compiler may have issued the rows of a band in any order.
        in_order = _gemm_of(dict(zip(steps, _by_extent(gemm.steps), strict=True)))
        return gemm if in_order.structure == "block_sparse" else in_order
    return gemm


def _gemm_of(steps: dict[Link, Step]) -> Gemm:
    first = next(iter(steps))
    shape = first.multiply
    depths = {step.k: link.multiply.k for link, step in steps.items()}
    return Gemm(
        shape,
        list(steps.values()),
        m=shape.m * (1 + max(step.row for step in steps.values())),
        n=shape.n * (1 + max(step.column for step in steps.values())),
        k=sum(depths.values()),
        pattern=classify([step.cell for step in steps.values()], (shape.m, shape.n, shape.k)),
        loop=first.loop,
        carried=first.carried,
    )


def _by_extent(steps: list[Step]) -> list[Step]:
    def ranks(groups: list[list[Step]]) -> dict[Step, int]:
        def extent(group: list[Step]) -> tuple[int, int, int]:
            return min(s.k for s in group), max(s.k for s in group), len(group)

        return {s: rank for rank, group in enumerate(sorted(groups, key=extent)) for s in group}

    rows = ranks(grouped(steps, lambda step: step.row))
    return [Step(step.op, rows[step], step.column, step.k) for step in steps]
