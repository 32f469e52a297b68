"""
What a sum or maximum is taken over: which elements of which threads.

It follows a value back through additions, shuffles, shared memory, branches and loops, so the shape
of the tree and the route between threads make no difference.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, BlockArgument, OpResult

from ...dialects import ptx
from ..cfg.control_flow import incoming, terminator
from ..symbolic.expressions import Expression, Mask
from .exchange import Delivery, Exchange
from .nodes import Kind, Node, cone, core, in_order
from .reduction_trees import accumulands, combiner, extreme_of

Term: TypeAlias = tuple[Node, ...]
"""The factors of one summand."""
Counts: TypeAlias = NDArray[np.int16]
"""Entry [t, s] is how often thread t's total includes the term of thread s."""

_MOST_TERMS, _DEEPEST = 2048, 120


def term_of(*factors: Node) -> Term:
    """Return a product as its factors, since a compiler may or may not fuse it into a sum."""
    cores = [core(factor) for factor in factors]
    if len(cores) == 1 and cores[0].opcode == "mul":
        cores = [core(arg) for arg in cores[0].args]
    return tuple(in_order(cores))


def is_square(term: Term) -> bool:
    return len(term) == 2 and term[0] is term[1]


def is_exponential(term: Term) -> bool:
    return any(factor.opcode in ("ex2", "bits") for factor in term)


@dataclass(frozen=True, eq=False, repr=False)
class Total:
    terms: dict[Term, Counts] = field(default_factory=dict[Term, Counts])
    sort: tuple[int, ...] | None = None
    """That of its terms' factors."""
    crosses: bool = False
    """Whether it involves other threads."""
    shared: bool = False
    """Whether it does so through shared memory."""
    loops: frozenset[Block] = frozenset()
    """The headers of the loops that it accumulates over."""
    rescaled: tuple[Node, ...] = ()
    """Exponentials by which earlier terms are multiplied as later ones come."""
    offset: float = 0.0
    """A constant that it starts from."""
    garbage: Mask | None = None
    """Threads in which it includes memory that nothing seems to have written."""
    node: Node | None = None
    parts: tuple[Total, ...] = ()

    @property
    def reduces(self) -> bool:
        return bool(self.terms) and (len(self.terms) > 2 or self.crosses or bool(self.loops))

    def nodes(self) -> Iterator[Node]:
        """Yield the nodes that do the reducing."""
        work: list[Total] = [self]
        seen = set(work)
        while work:
            total = work.pop()
            yield from [total.node] if total.node else ()
            work += set(total.parts) - seen
            seen.update(total.parts)


class Totals:
    def __init__(self, exchange: Exchange, kind: str):
        self.exchange, self.kind = exchange, kind
        self.kernel, self.addresses = exchange.kernel, exchange.addresses
        self._own: Counts = np.eye(exchange.block.count, dtype=np.int16)
        self._known: dict[Node, Total] = {}
        self._depth = 0
        self.starved = False
        """Whether it met a partial result in shared memory that nothing seems to have written."""
        self._combine = np.add if kind == "add" else np.maximum

    def __getitem__(self, node: Node) -> Total:
        if node not in self._known:
            if self._depth > _DEEPEST:
                self.kernel.note_limit(node.op, f"a reduction has over {_DEEPEST} stages")
                return self._single(node)
            self._depth += 1
            for member in self._tree(node):
                self._known[member] = self._work_out(member)
            self._depth -= 1
        return self._known[node]

    def _tree(self, root: Node) -> list[Node]:
        """List the steps still to follow, in order, so that a long chain needs no recursion."""
        found = {root: None}
        work = [root]
        while work:
            more = [a for a in self._operands(work.pop()) if not (a in found or a in self._known)]
            found |= dict.fromkeys(more)
            work += more
        return in_order(found)

    def _operands(self, node: Node) -> Sequence[Node]:
        """Return the partial results that a node combines."""
        return accumulands(node) if combiner(node) == self.kind else ()

    def _single(self, *factors: Node) -> Total:
        return self._of_term(term_of(*factors))

    def _of_term(self, term: Term) -> Total:
        return Total({term: self._own}, tuple(sorted(map(self.kernel.sort, term))))

    def _work_out(self, node: Node) -> Total:
        found = None
        if node.fixed or isinstance(node.op, ptx.UndefOp):
            return Total()
        if isinstance(op := node.op, ptx.ShflOp) and self.kernel.graph.integer(op.sources[0]) == 0:
            return Total()
        if combiner(node) == self.kind and not (found := self._after_rounds(node)):
            parts = [self._part(arg) for arg in accumulands(node)]
            parts += [self._product(*node.args[:2])] if node.opcode in ("fma", "mad") else []
            found = self._joined(parts, self._combine)
            if found and len(node.variables) < len(node.args) and len(node.args) == 2:
                # What is added to a finished sum is not part of it.
                start = sum(node.constants) if self.kind == "add" else 0.0
                found = None if found.reduces and start else replace(found, offset=start)
        elif node.opcode == "mul":
            found = self._product(*node.args)
            found = found if found.rescaled else None
        elif found is None and (node.is_conversion or (node.opcode == "selp" and node.op)):
            found = self._chosen(node)
        elif isinstance(node.value, BlockArgument):
            found = self._merged(node, node.value)
        elif deliveries := self.exchange.contributions(node, self.kind):
            found = self._delivered(node, deliveries)
        elif isinstance(op := node.op, ptx.LdOp) and op.space == "shared" and node.users:
            self.starved |= self._only_summed(node)
        if found and len(found.terms) > _MOST_TERMS:
            self.kernel.note_limit(node.op, f"a thread reduces over {_MOST_TERMS} elements")
            found = None
        if found is None:
            return self._single(node)
        plain = len(found.terms) == 1 and not (found.crosses or found.loops or combiner(node))
        return found if plain else replace(found, node=node, parts=(found,))

    def _after_rounds(self, node: Node) -> Total | None:
        """Follow `v += shfl(v, offset)` to the end of a loop over offsets."""
        carried, shuffle = sorted(node.args[:2], key=lambda arg: arg.number)
        if not isinstance(carried.value, BlockArgument) or shuffle.args[:1] != (carried,):
            return None
        graph, rounds = self.kernel.graph, self.exchange.rounds(shuffle)
        edges = incoming(carried.value) if rounds else ()
        passed = {graph.element(value, carried.offset, carried.width) for _, value in edges}
        if len(passed) != 2 or node not in passed:
            return None
        total = self._part((passed - {node}).pop())
        for delivery in rounds:
            moved = self._moved(total, delivery.threads, delivery.source)
            total = self._joined([total, moved], self._combine) or total
        return replace(total, crosses=True)

    def _only_summed(self, node: Node) -> bool:
        return all(
            (combiner(user) == self.kind and user.opcode not in ("fma", "mad"))
            or (user in self.kernel.folded and node in accumulands(user))
            or user.kind in (Kind.SHUFFLE, Kind.MERGE)
            or user.opcode in ("selp", "setp", "cvt")
            for user in node.users
        )

    def _part(self, node: Node) -> Total:
        """Follow an operand. A local sum with other uses, such as `x + bias`, is one term."""
        total = self[node]
        inner = len(total.terms) > 1 and not (total.crosses or total.loops)
        summed = node in self.kernel.folded and node not in self.kernel.folds
        only_user = len(node.users) == 1 and node in accumulands(node.users[0])
        return (
            self._single(node)
            if inner and not (summed or only_user or self._only_summed(node))
            else total
        )

    def _product(self, first: Node, second: Node) -> Total:
        for earlier, factor in ((first, second), (second, first)) if self.kind == "add" else ():
            if is_exponential(term_of(factor)):
                total = self[earlier]
                if all(map(is_exponential, total.terms)) and (total.reduces or total.loops):
                    return replace(total, rescaled=(*total.rescaled, factor))
        return self._single(first, second)

    def _joined(
        self, parts: Sequence[Total], join: Callable[[Counts, Counts], Counts]
    ) -> Total | None:
        """Combine partial results, or return None if their terms are not alike."""
        sorts = [part.sort for part in parts if part.sort is not None]
        if len(set(sorts)) > 1:
            # Each block of an online softmax has its own scores, and masks fold away unevenly.
            heads = (next(iter(part.terms)) for part in parts if part.terms)
            if not all(map(is_exponential, heads)):
                return None
        terms: dict[Term, Counts] = {}
        joins: dict[tuple[int, int], tuple[Counts, Counts]] = {}
        for part in sorted(parts, key=lambda part: -len(part.terms)):
            for term, counts in part.terms.items() if terms else ():
                if term in terms:
                    key = (id(terms[term]), id(counts))
                    if key not in joins:
                        joins[key] = (terms[term], join(terms[term], counts))
                    counts = joins[key][1]
                terms[term] = counts
            terms = terms or dict(part.terms)
        garbage = [part.garbage for part in parts if part.garbage is not None]
        return Total(
            terms,
            sorts[-1] if sorts else None,
            any(part.crosses for part in parts),
            any(part.shared for part in parts),
            frozenset[Block]().union(*(part.loops for part in parts)),
            tuple({factor: None for part in parts for factor in part.rescaled}),
            sum(part.offset for part in parts),
            np.logical_or.reduce(garbage) if garbage else None,
            parts=tuple(parts),
        )

    def _moved(self, total: Total, threads: Mask, source: NDArray[np.int64] | None = None) -> Total:
        """Give each of `threads` the result of its `source` thread, and the others nothing."""
        source = self.exchange.block.numbers if source is None else source
        distinct = {id(counts): counts for counts in total.terms.values()}
        moved = {key: counts[source] * threads[:, None] for key, counts in distinct.items()}
        garbage = None if total.garbage is None else total.garbage[source] & threads
        terms = {term: moved[id(counts)] for term, counts in total.terms.items()}
        return replace(total, terms=terms, garbage=garbage)

    def _weighted(self, total: Total, weights: NDArray[np.float32]) -> Total:
        """Make row `i` join the results of all threads `s`, each `weights[i, s]` times."""
        distinct = {id(counts): counts for counts in total.terms.values()}
        most = np.iinfo(np.int16).max if self.kind == "add" else 1
        joined = {k: np.minimum(weights @ c, most).astype(np.int16) for k, c in distinct.items()}
        garbage = None if total.garbage is None else weights @ total.garbage > 0
        terms = {term: joined[id(counts)] for term, counts in total.terms.items()}
        return replace(total, terms=terms, garbage=garbage)

    def _either(self, arms: Sequence[tuple[Node, Callable[[], Mask]]]) -> Total | None:
        # A mask on an element leaves it a term; one on a partial sum decides who takes part.
        totals = [(self._part(node), threads) for node, threads in arms]
        parts = [self._moved(t, threads()) if t.crosses else t for t, threads in totals]
        if found := self._joined(parts, np.maximum):
            return found
        # A library has a path for each size of block, and no thread takes the others.
        taken = [arm for arm in arms if arm[1]().any()]
        return self._either(taken) if 0 < len(taken) < len(arms) else None

    def _chosen(self, node: Node) -> Total | None:
        if node.is_conversion:
            return self[node.args[0]]
        first, second, condition = node.args
        for test, lanes in permutations(condition.args) if condition.opcode == "and" else ():
            if extreme_of(first, second, test) == self.kind and not lanes.args and lanes.value:
                # CUB joins its test of the lane with that of the two values.
                threads = self.addresses.may_hold(self.addresses.value(lanes.value))
                parts = [self._moved(self._part(first), threads), self._part(second)]
                parts += [Total(node=step) for step in (test, condition)]
                return self._joined(parts, np.maximum)
        if condition.opcode == "setp" and condition.constants == [-np.inf]:
            # An online sum waits for its first term that is not masked.
            waits = condition.operator.modifiers[0].startswith("eq")
            return total if (total := self[node.args[waits]]).rescaled else None
        if condition.kind is not Kind.LEAF or condition.value is None:
            return None
        holds, addresses = self.addresses.value(condition.value), self.addresses
        if isinstance(op := condition.op, ptx.ShflOp):
            in_range = self.exchange.in_range(op)
            holds = holds if in_range is None else Expression.of(in_range.astype(np.int64))
        return self._either(
            [
                (node.args[0], lambda: addresses.may_hold(holds)),
                (node.args[1], lambda: ~addresses.must_hold(holds)),
            ]
        )

    def _merged(self, node: Node, argument: BlockArgument) -> Total | None:
        flow, addresses, header = self.kernel.flow, self.addresses, argument.block

        def arm(source: Block, passed: Node) -> tuple[Node, Callable[[], Mask]]:
            def threads() -> Mask:
                ways = [c for to, c in addresses.edge_conditions(source) if to is header]
                return addresses.threads(source) & addresses.may_hold(ways[0])

            return passed, threads

        edges = [
            (source, self.kernel.graph.element(passed, node.offset, node.width))
            for source, passed in incoming(argument)
            if flow.reachable(source)
        ]
        returning = [edge for edge in edges if flow.dominates(header, edge[0])]
        total = self._either([arm(*edge) for edge in edges if edge not in returning])
        loop = flow.loop_of(header)
        if total is None or not returning or loop is None:
            return total if edges else None
        if not any(
            node in (cone([last], lambda n: n.number < node.number, 4096) or ()) or not last.args
            for _, last in returning
        ):
            return None
        total = replace(total, loops=total.loops | {header})
        if header in loop.latches or loop.blocks.issuperset(terminator(header).successors):
            return total
        # The loop is left from its top, so what follows it reads this value and not the next.
        known, self._known = self._known, {node: Total(loops=frozenset((header,)))}
        trips = [self[last] for _, last in returning]
        self._known = known
        return self._joined([total, *trips], np.maximum)

    def _delivered(self, node: Node, deliveries: list[Delivery]) -> Total | None:
        sent = [self[delivery.node] for delivery in deliveries]
        through_memory = node.kind is Kind.LEAF
        partial = all(t.reduces for t in sent) or any(d.weights is not None for d in deliveries)
        if through_memory and not partial and not self._only_summed(node):
            return None
        parts = [
            self._moved(
                t if d.weights is None else self._weighted(t, d.weights), d.threads, d.source
            )
            for t, d in zip(sent, deliveries, strict=True)
        ]
        parts += [Total(node=step) for delivery in deliveries for step in delivery.steps]
        total = self._joined(parts, np.maximum)
        if total is None:
            return None
        unserved = ~np.logical_or.reduce([delivery.threads for delivery in deliveries])
        if (
            isinstance(load := node.op, ptx.LdOp)
            and load.guard
            and isinstance(node.value, OpResult)
        ):
            preset = not isinstance(load.old_value(node.value.index).owner, ptx.UndefOp)
            unserved &= self.addresses.threads(load) | (not preset)
        garbage = unserved if total.garbage is None else unserved | total.garbage
        return replace(total, crosses=True, shared=total.shared or through_memory, garbage=garbage)
