"""Which loops of a trace become loops of the program, and how often they run."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ...analyses.cfg.control_flow import Loop
from ...analyses.trace.elements import HOLE, element_of
from ...analyses.trace.graph import ELEMENT_SHIFT, Array, Condition, Iterations, Kind, Node
from .choices import Retry
from .indices import Indices
from .polynomials import ONE, ZERO, Poly, divided, leaf, negated, number, replaced

_SHORT = 8


@dataclass(eq=False, repr=False)
class Rolled:
    """A loop of the program. Its iterations in the trace are `first` to `first + count`."""

    loop: Loop
    parent: Scope
    first: int
    count: int
    trips: Poly
    exits: list[Condition] = field(default_factory=list[Condition])
    """The conditions that `trips` stands for."""
    shows_period: bool = False
    """Whether some formula divides the counter."""
    bound: Poly = ZERO
    """`trips`, with values of the program for what it takes from data."""

    @property
    def scope(self) -> Scope:
        return (*self.parent, self)

    @cached_property
    def counter(self) -> Poly:
        return leaf("counter", self, 0, np.inf if self.trips.terms else self.count - 1)

    def in_iteration(self, p: Poly, iteration: Poly) -> Poly:
        """Return a formula with `iteration` in place of this loop's counter."""
        assert self.counter.atom is not None
        return p.substituted({self.counter.atom: iteration})


Scope: TypeAlias = tuple[Rolled, ...]


class Place(NamedTuple):
    """The rolled loops around an instruction, and the iteration of each."""

    scope: Scope
    iterations: tuple[int, ...]


def counts(scope: Scope) -> tuple[int, ...]:
    return tuple(loop.count for loop in scope)


def what_held(indices: Indices, condition: Condition) -> list[Poly]:
    """Return the different conditions that held for the threads of a branch."""
    found, _ = indices.distinct(indices.polys(condition.predicates, "pred"))
    for atom in (x for p in found for x in p.leaves if x.op == "exit"):
        indices.choices.freeze(atom.label)
    for n, p in enumerate(found):
        plain = (x for x in p.conditions if x.op == "ge" and x.args[0].bounds[0] >= 0)
        found[n] = replaced(p, dict.fromkeys(plain, ONE))
    return [p if condition.holds else negated(p) for p in found if p.terms]


class Loops:
    def __init__(self, indices: Indices):
        self.indices, self.choices = indices, indices.choices
        self.elements = elements = indices.elements
        self.rolled: list[Rolled] = []
        self._places: dict[Iterations, Place] = {}
        trace = elements.trace
        working = {node.iterations for node in trace.nodes if node.data}
        working |= {store.iterations for store in trace.stores}
        every = [*(node.iterations for node in trace.nodes), *(x.iterations for x in trace.stores)]
        every += [condition.iterations for condition in trace.conditions]
        self._working = {stamp[:n] for stamp in working for n in range(len(stamp) + 1)}
        self._exits: dict[Iterations, list[Condition]] = defaultdict(list)
        for condition in trace.conditions:
            if condition.loop:
                self._exits[condition.iterations].append(condition)
        self._visit(dict.fromkeys(every, Place((), ())), 0)

        places = [self._places[node.iterations] for node in trace.nodes]
        numbers = {place: n for n, place in enumerate(dict.fromkeys(places))}
        self.places = list(numbers)
        self.node_places = np.array([numbers[place] for place in places])
        """For each node, its index in `places`."""

    @cached_property
    def _main_loops(self) -> set[Loop]:
        """The loops that multiply, and either store or accumulate over their iterations."""
        nodes, inputs = self.elements.nodes, self.elements.inputs
        found = {loop for store in self.elements.trace.stores for loop, _ in store.iterations}
        for node in (node for node in nodes if node.data):
            for other in (nodes[n] for n in inputs[node.time] if self._computed[n]):
                pairs = zip(node.iterations, other.iterations, strict=False)
                first = next((pair for pair in pairs if pair[0] != pair[1]), None)
                if first and first[0][0] is first[1][0]:
                    found.add(first[0][0])
        around = [x.iterations for x in nodes if x.kind is Kind.PRODUCT]
        around += (x.iterations[:1] for x in nodes if x.name.startswith("fma") and x.iterations[1:])
        return found & {loop for iterations in around for loop, _ in iterations}

    @cached_property
    def _computed(self) -> list[bool]:
        """For each node, whether it is data that has been more than loaded and copied."""
        found: list[bool] = []
        for node, inputs in zip(self.elements.nodes, self.elements.inputs, strict=True):
            copies = node.name.startswith("selp") and not any(found[n] for n in inputs)
            found.append(node.data and node.kind is not Kind.LOAD and not copies)
        return found

    def place(self, iterations: Iterations) -> Place:
        return self._places[iterations]

    def _visit(self, stamps: dict[Iterations, Place], depth: int) -> None:
        """Place the stamps, which lie in the same loops down to this depth."""
        by_loop: dict[Loop, dict[Iterations, Place]] = defaultdict(dict)
        for stamp, place in stamps.items():
            if len(stamp) == depth:
                self._places[stamp] = place
            else:
                by_loop[stamp[depth][0]][stamp] = place
        for loop, inside in by_loop.items():
            rolled = self._roll(loop, inside, depth)
            groups: dict[int, dict[Iterations, Place]] = defaultdict(dict)
            for stamp, place in inside.items():
                n = stamp[depth][1]
                if rolled and 0 <= n - rolled.first < rolled.count:
                    groups[-1][stamp] = Place(rolled.scope, (*place.iterations, n - rolled.first))
                else:
                    groups[n][stamp] = place
            for group in groups.values():
                self._visit(group, depth + 1)

    def _roll(self, loop: Loop, stamps: dict[Iterations, Place], depth: int) -> Rolled | None:
        parent = next(iter(stamps.values())).scope
        runs: dict[Iterations, set[int]] = defaultdict(set)
        for stamp in stamps:
            runs[stamp[:depth]].add(stamp[depth][1])
        ends = {
            max((n + 1 for n in seen if (*outer, (loop, n)) in self._working), default=0)
            for outer, seen in runs.items()
        }
        first, end = int(loop in self.choices.peeled), max(ends)
        if loop in self.choices.unrolled or end - first < 2:
            return None
        exits = [
            [c for n in sorted(seen) for c in self._exits.get((*outer, (loop, n)), ())]
            for outer, seen in runs.items()
        ]
        totals = {self._trips(loop, run, end) for run in exits}
        if len(ends) > 1 or len(totals) > 1:
            self.choices.unroll(parent[-1].loop)
        trips = totals.pop()
        # Most loops of fixed length are better seen as one step on a wider tile.
        if not trips.terms and (loop not in self._main_loops or (parent and end <= _SHORT)):
            return None
        self.rolled.append(Rolled(loop, parent, first, end - first, trips - first))
        self.rolled[-1].exits = [*itertools.chain(*exits)]
        return self.rolled[-1]

    def _trips(self, loop: Loop, exits: list[Condition], count: int) -> Poly:
        """Return how often a loop runs, from a test that moves by one step in each iteration."""
        stays: dict[int, set[Poly]] = defaultdict(set)
        for condition in exits:
            for p in what_held(self.indices, condition):
                stays[condition.iterations[-1][1]].add(negated(p) if condition.leaves else p)
        if not stays:
            return number(count)
        tests = [p for n in sorted(stays) for p in stays[n]]
        margins = [margin for p in tests if (margin := _margin(p))]
        start, last = min(stays), max(stays)
        if len(margins) == len(tests) == len(stays) == last - start + 1 > 1:
            kinds, values = {kind for kind, _ in margins}, [value for _, value in margins]
            steps = {before - after for before, after in itertools.pairwise(values)}
            step, room = steps.pop(), values[0]
            if kinds == {"not"} and step.bounds[1] < 0:
                step, room = -step, -room
            if len(kinds) == 1 and not steps and step.bounds[0] > 0:
                passed = divided(room, step) + (kinds == {"ge"})
                return passed + (start + count - last)
        self.choices.unrolled.add(loop)
        self.choices.pin(tests)
        raise Retry

    @cached_property
    def recurrent(self) -> Array:
        """For each node, whether it is computed from what an earlier iteration computed."""
        found: list[bool] = []
        nodes, places = (
            self.elements.nodes,
            [self.places[int(n)] for n in self.node_places.tolist()],
        )
        computed = self._computed
        for place, inputs in zip(places, self.elements.inputs, strict=True):
            outer = place.scope[:1]
            inside = (n for n in inputs if outer and places[n].scope[:1] == outer and nodes[n].data)
            found.append(
                any(found[n] or (_is_earlier(places[n], place) and computed[n]) for n in inside)
            )
        return np.array(found)

    @cached_property
    def _twins(self) -> tuple[list[object], dict[tuple[object, Place], Node]]:
        """Name each node in a way that is the same in all iterations."""
        seen: dict[tuple[object, Place], int] = defaultdict(int)
        names: list[object] = []
        nodes: dict[tuple[object, Place], Node] = {}
        for node in self.elements.nodes:
            place = self._places[node.iterations]
            thread = None if node.threads is None else int(node.threads[0])
            name = (node.op, node.name, node.count, thread)
            seen[name, place] += 1
            names.append((name, seen[name, place]))
            nodes[names[-1], place] = node
        return names, nodes

    def shifted(self, references: Array, loop: Rolled, iterations: int) -> Array:
        """Return what the same threads got from the same instructions some iterations later."""
        (names, twins), depth = self._twins, len(loop.parent)
        distances = np.zeros(len(names), np.int64)
        missing = np.zeros(len(names), np.bool_)
        for node in self.elements.nodes_in(references):
            scope, at = self._places[node.iterations]
            if scope[: depth + 1] == loop.scope:
                moved = Place(scope, (*at[:depth], at[depth] + iterations, *at[depth + 1 :]))
                twin = twins.get((names[node.time], moved))
                missing[node.time] = twin is None
                distances[node.time] = twin.start - node.start if twin else 0
        nodes = self.elements.node_of(references)
        found = np.where(missing[nodes], HOLE, references + (distances[nodes] << ELEMENT_SHIFT))
        return np.where(references < 0, references, found)

    def places_of(self, references: Array) -> Array:
        return self.node_places[self.elements.node_of(references)]

    def iteration_of(self, references: Array, loop: Rolled) -> Array:
        """Return the iteration in which each element was made, or -1 if it was not in the loop."""
        depth = len(loop.parent)
        table = [at[depth] if scope[: depth + 1] == loop.scope else -1 for scope, at in self.places]
        return np.where(element_of(references) > 0, np.array(table)[self.places_of(references)], -1)


def _is_earlier(a: Place, b: Place) -> bool:
    pairs = zip(a.scope, b.scope, a.iterations, b.iterations, strict=False)
    return any(x is y and i < j for x, y, i, j in pairs)


def _margin(condition: Poly) -> tuple[str, Poly] | None:
    """Return `p`, for a condition that is `p >= 0` or `p != 0`."""
    if (atom := condition.atom) is None:
        return None
    if atom.op == "not" and (inner := atom.args[0].atom) and inner.op == "eq":
        return "not", inner.args[0]
    return ("ge", atom.args[0]) if atom.op == "ge" else None
