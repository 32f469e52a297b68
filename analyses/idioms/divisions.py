"""
What softmax and norms share: elements that are divided by a function of a total over their row.
From a division, one looks back for the totals and forward for what is scaled.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import ptx
from ..elements.exchange import Exchange
from ..elements.kernel import Kernel
from ..elements.nodes import Kind, Node, core, in_order
from ..elements.numeric import SoleInputs
from ..elements.reductions import Term, Total, Totals, is_square
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Mask
from .coverage import OTHER_ROW, Cover, Coverage
from .idiom import Idiom, types_in
from .welford import SquaredDeviations

_LONGEST_FORMULA = 16
"""Between a total and a division, and between a division and what it scales."""


@dataclass
class Statistic:
    """A short formula of totals, such as a variance."""

    totals: dict[Node, Total] = field(default_factory=dict[Node, Total])
    steps: list[Node] = field(default_factory=list[Node])
    """In order."""
    welford: SquaredDeviations | None = None
    """What has followed the totals, if they are Welford's and no plain sums."""


@dataclass(frozen=True)
class Scaling:
    """`product` is `factor` times or over a statistic, which reaches it along `path`."""

    product: Node
    factor: Node
    path: tuple[Node, ...]


@dataclass(frozen=True)
class Scaled:
    """The scalings that are of a total's own terms, or of what was meant to be."""

    scalings: Sequence[Scaling] = ()
    fault: Cover | None = None
    same_registers: bool = False
    """False if the terms are loaded or computed again."""


def factors(node: Node, depth: int = 3) -> Iterator[Node]:
    """Yield a value, and those that it is a product of."""
    yield (node := core(node))
    if node.opcode == "mul" and depth:
        for arg in node.variables:
            yield from factors(arg, depth - 1)


def finished(idiom: Idiom, cover: Cover) -> Idiom:
    heads = f"each run of {cover.width} in a longer row" if cover.is_head else ""
    facts = idiom.facts | {"heads": heads, "types": types_in(idiom.nodes)}
    return replace(
        idiom,
        facts={name: fact for name, fact in facts.items() if fact},
        axis=cover.axis,
        width=cover.width,
        fault=idiom.fault or cover.fault,
        partial=cover.partial,
    )


class Divisions:
    def __init__(self, kernel: Kernel, sole: SoleInputs, addresses: Addresses):
        self.kernel, self.sole, self.addresses = kernel, sole, addresses
        self.exchange = Exchange(kernel, addresses)
        self.sums, self.maxima = Totals(self.exchange, "add"), Totals(self.exchange, "max")
        self.found: dict[Node, Statistic] = {}
        """Each division or root whose last operand is a formula of sums."""
        for node in kernel.graph.live:
            divides = node.opcode in ("div", "rcp", "rsqrt", "sqrt")
            statistic = self._deviations(node) if node.opcode.endswith("sqrt") else None
            if divides and (statistic := statistic or self.statistic(node.args[-1], self.sums)):
                self.found |= {node: statistic} if statistic.totals else {}
        self._summed = {t for s in self.found.values() for x in s.totals.values() for t in x.terms}

    def _deviations(self, root: Node) -> Statistic | None:
        """Return what is under a root, if that is a formula of Welford's sum."""
        plain = self.statistic(root.args[0], self.sums).totals.values()
        if any(all(map(is_square, total.terms)) for total in plain):
            return None
        deviations = SquaredDeviations(self.exchange)
        statistic = self.statistic(root.args[0], deviations)
        self.sums.starved |= deviations.starved and bool(deviations.pairs)
        return replace(statistic, welford=deviations) if deviations.pairs else None

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.exchange)

    def sort(self, term: Term) -> tuple[int, ...]:
        return tuple(sorted(map(self.kernel.sort, term)))

    def statistic(self, top: Node, totals: Totals) -> Statistic:
        found, work = Statistic(), [top]
        while work and len(found.steps) < _LONGEST_FORMULA:
            node = work.pop()
            if node in found.totals or node in found.steps or node.fixed:
                continue
            if not node.is_conversion and totals[node].reduces:
                found.totals[node] = totals[node]
            elif node.opcode not in ("ex2", "sqrt", "rsqrt", "tanh"):
                below = [sent.node for sent in self.exchange.deliveries(node)] or node.args
                found.steps += [node] * bool(below)
                work += below
        found.steps = in_order(found.steps)
        return found

    @cached_property
    def _readers(self) -> dict[Node, list[Node]]:
        """The loads that bring a node back from shared memory."""
        readers: dict[Node, list[Node]] = {}
        for node in self.kernel.graph.live:
            for delivery in self.exchange.deliveries(node) if node.kind is Kind.LEAF else ():
                readers.setdefault(delivery.node, []).append(node)
        return readers

    def scalings(self, start: Node, inverted: bool) -> list[Scaling]:
        """Find what is multiplied by `start` or, if it is not yet `inverted`, divided by it."""
        found: list[Scaling] = []
        work: list[tuple[bool, tuple[Node, ...], int]] = [(inverted, (start,), 0)]
        seen = {start}
        while work:
            inverted, path, products = work.pop()
            node = path[-1]
            readers = self._readers.get(node, ()) if node.escapes and not products else ()
            for user in (*node.users, *readers):
                if user in seen or len(path) > _LONGEST_FORMULA:
                    continue
                seen.add(user)
                onward = (*path, user)
                multiplies = user.opcode in ("mul", "fma", "mad") and node in user.args[:2]
                divides = user.opcode in ("div", "rcp") and user.args[-1] is node
                passes = user.is_conversion or user.kind is not Kind.STEP or user.opcode == "selp"
                guards = not inverted and user.opcode in ("add", "max", "mul", "fma")
                if multiplies if inverted else divides:
                    others = [arg for arg in user.args[:2] if arg is not node and not arg.fixed]
                    found += [Scaling(user, other, onward) for other in others]
                    # A gain may be multiplied in before or after the element.
                    if products < 2 and len(user.args) < 3:
                        work.append((True, onward, products + len(others)))
                elif not products and (passes or guards):
                    work.append((inverted, onward, products))
        return found

    def of_terms(
        self, scalings: Sequence[Scaling], terms: set[Term], as_term: Callable[[Node], Term]
    ) -> Scaled:
        sorts = set(map(self.sort, terms))
        alike = {
            scaling: term
            for scaling in scalings
            for term in map(as_term, factors(scaling.factor))
            if self.sort(term) in sorts
        }
        if not alike:
            reloaded = partial(self.is_reloaded, is_term=lambda node: as_term(node) in terms)
            return Scaled([s for s in scalings if any(map(reloaded, factors(s.factor)))])
        foreign = [term for term in alike.values() if term not in terms]
        same_registers, fault = len(foreign) < len(alike), None
        if any(term in self._summed or (*term, *term) in self._summed for term in foreign):
            fault = Cover(fault=OTHER_ROW)
        elif foreign and same_registers:
            fault = Cover(fault="the reduction leaves out elements that it scales", partial=True)
        elif foreign and self.coverage.lie_elsewhere(foreign, terms):
            fault = Cover(fault=OTHER_ROW)
        return Scaled(list(alike), fault, same_registers)

    @cached_property
    def _stored(self) -> dict[Hashable, list[Node]]:
        """The elements that are stored to each buffer."""
        kernel, stored = self.kernel, dict[Hashable, list[Node]]()
        for op in (op for op in kernel.position if isinstance(op, ptx.StOp)):
            registers = [data for data in op.data if isinstance(data, SSAValue)]
            nodes = [node for register in registers for node in kernel.graph.parts(register)]
            # A word that is copied as it was loaded may hold two elements.
            words = [x for x in registers if ptx.width(x) == 32 and isinstance(x.owner, ptx.LdOp)]
            nodes += kernel.graph.elements(words, 16)
            stored.setdefault(kernel.buffer(op), []).extend(nodes)
        return stored

    def is_reloaded(self, node: Node, is_term: Callable[[Node], bool]) -> bool:
        """Return whether a node is loaded from a buffer that a term was stored to."""
        if (node := core(node)).kind is not Kind.LEAF or node.value is None:
            return False
        return any(map(is_term, self._stored.get(self.kernel.origin(node.value), ())))

    def users(self, total: Total, division: Node, scaled: Scaled) -> Mask:
        """Return the threads in which a total must be right."""
        users = self.addresses.block.everyone
        if division.op and total.shared:
            users = self.addresses.threads(division.op)
        if total.garbage is not None:
            users = users & ~total.garbage
        # After `shfl.down` the result is right in the first lane, which then hands it on.
        onward = (n for s in scaled.scalings for n in s.path if n.number > division.number)
        if any(self.exchange.deliveries(node) for node in onward):
            users = users & (np.arange(len(users)) == np.argmax(users))
        return users

    def cover(self, total: Total, division: Node, scaled: Scaled) -> Cover | None:
        if not (users := self.users(total, division, scaled)).any():
            self.sums.starved = True
            return None
        return self.coverage.of(total, users, scaled.same_registers)
