"""What flows where: GEMMs, the epilogues between them, and the memory that they go through."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from ...analyses.idioms.results import Epilogue, Port
from ...analyses.union_find import grouped
from . import words
from .descriptor import Kernel
from .folding import Folder, series, span
from .memory import region_groups
from .multiplies import gemm_groups, shape, sources_of, structure, together, types

_MOVES = frozenset(("requantise", "dequantise", "transpose"))
"""An epilogue that does no more than these is drawn as an edge."""


@dataclass(eq=False)
class Node:
    style: str
    title: str
    lines: Sequence[int]
    notes: list[str] = field(default_factory=list[str])


class Dataflow:
    def __init__(self, kernel: Kernel, fold: Folder):
        self.edges: dict[tuple[Node, Node], set[str]] = defaultdict(set)
        """The operands that each edge supplies."""
        self.gemms: dict[int, Node] = {}
        self.regions: dict[int, Node] = {}
        self._moved: set[tuple[Node, str]] = set()
        """Operands that are another GEMM's result, which an epilogue only converts or moves."""
        self._epilogues: list[Node] = []
        self._at: dict[int, Node] = {}
        """By the lines of their multiplies, loads and stores."""
        self._add_gemms(kernel, fold)
        self._add_memory(kernel, fold)
        for gemm in kernel.gemms:
            for role, source in sources_of(gemm.operands):
                makers = [source.gemm] if source.gemm and not source.regions else []
                self._join(self._origins(makers, source.regions), self.gemms[gemm.index], role)
                if makers and source.direct:
                    self._moved.add((self.gemms[gemm.index], role))
        self._add_epilogues(kernel, fold)

    @property
    def nodes(self) -> list[Node]:
        joined = (node for edge in self.edges for node in edge)
        return sorted(
            dict.fromkeys((*self.gemms.values(), *self._epilogues, *joined)),
            key=lambda n: n.lines[0],
        )

    def _origins(self, gemms: Iterable[int], regions: Iterable[int]) -> list[Node]:
        return [*(self.gemms[n] for n in gemms), *(self.regions[n] for n in regions)]

    def _join(self, starts: Iterable[Node], end: Node, role: str = "") -> None:
        for start in starts:
            if start is not end:
                self.edges[start, end].add(role)

    def _add_gemms(self, kernel: Kernel, fold: Folder) -> None:
        for group in gemm_groups(kernel, fold):
            first = group[0]
            roles: dict[str, set[str]] = defaultdict(set)
            for role, source in sources_of(first.operands):
                if source.direct and source.placement and source.placement.space != "shared":
                    roles[source.placement.buffer].add(role)
            repeats = len(group) > 1 and f"{len(group)} alike"
            notes = [
                words.clauses(types(first), first.loop and "per trip", separator=", "),
                structure(first) if first.structure != "dense" else "",
                words.clauses(repeats, together(kernel, first), separator=", "),
                *(f"{', '.join(sorted(roles[name]))} from {name}" for name in roles),
            ]
            title = f"{series((gemm.index for gemm in group), 'G')} \u00b7 {shape(first)}"
            node = Node("gemm", title, first.lines, [note for note in notes if note])
            self.gemms.update((gemm.index, node) for gemm in group)
            self._at.update((line, node) for gemm in group for *_, line in gemm.steps)

    def _add_memory(self, kernel: Kernel, fold: Folder) -> None:
        readers: dict[str, list[Node]] = defaultdict(list)
        for group in region_groups(kernel, fold):
            size = sum(region.bytes_written for region in group.values())
            title = words.clauses(
                f"shared {series(group, 'S')}", size and f"{size} B", separator=", "
            )
            node = Node("shared", title, span(region.live for region in group.values()))
            self.regions.update(dict.fromkeys(group, node))
            for region in group.values():
                self._join(self._origins(region.from_gemms, ()), node)
                for line in (*region.write_lines, *region.read_lines):
                    self._at.setdefault(line, node)
                for name in region.from_buffers:
                    readers[name].append(node)
        writers: dict[str, list[Node]] = defaultdict(list)
        for write in kernel.writes:
            writers[write.buffer] += self._origins(write.gemms, write.regions)
        for node, names in _buffers(kernel, readers):
            for end in readers[names[0]]:
                self._join([node], end)
        for node, names in _buffers(kernel, writers):
            self._join(writers[names[0]], node)
            self._at.update((w.line, node) for w in kernel.writes if w.buffer in names)

    def _ends(self, ports: Iterable[Port]) -> list[tuple[Node, str]]:
        """The nodes at the other end, and which operand each takes."""
        return [
            (self._at[port.line], port.role.upper() if port.kind == "gemm" else "")
            for port in ports
            if port.line in self._at and port.kind != "epilogue"
        ]

    def _add_epilogues(self, kernel: Kernel, fold: Folder) -> None:
        """Each goes into the edges that pass through it."""
        parts = [
            part
            for part in _parts(kernel)
            if part.idioms or any(port.kind == "gemm" for port in part.inputs + part.outputs)
        ]
        direct = list(self.edges)
        for group in fold.all(
            parts, lambda part: (part.title, next(iter(self._ends(part.inputs)), part))
        ):
            first = group[0]
            notes = [words.listed(first.effects, 2), f"{len(group)} alike" * (len(group) > 1)]
            node = Node("epilogue", first.title, first.lines, [note for note in notes if note])
            self._epilogues.append(node)
            starts = [start for part in group for start, _ in self._ends(part.inputs)]
            ends = [end for part in group for end in self._ends(part.outputs)]
            # Where a port leads only to registers, the edges around it say where those go.
            ends = ends or [
                (b, role)
                for a, b in direct
                if a in starts and b.lines[1] >= first.lines[1]
                for role in self.edges.get((a, b), ())
            ]
            for end, role in self._moved.intersection(ends):
                ends = [other for other in ends if other != (end, role)]
                starts = [s for s in starts if self.edges.get((s, end)) != {role}]
            targets = {end for end, _ in ends}
            starts = starts or [a for a, b in direct if b in targets and a.style == "global"]
            for start, (end, role) in product(starts, ends):
                if roles := self.edges.get((start, end)):
                    roles.discard(role)
                    if not roles:
                        del self.edges[start, end]
            self._join(starts, node)
            for end, role in ends:
                self._join([node], end, role)


@dataclass(eq=False)
class _Part:
    """An epilogue, or all those that hold pieces of one idiom."""

    idioms: list[str]
    title: str
    effects: list[str]
    """Those that the title leaves out."""
    lines: Sequence[int]
    inputs: list[Port]
    outputs: list[Port]


def _parts(kernel: Kernel) -> Iterator[_Part]:
    kinds = {idiom.kind for idiom in kernel.idioms}

    def owner(epilogue: Epilogue) -> Hashable:
        first, last = epilogue.lines
        named = (idiom for idiom in kernel.idioms if idiom.kind in epilogue.effects)
        return next((i for i in named if i.lines[0] <= last and first <= i.lines[1]), epilogue)

    for group in grouped(kernel.epilogues, owner):
        effects = list(dict.fromkeys(effect for epilogue in group for effect in epilogue.effects))
        if effects and _MOVES.issuperset(effects):
            continue
        idioms = [effect for effect in effects if effect in kinds]
        main = idioms or [effect for effect in effects if effect not in _MOVES][:1]
        yield _Part(
            idioms,
            ", ".join(main).replace("_", " ") or "elementwise",
            [effect for effect in effects if effect not in main],
            span(epilogue.lines for epilogue in group),
            [port for epilogue in group for port in epilogue.inputs],
            [port for epilogue in group for port in epilogue.outputs],
        )


def _buffers(kernel: Kernel, partners: dict[str, list[Node]]) -> Iterator[tuple[Node, list[str]]]:
    """Buffers that have the same partners share a node."""
    lines = {buffer.name: buffer.lines for buffer in kernel.buffers}
    for first, *others in Folder().all(partners, lambda name: frozenset(partners[name])):
        notes = [f"and {words.names(others)}"] if others else []
        where = span(lines.get(name, (0, 0)) for name in (first, *others))
        yield Node("global", first, where, notes), [first, *others]
