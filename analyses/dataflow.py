"""
A kernel's dataflow between buffers, shared regions, GEMMs and idioms, read from its raised IR.

Each op that matters belongs to a node. Every value carries the nearest nodes that it comes from,
and a node has an edge from each of those that its ops read. So an edge never skips a node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import ptx, tile
from ..dialects.tile.formula import operator
from ..dialects.tile.origin import sites_of
from .elements.graph import is_floating
from .idioms.effects import Effects
from .idioms.tile_flow import TileFlow, line_range
from .memory.accesses import Access
from .memory.descriptors import descriptor_operands
from .memory.regions import SharedMemory

Kind = Literal["input", "output", "shared", "local", "gemm", "idiom", "near_miss", "arithmetic"]
UNNAMED = "arithmetic"


@dataclass(frozen=True)
class Node:
    """A place where data lies, or a step that computes."""

    kind: Kind
    """A buffer that is read and written is both an `input` and an `output`."""
    name: str
    """A buffer's name or an idiom's kind. It is empty for the other kinds."""
    number: int | None
    """The number of a GEMM or a shared region."""
    lines: tuple[int, int]
    effects: tuple[str, ...]
    """What it does beside any idiom: `column bias`, `scale`, …, and `arithmetic` for the rest."""


@dataclass(frozen=True)
class Edge:
    """The target is computed from the source. Both are indices into `nodes`, from 0."""

    source: int
    target: int
    operands: tuple[str, ...]
    """For a GEMM, those of `a`, `b` and `c` that the edge supplies."""


@dataclass(frozen=True)
class Dataflow:
    """What is computed from what. Addresses and branch conditions are not followed."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]


@dataclass(eq=False)
class _Vertex:
    kind: Kind
    name: str = ""
    number: int | None = None
    lines: list[int] = field(default_factory=list[int])
    effects: dict[str, None] = field(default_factory=dict[str, None])


_Sources = frozenset[_Vertex]
_Edges = dict[_Vertex, dict[_Vertex, set[str]]]
"""The operands that each source supplies to each target, by source."""
_NOTHING: _Sources = frozenset()


@dataclass(eq=False)
class _Step:
    """An op, reduced to what it reads and writes."""

    op: Operation
    operands: list[tuple[str, SSAValue]]
    results: Sequence[SSAValue]
    loads: list[tuple[str, _Vertex]] = field(default_factory=list[tuple[str, _Vertex]])
    stores: list[_Vertex] = field(default_factory=list[_Vertex])
    owner: _Vertex | None = None


class _Builder:
    def __init__(self, raised: ptx.FuncOp, shared: SharedMemory):
        self.kernel, self.shared, self.raised = shared.kernel, shared, raised
        self.vertices: dict[Hashable, _Vertex] = {}
        self._accesses: dict[ptx.Position, list[Access]] = defaultdict(list)
        for access in self.kernel.accesses:
            if access.space != "param" and access.kind not in ("mbarrier", "unknown"):
                self._accesses[ptx.position(access.op)].append(access)
        self._gemm_at = {ptx.position(op): number for op, (number, _) in self.kernel.steps.items()}
        self._region = {w: n for n, region in enumerate(shared.regions, 1) for w in region.writes}
        self.steps = [
            step for top in raised.operations() for op in top.walk() for step in self._steps(op)
        ]

    def vertex(
        self, kind: Kind, name: str = "", number: int | None = None, key: Hashable = None
    ) -> _Vertex:
        return self.vertices.setdefault((kind, name, number, key), _Vertex(kind, name, number))

    def _steps(self, op: Operation) -> Iterator[_Step]:
        if isinstance(op, ptx.TerminatorOp | tile.YieldOp):
            yield from (_Step(op, [("", value)], [to]) for value, to in _passed(op))
        elif not isinstance(op, tile.GroupOp):
            step = _Step(op, _data_operands(op), op.results)
            places = _positions(op)
            if isinstance(op, tile.ProductOp) or (isinstance(op, ptx.MatrixOp) and op.multiply):
                number = self._gemm_at.get(places[0])
                step.owner = self.vertex("gemm", number=number) if number else None
            elif (meaning := _meaning_of(op)) is not None:
                kind = "near_miss" if meaning.fault else "idiom"
                key = meaning if meaning.lines else op.parent_op()
                step.owner = self.vertex(kind, meaning.kind, key=key)
            for access in (access for place in places for access in self._accesses.get(place, ())):
                self._add_access(step, access)
            yield step

    def _add_access(self, step: _Step, access: Access) -> None:
        role = ""
        if isinstance(access.op, ptx.WgmmaOp):
            role = list(descriptor_operands(access.op))[access.index]
        if access.reads and (role or step.results or not access.writes):
            step.loads += ((role, vertex) for vertex in self._places(access, "input"))
        if access.writes:
            step.stores += self._places(access, "output")

    def _places(self, access: Access, kind: Kind) -> list[_Vertex]:
        if access.space == "shared":
            numbers = self.shared.read_from[access] if kind == "input" else [self._region[access]]
            found = [self.vertex("shared", number=number) for number in numbers]
        else:
            kind = "local" if access.space == "local" else kind
            found = [self.vertex(kind, self.kernel.buffer(access))]
        for vertex in found:
            vertex.lines.append(access.op.line)
        return found

    def propagate(
        self, passes_through: Callable[[_Step, _Sources], bool] = lambda step, sources: False
    ) -> dict[SSAValue, _Sources]:
        """Find each value's nearest vertices. A step that `passes_through` loses its owner."""
        known: dict[SSAValue, _Sources] = {}
        changed = True
        while changed:
            changed = False
            for step in self.steps:
                sources = _read_by(step, known)
                if step.owner and passes_through(step, sources):
                    step.owner = None
                made = frozenset([step.owner]) if step.owner else sources
                for result in step.results if made else ():
                    if not made <= (before := known.get(result, _NOTHING)):
                        known[result] = before | made
                        changed |= isinstance(result.owner, Block)
        return known

    def edges(self, known: dict[SSAValue, _Sources]) -> _Edges:
        edges: _Edges = {vertex: {} for vertex in self.vertices.values()}
        for step in self.steps:
            for target in [step.owner] if step.owner else step.stores:
                read = [(role, v) for role, x in step.operands for v in known.get(x, ())]
                for role, source in [*read, *step.loads]:
                    if source is not target:
                        edges[source].setdefault(target, set()).add(role)
        return edges

    def split_softmaxes(self, known: dict[SSAValue, _Sources]) -> dict[SSAValue, _Sources]:
        """An online softmax ends after the GEMM that it feeds. That part is a step of its own."""
        fed = {
            source: {target for target, roles in targets.items() if roles & {"a", "b"}}
            for source, targets in self.edges(known).items()
            if "softmax" in source.name and source.kind in ("idiom", "near_miss")
        }
        if not any(fed.values()):
            return known
        return self.propagate(
            lambda step, seen: not seen.isdisjoint((step.owner and fed.get(step.owner)) or ())
        )

    def add_arithmetic(self, known: dict[SSAValue, _Sources]) -> None:
        """Make a vertex of the unnamed arithmetic in one loop that has the same sources."""
        effects = Effects(TileFlow(self.raised))
        loops = {ptx.position(op): self.kernel.addresses.flow.loop_of(op.parent)
                 for op in self.kernel.function.operations() if op.parent}  # fmt: skip
        for step in self.steps:
            op = step.op
            if not step.owner and _computes(op) and (sources := _read_by(step, known)):
                step.owner = self.vertex("arithmetic", key=(sources, loops.get(ptx.position(op))))
                step.owner.effects.update(dict.fromkeys(_effects_of(op, effects)))
            if step.owner:
                step.owner.lines += [*line_range(op), *(place.line for place in _positions(op))]


def _read_by(step: _Step, known: dict[SSAValue, _Sources]) -> _Sources:
    found = [known[value] for _, value in step.operands if value in known]
    if len(found) == 1 and not step.loads:
        return found[0]
    return _NOTHING.union(*found, (vertex for _, vertex in step.loads))


def _passed(op: ptx.TerminatorOp | tile.YieldOp) -> Iterable[tuple[SSAValue, SSAValue]]:
    """Pair each value that the op passes on with the argument or result that receives it."""
    if isinstance(op, ptx.TerminatorOp):
        return [pair for to, values in op.edges for pair in zip(values, to.args, strict=True)]
    group = op.parent_op()
    return zip(op.operands, group.results if group else (), strict=False)


def _data_operands(op: Operation) -> list[tuple[str, SSAValue]]:
    if isinstance(op, tile.ProductOp):
        return [("a", op.a), ("b", op.b), ("c", op.c)]
    if isinstance(op, ptx.MatrixOp) and op.multiply:
        roles = {"a": op.a, "b": op.b, "c": op.c}
        return [(role, x) for role in roles for x in roles[role] if isinstance(x, SSAValue)]
    ignored: Sequence[object] = ()
    if isinstance(op, tile.LoadOp | tile.StoreOp):
        ignored = op.address
    elif isinstance(op, ptx.InstructionOp):
        places = (source for source in op.sources if isinstance(source, ptx.Address))
        ignored = [op.guard, *ptx.leaves(*places)]
    return [("", value) for value in op.operands if value not in ignored]


def _positions(op: Operation) -> list[ptx.Position]:
    """Return where the op's memory accesses or MMAs stand in the source, if it can have any."""
    if isinstance(op, tile.ProductOp):
        return [site.position for site in sites_of(op, len(list(op.multiplies())))]
    if isinstance(op, tile.LoadOp | tile.StoreOp):
        return [site.position for site in sites_of(op, op.access.data.count)]
    return [ptx.position(op)] if isinstance(op, ptx.InstructionOp) and op.effects else []


def _meaning_of(op: Operation) -> tile.Meaning | None:
    parent = op.parent_op()
    return parent.meaning.data if isinstance(parent, tile.IdiomOp) else tile.near_miss_of(op)


def _computes(op: Operation) -> bool:
    """Return whether the op is arithmetic, and not only a move or a conversion."""
    if isinstance(op, ptx.InstructionOp):
        return is_floating(op) and op.opcode not in ("cvt", "shfl", "movmatrix")
    return isinstance(op, tile.MapOp | tile.ReduceOp)


def _effects_of(op: Operation, effects: Effects) -> list[str]:
    if _meaning_of(op):
        return ["normalisation"]  # What `split_softmaxes` has set apart.
    if not isinstance(op, tile.MapOp):
        return ["reduction" if isinstance(op, tile.ReduceOp) else UNNAMED]
    found = list(effects.of(op))
    opcodes = [operator(step.mnemonic).opcode for step in op.formula.data.steps]
    steps = sum(opcode not in ("cvt", "widen") for opcode in opcodes)
    return found + [UNNAMED] * (sum("quantise" not in effect for effect in found) < steps)


def _absorber(vertex: _Vertex, edges: _Edges, sources: Sequence[_Vertex]) -> _Vertex | None:
    """Return the only reader of a vertex, if the vertex is no more than a part of that."""
    if len(edges[vertex]) != 1 or vertex.kind not in ("arithmetic", "shared", "local"):
        return None
    (reader,) = edges[vertex]
    if reader in sources:
        return reader  # A rescaled accumulator, or partial sums that warps exchange.
    prepares = reader.kind in ("idiom", "near_miss") and len(sources) == 1
    return (
        reader
        if vertex.kind == "arithmetic" and (prepares or reader.kind == "arithmetic")
        else None
    )


def _simplify(edges: _Edges) -> None:
    """Drop what reaches no result, and merge each vertex into its `_absorber`."""
    sources: dict[_Vertex, dict[_Vertex, None]] = {vertex: {} for vertex in edges}
    for vertex, targets in edges.items():
        for target in targets:
            sources[target][vertex] = None
    work = list(edges)
    while work:
        if (vertex := work.pop()) not in edges:
            continue
        reader = _absorber(vertex, edges, list(sources[vertex]))
        is_unused = not edges[vertex] and vertex.kind in ("arithmetic", "input", "local")
        if not (reader or is_unused or not vertex.lines):
            continue
        targets = edges.pop(vertex)
        for target in targets:
            del sources[target][vertex]
        for source in sources[vertex]:
            del edges[source][vertex]
            if reader and source is not reader:
                edges[source].setdefault(reader, set()).update(targets[reader])
                sources[reader][source] = None
        if reader:
            reader.effects = vertex.effects | reader.effects
            reader.lines += vertex.lines if reader.kind == "arithmetic" else ()
        work += [*sources[vertex], *targets]


def find_dataflow(raised: ptx.FuncOp, shared: SharedMemory) -> Dataflow:
    """Build the graph of a raised function. `shared` is of the same function's instructions."""
    builder = _Builder(raised, shared)
    builder.add_arithmetic(builder.split_softmaxes(builder.propagate()))
    edges = builder.edges(builder.propagate())
    _simplify(edges)
    nodes = {
        v: Node(v.kind, v.name, v.number, (min(v.lines), max(v.lines)), tuple(v.effects))
        for v in edges
    }
    ordered = sorted(nodes, key=lambda v: (nodes[v].lines, v.kind, v.name, v.number or 0))
    index = {vertex: number for number, vertex in enumerate(ordered)}
    found = (
        Edge(index[source], index[target], tuple(sorted(edges[source][target] - {""})))
        for source in ordered
        for target in sorted(edges[source], key=index.__getitem__)
    )
    return Dataflow(tuple(nodes[vertex] for vertex in ordered), tuple(found))
