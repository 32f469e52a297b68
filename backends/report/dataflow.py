"""The dataflow graph as a report shows it: with repeats folded, and a title for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from ...analyses import dataflow
from ...analyses.union_find import grouped
from . import words
from .descriptor import Gemm, Kernel
from .folding import Folder, series, span
from .multiplies import cut_of, gemm_groups, shape, structure, together, types

_LONGEST_TITLE = 30
_MOST_READERS = 3
"""A buffer with more readers, such as one image of all weights, is named in each of them."""


@dataclass(eq=False)
class Node:
    """One or more nodes of the descriptor's graph that are alike."""

    members: list[dataflow.Node]
    title: str = ""
    notes: list[str] = field(default_factory=list[str])
    cut: str = ""

    @property
    def kind(self) -> dataflow.Kind:
        return self.members[0].kind

    @property
    def name(self) -> str:
        return self.members[0].name

    @property
    def numbers(self) -> list[int]:
        return [member.number for member in self.members if member.number]

    @property
    def effects(self) -> list[str]:
        return list(dict.fromkeys(effect for member in self.members for effect in member.effects))

    @property
    def lines(self) -> tuple[int, int]:
        """A repeated step leads to its first occurrence."""
        is_memory = self.kind in ("input", "output", "shared")
        return span(member.lines for member in self.members[: None if is_memory else 1])


class Dataflow:
    def __init__(self, kernel: Kernel, fold: Folder):
        self.kernel = kernel
        self.nodes = [Node([node]) for node in kernel.dataflow.nodes]
        self.edges: dict[tuple[Node, Node], set[str]] = {
            (self.nodes[edge.source], self.nodes[edge.target]): {x.upper() for x in edge.operands}
            for edge in kernel.dataflow.edges
        }
        """The operands that each edge supplies."""
        family = {g.index: group[0].index for group in gemm_groups(kernel, fold) for g in group}
        self._merge(lambda node: family[node.numbers[0]] if node.kind == "gemm" else node)
        while fold.enabled and (self._merge(self._likeness()) or self._merge(self._parallels())):
            pass
        self._sources: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        self._targets: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for start, end in self.edges:
            self._sources[end].append(start)
            self._targets[start].append(end)
        for node in self.nodes:
            self._describe(node)
        self._label_residuals()

    def sources(self, node: Node, operands: str = "") -> list[Node]:
        """Return the nodes with an edge to this one; with `operands`, those that supply them."""
        starts = (start for start in self._sources[node] if (start, node) in self.edges)
        return [s for s in starts if not operands or self.edges[s, node] & set(operands)]

    def targets(self, node: Node) -> list[Node]:
        return [end for end in self._targets[node] if (node, end) in self.edges]

    def _label(self, node: Node) -> Hashable:
        name = node.name if node.kind in ("idiom", "near_miss") else self._space(node)
        return node if node.kind == "gemm" else (node.kind, name, *sorted(node.effects))

    def _parallels(self) -> Callable[[Node], Hashable]:
        """Find chains of like steps that run side by side, as in an unrolled epilogue."""
        colours: dict[Node, Hashable] = {
            node: node if node.kind in ("input", "output") else self._label(node)
            for node in self.nodes
        }
        while True:
            seen: dict[Node, set[Hashable]] = {node: {colours[node]} for node in self.nodes}
            for (start, end), roles in self.edges.items():
                seen[start].add(("to", colours[end], *sorted(roles)))
                seen[end].add(("from", colours[start]))
            groups = grouped(self.nodes, lambda node, seen=seen: frozenset(seen[node]))
            if len(groups) == len(set(colours.values())):
                return colours.__getitem__
            colours = {node: group[0] for group in groups for node in group}

    def _likeness(self) -> Callable[[Node], Hashable]:
        """Nodes are alike if they do the same between the same neighbours."""
        labels = {node: self._label(node) for node in self.nodes}
        neighbours: dict[Node, set[Hashable]] = defaultdict(set)
        for (start, end), roles in self.edges.items():
            if labels[start] != labels[end] or start.kind == "shared":
                neighbours[start].add(("to", end, *sorted(roles)))
                neighbours[end].add(("from", start))
        return lambda node: (labels[node], frozenset(neighbours[node]))

    def _merge(self, key: Callable[[Node], Hashable]) -> bool:
        """Make one node of those with equal keys, and return whether there were any."""
        merged: dict[Node, Node] = {}
        for group in grouped(self.nodes, key):
            group[0].members = [member for node in group for member in node.members]
            merged.update(dict.fromkeys(group, group[0]))
        edges: dict[tuple[Node, Node], set[str]] = {}
        for (start, end), roles in self.edges.items():
            if merged[start] is not merged[end]:
                edges.setdefault((merged[start], merged[end]), set()).update(roles)
        self.nodes, self.edges = list(dict.fromkeys(merged.values())), edges
        return len(self.nodes) < len(merged)

    def _space(self, node: Node) -> str:
        return next((b.space for b in self.kernel.buffers if b.name == node.name), "")

    def _describe(self, node: Node) -> None:
        effects = words.listed(node.effects, 2)
        alike = f"{len(node.members)} alike" * (len(node.members) > 1)
        if node.kind == "gemm":
            gemms = [self.kernel.gemms[number - 1] for number in node.numbers]
            node.title = f"{series(node.numbers, 'G')} \u00b7 {shape(gemms[0])}"
            node.cut = cut_of(gemms)
            notes = [*self._gemm_notes(gemms[0], alike), effects and f"C: {effects}"]
        elif node.kind == "shared":
            node.title, notes = f"shared {series(node.numbers, 'S')}", []
        elif node.kind in ("input", "output", "local"):
            node.title = words.names(self.kernel.known_as(member.name) for member in node.members)
            notes = [self._space(node).replace("global", "")]
        elif node.kind == "near_miss":
            node.title, notes = f"\u26a0 not {words.idiom(node.name)}", ["near miss", alike]
        elif node.kind == "idiom":
            node.title, notes = words.idiom(node.name), [alike]
        else:
            named = [effect for effect in node.effects if effect != dataflow.UNNAMED]
            is_plain = named == node.effects and len(effects) <= _LONGEST_TITLE
            node.title = effects if is_plain and effects else dataflow.UNNAMED
            notes = ["" if is_plain else words.listed(named, 2), alike]
        node.notes = [note for note in notes if note]

    def _gemm_notes(self, gemm: Gemm, alike: str) -> list[str]:
        return [
            words.clauses(types(gemm), gemm.loop and "per iteration", separator=", "),
            structure(gemm) if gemm.structure != "dense" else "",
            words.clauses(alike, together(self.kernel, gemm), separator=", "),
        ]

    def upstream(self, nodes: Iterable[Node], through: Callable[[Node], bool] = bool) -> list[Node]:
        """Return these nodes, and the sources of all that are found and may be passed `through`."""
        found = dict.fromkeys(nodes)
        work = list(found)
        while work:
            if through(node := work.pop()):
                fresh = [source for source in self.sources(node) if source not in found]
                found.update(dict.fromkeys(fresh))
                work += fresh
        return list(found)

    def _label_residuals(self) -> None:
        """A GEMM adds a residual if other GEMMs have computed its A from a part of its C."""
        weights = {s for node in self.nodes for s in self.sources(node, "B") if s.kind == "input"}
        for gemm in (node for node in self.nodes if node.kind == "gemm"):
            added = self.upstream(self.sources(gemm, "C"), lambda node: node.kind == "arithmetic")
            earlier = self.upstream(self.sources(gemm, "A")) if added else []
            if gemm in earlier:
                continue  # In a loop, everything comes before everything.
            skipped = self.upstream(n for n in earlier if n.kind == "gemm" and n not in added)
            for start in set(added).intersection(skipped) - weights:
                for end in set(self.targets(start)).intersection([gemm, *added]):
                    self.edges[start, end].add("residual")

    def name_common_inputs(self) -> None:
        """Replace the edges from a buffer that many steps read by a note in each of them."""
        for buffer in [node for node in self.nodes if node.kind == "input"]:
            if len(readers := self.targets(buffer)) <= _MOST_READERS:
                continue
            for reader in readers:
                if len(self.sources(reader)) > 1 and "residual" not in self.edges[buffer, reader]:
                    operands = ", ".join(sorted(self.edges.pop((buffer, reader))))
                    reader.notes.append(f"{operands or 'also'} from {buffer.title}")
            if not self.targets(buffer):
                self.nodes.remove(buffer)
