"""
Welford's running mean and sum of squared deviations.

Both are built from pairs: an update joins a mean with an element, and a merge joins two means. The
mean moves from one of the pair toward the other, and the sum gains a multiple of their squared
distance. The multiples come from counts, which are not followed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from xdsl.ir import BlockArgument

from ..cfg.control_flow import incoming
from ..elements.exchange import Exchange
from ..elements.nodes import Kind, Node, cone, core
from ..elements.numeric import Trial
from ..elements.reductions import Total, Totals

_LINEAR = ("add", "sub", "mul", "fma", "div", "neg")
_DEEPEST_BLEND = 4
"""The steps from a pair to its weighted mean."""


def _near(node: Node) -> set[Node]:
    """Return the values that a few linear steps lead from to this one."""
    found = layer = {node}
    for _ in range(_DEEPEST_BLEND):
        layer = {arg for step in layer if step.opcode in _LINEAR for arg in step.variables}
        found = found | layer
    return found - {node}


def _is_blend(node: Node, parts: Sequence[Node]) -> bool:
    """Return whether a node is a sum of the parts with weights between 0 and 1."""
    lowest = min(part.number for part in parts)
    steps = cone([node], lambda n: n in parts or n.number < lowest or not n.args, 400) or []
    samples = np.array([[1.0, 0.0, 3.0], [0.0, 1.0, 5.0]])[: len(parts)]
    trial = Trial(steps, dict(zip(parts, samples, strict=True)), arbitrary=_count_or_share)
    if (values := trial[node]) is None or not np.isfinite(values).all():
        return False
    weights = values[: len(parts)]
    linear = np.allclose(weights @ samples, values, atol=0.05)
    return linear and bool(((weights > 0) & (weights <= 1)).all())


def _count_or_share(node: Node) -> float:
    """Return a likely value for a weight: a count if it divides, or else a share."""
    divides = any(user.opcode == "div" and user.args[1] is node for user in node.users)
    return 4.0 if divides else 0.25


def _factors(node: Node) -> Iterator[Node]:
    node = core(node)
    if node.opcode in ("mul", "div"):
        for arg in node.args[: 2 if node.opcode == "mul" else 1]:
            yield from _factors(arg)
    else:
        yield node


class _Moments(Totals):
    """What the two totals share. A choice by a count only skips an empty part."""

    def _part(self, node: Node) -> Total:
        return self[node]

    def _chosen(self, node: Node) -> Total | None:
        if node.is_conversion or node.args[2].kind is Kind.LEAF:
            return super()._chosen(node)
        return self._joined([self[arm] for arm in node.args[:2]], np.maximum)


class RunningMeans(_Moments):
    """Follows a weighted mean back to the elements that it is of."""

    def __init__(self, exchange: Exchange):
        super().__init__(exchange, "mean")
        self.blended = cache(self._blended)

    def _blended(self, node: Node) -> tuple[Node, ...]:
        """Return the pair that a node is a weighted mean of, or the element that starts a mean."""
        near = _near(node)
        pairs = {
            user.args
            for value in near
            for user in value.users
            if user.opcode == "sub" and len(user.variables) == 2 and near.issuperset(user.args)
        }
        for pair in sorted(pairs, key=lambda pair: (-pair[0].number, -pair[1].number)):
            if _is_blend(node, pair):
                return pair
        # From a mean of zero and a count of one, a compiler leaves x / 1 + 0.
        firsts = (u.args[0] for u in node.users if u.opcode == "sub" and u.args[1] is node)
        return next(((x,) for x in firsts if x in near and _is_blend(node, [x])), ())

    def _operands(self, node: Node) -> Sequence[Node]:
        return self.blended(node)

    def _single(self, *factors: Node) -> Total:
        return self._of_term(tuple(map(core, factors)))

    def _work_out(self, node: Node) -> Total:
        if node.fixed or not (parts := self.blended(node)):
            return super()._work_out(node)
        total = self._joined([self[part] for part in parts], np.add)
        return replace(total, node=node, parts=(total,)) if total else self._single(node)


class SquaredDeviations(_Moments):
    """Follows a sum of squared distances within pairs. Each element x is the term (x, x)."""

    def __init__(self, exchange: Exchange):
        super().__init__(exchange, "add")
        self.means = RunningMeans(exchange)
        self.pairs: set[frozenset[Node]] = set()
        """Those whose squared distance has been met."""

    def _pair(self, factors: Sequence[Node]) -> tuple[Node, ...]:
        """Return the pair whose squared distance a product is a multiple of."""
        parts = [part for factor in factors for part in _factors(factor)]
        for part in (part for part in parts if part.opcode == "sub"):
            if parts.count(part) == 2 and len(parts) > 2:
                return part.args
            # An update multiplies the element's distances from the old mean and from the new.
            x, mean = part.args
            pair = self.means.blended(mean)
            if x in pair and len(parts) == 2:
                before = parts[parts[0] is part]
                if before is core(x) if len(pair) == 1 else before.args == pair:
                    return pair
        return ()

    def _single(self, *factors: Node) -> Total:
        if not (pair := self._pair(factors)):
            return super()._single(*factors)
        self.pairs.add(frozenset(pair))
        # An element has no sum of its own, so it enters with its first pair.
        means = [self.means[part] for part in pair]
        elements = [m for m in means if len(m.terms) == 1 and not (m.loops or self._blends(m))]
        squares = [
            replace(m, terms={(*t, *t): n for t, n in m.terms.items()}, sort=2 * (m.sort or ()))
            for m in elements
        ]
        return self._joined(squares, np.add) or Total()

    def _blends(self, mean: Total) -> list[Node]:
        return [node for node in mean.nodes() if self.means.blended(node)]

    def omits_a_pair(self, mean: Total) -> bool:
        """Return whether a mean joins a pair whose squared distance is not in the sum."""
        pairs = map(self.means.blended, self._blends(mean))
        return any(len(pair) == 2 and frozenset(pair) not in self.pairs for pair in pairs)

    def arithmetic(self, squares: Total, means: Sequence[Total]) -> set[Node]:
        """Return every step between the elements and the totals, those of the counts included."""
        work = [node for total in (squares, *means) for node in total.nodes()]
        elements = {term[0] for term in squares.terms}
        found, graph = set[Node](), self.kernel.graph
        while work:
            if (node := work.pop()) in found or core(node) in elements:
                continue
            found.add(node)
            work += (*node.variables, *(sent.node for sent in self.exchange.deliveries(node)))
            if isinstance(node.value, BlockArgument) and not node.args and node.width > 1:
                passed = (value for _, value in incoming(node.value))
                work += (graph.element(value, node.offset, node.width) for value in passed)
        return found
