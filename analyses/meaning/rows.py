"""
Softmax and norms: elements that are divided by a function of a total over their own row.

The search starts at each division, looks back for the totals and forward for what is scaled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import ptx
from ...dialects.layout import COLUMN
from ..addresses import Addresses
from ..control_flow import incoming
from ..union_find import UnionFind, grouped
from ..values import pointer_in
from .coverage import OTHER_ROW, Cover, Coverage, part_of_row
from .exchange import Exchange
from .idiom import Idiom, constants_in, number, types_in
from .kernel import Kernel
from .nodes import Kind, Node, cone, core
from .numeric import SoleInputs, Trial
from .totals import Term, Total, Totals, is_exponential, term_of

_SAMPLES = np.linspace(-6.0, 6.0, 49)
_NARROWEST_NORM = 8
"""Anything less is more likely the length of a vector in space."""


class BlockTooSmall(Exception):
    """A total reads shared memory that no thread of the assumed block writes."""


@dataclass(frozen=True)
class _Scaling:
    """`product` is `factor` times or over what a division gives, by way of `path`."""

    product: Node
    factor: Node
    path: tuple[Node, ...]


@dataclass(frozen=True)
class _Exponential:
    input: Node
    scale: float | None
    """Of exp(scale * input); None if it is not exp."""


def _factors(node: Node, depth: int = 3) -> Iterator[Node]:
    yield (node := core(node))
    if node.opcode == "mul" and depth:
        for arg in node.variables:
            yield from _factors(arg, depth - 1)


class Rows:
    def __init__(self, kernel: Kernel, sole: SoleInputs, addresses: Addresses):
        self.kernel, self.sole, self.addresses = kernel, sole, addresses
        self.exchange = Exchange(kernel, addresses)
        self.sums, self.maxima = Totals(self.exchange, "add"), Totals(self.exchange, "max")
        self._summed: set[Term] = set()
        """The terms of all the totals that something is divided by."""
        self._exponentials: dict[tuple[int, ...], _Exponential | None] = {}

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.exchange)

    def find(self) -> list[Idiom]:
        candidates: list[tuple[Node, Node, dict[Node, Total]]] = []
        for node in self.kernel.graph.live:
            if node.opcode in ("div", "rcp", "rsqrt", "sqrt") and ptx.is_float(
                node.operator.result
            ):
                totals, _ = self._totals_below(node.args[-1], self.sums)
                candidates += [(node, node.args[-1], totals)] * bool(totals)
                self._summed.update(term for total in totals.values() for term in total.terms)
        found: list[tuple[list[Term], Idiom]] = []
        for node, argument, totals in candidates:
            match = self._norm if node.opcode.endswith("sqrt") else self._softmax
            if idiom := match(node, argument, totals):
                found.append(([term for total in totals.values() for term in total.terms], idiom))
        found += self._undivided({node for _, idiom in found for node in idiom.nodes})
        # The rows of one tile, and the copies of an unrolled loop, are one idiom.
        tensors = UnionFind[tuple[int, ...]]()
        for terms, _ in found:
            tensors.join(*map(self._sort, terms))
        idioms: list[Idiom] = []
        for alike in grouped(found, lambda entry: tensors.find(self._sort(entry[0][0]))):
            first = next((idiom for _, idiom in alike if idiom.fault), alike[0][1])
            idioms.append(replace(first, nodes={n for _, idiom in alike for n in idiom.nodes}))
        return idioms

    def _sort(self, term: Term) -> tuple[int, ...]:
        return tuple(sorted(map(self.kernel.sort, term)))

    def _totals_below(self, top: Node, totals: Totals) -> tuple[dict[Node, Total], list[Node]]:
        """The totals that a short formula starts from, and its steps."""
        found: dict[Node, Total] = {}
        steps: list[Node] = []
        work = [top]
        while work and len(steps) < 16:
            node = work.pop()
            if node in found or node in steps or node.kind is Kind.CONSTANT:
                continue
            if not node.is_conversion and totals[node].reduces:
                found[node] = totals[node]
            elif node.opcode not in ("ex2", "sqrt", "rsqrt", "tanh"):
                below = [d.node for d in self.exchange.deliveries(node)] or node.args
                steps += [node] * bool(below)
                work += below
        return found, steps

    @cached_property
    def _readers(self) -> dict[Node, list[Node]]:
        readers: dict[Node, list[Node]] = {}
        for node in self.kernel.graph.live:
            for delivery in self.exchange.deliveries(node) if node.kind is Kind.LEAF else ():
                readers.setdefault(delivery.node, []).append(node)
        return readers

    def _scalings(self, start: Node, inverted: bool) -> list[_Scaling]:
        """What is multiplied by `start`, or if it is not yet `inverted`, divided by it."""
        found: list[_Scaling] = []
        work, seen = [(start, inverted, (start,), 0)], {start}
        while work:
            node, inverted, path, products = work.pop()
            for user in (*node.users, *(self._readers.get(node, ()) if node.escapes else ())):
                if user in seen or len(path) > 12:
                    continue
                seen.add(user)
                others = [arg for arg in user.args[:2] if arg is not node]
                onward = (*path, user)
                multiplies = user.opcode in ("mul", "fma", "mad") and node in user.args[:2]
                divides = user.opcode in ("div", "rcp") and user.args[-1] is node
                if (multiplies and inverted) or (divides and not inverted):
                    factor = [other for other in others if other.kind is not Kind.CONSTANT]
                    found += [_Scaling(user, other, onward) for other in factor]
                    if products < 2 and len(user.args) < 3:
                        work.append((user, True, onward, products + bool(factor)))
                elif not products and (
                    user.is_conversion
                    or user.kind is not Kind.STEP
                    or user.opcode == "selp"
                    or (not inverted and user.opcode in ("add", "max", "mul"))
                ):
                    work.append((user, inverted, onward, products))
        return found

    def _stored(self, wanted: Callable[[Node], bool]) -> set[object]:
        """The origins of loads that may bring such nodes back."""
        return {
            ("memory", pointer_in(self.kernel.addresses.value(op.address)) or op.space)
            for op in self.kernel.position
            if isinstance(op, ptx.StOp)
            for data in op.data
            if isinstance(data, SSAValue) and any(map(wanted, self.kernel.graph.parts(data)))
        }

    def _own(
        self, scalings: list[_Scaling], terms: set[Term], as_term: Callable[[Node], Term]
    ) -> tuple[list[_Scaling], Cover | None, bool]:
        """Those that scale the terms or copies of them, any fault, and whether they are no copies."""
        kernel, sort = self.kernel, self._sort
        sorts = set(map(sort, terms))
        alike = {
            s: t for s in scalings for t in map(as_term, _factors(s.factor)) if sort(t) in sorts
        }
        foreign = [term for term in alike.values() if term not in terms]
        direct = len(foreign) < len(alike)
        if any(term in self._summed or (*term, *term) in self._summed for term in foreign):
            return list(alike), Cover(fault=OTHER_ROW), direct
        if direct and foreign:
            fault = "the reduction leaves out elements that it is applied to"
            return list(alike), Cover(fault=fault, partial=True), direct
        if foreign and self.coverage.lie_elsewhere(foreign, terms):
            return list(alike), Cover(fault=OTHER_ROW), direct
        loads = [(s, n) for s in scalings for n in _factors(s.factor) if n.kind is Kind.LEAF]
        if not alike and loads:
            origins = self._stored(lambda node: as_term(node) in terms)
            return (
                [s for s, n in loads if n.value and kernel.origin(n.value) in origins],
                None,
                False,
            )
        return list(alike), None, direct

    def _cover(self, total: Total, at: Node, scales_own_terms: bool) -> Cover | None:
        users = self.addresses.threads(at.op) if at.op else self.addresses.block.everyone
        if total.garbage is not None:
            if (users & total.garbage).all(where=users):
                raise BlockTooSmall
            users = users & ~total.garbage
        # After `shfl.down` only the first lane's result is meant to be used.
        if not any(user.opcode in ("mul", "fma", "cvt", "div", "rcp") for user in at.users):
            users = np.arange(len(users)) == np.argmax(users) if at.opcode != "div" else users
        return self.coverage.of(total, users, scales_own_terms)

    def _exponential(self, term: Term) -> _Exponential | None:
        """The lowest value of which a term is a positive, increasing function."""
        top = self.sole.common([factor for factor in term if factor.kind is not Kind.CONSTANT])
        found = None
        for x in [top, *self.sole.chain(top)] if top else ():
            nodes = cone(term, lambda node, x=x: node.number <= x.number, 400) or []
            trial = Trial(nodes, {x: _SAMPLES})
            factors = [trial[factor] for factor in term if factor.kind is not Kind.CONSTANT]
            if any(factor is None for factor in factors):
                continue
            with np.errstate(all="ignore"):
                values = np.prod([factor for factor in factors if factor is not None], axis=0)
                usable = np.isfinite(values) & (values > 1e-4)
                if (
                    not (values[1:] >= values[:-1]).all()
                    or values[0] == values[-1]
                    or values[0] < 0
                ):
                    continue
            is_exp = (
                any(node.opcode == "ex2" for node in nodes if node is not x) and usable.sum() > 3
            )
            if is_exp:
                slope, height = np.polyfit(_SAMPLES[usable], np.log(values[usable]), 1)
                is_exp = np.allclose(
                    slope * _SAMPLES[usable] + height, np.log(values[usable]), atol=0.1
                )
                if is_exp or (found is None and values[0] > 0):
                    found = _Exponential(x, float(slope) if is_exp else None)
            elif values[0] > 0 and (found is None or found.scale is None):
                found = _Exponential(x, None)
        return found

    def _softmax_of(self, total: Total) -> Idiom | None:
        """All but the division."""
        term = max(total.terms, key=lambda term: term[-1].number)
        key = self._sort(term)
        if key not in self._exponentials:
            self._exponentials[key] = self._exponential(term)
        if (exponential := self._exponentials[key]) is None:
            return None
        floor = (self.kernel.sort(exponential.input), exponential.input.opcode)

        def is_input(node: Node) -> bool:
            subtracts = node.opcode in ("sub", "add", "fma") and self.sole.chain(node, 1) == []
            return (self.kernel.sort(node), node.opcode) == floor or subtracts or not node.args

        below = cone((f for term in (*total.terms, total.rescaled) for f in term), is_input) or []
        body = [node for node in below if node.args and not is_input(node)]
        nodes = {*body, *total.nodes()}
        nodes |= {
            u for n in body for u in n.users if term_of(u) in total.terms and u.opcode == "mul"
        }
        maxima: dict[Node, Total] = {}
        for node in (node for node in below if node.args and is_input(node)):
            for arg in node.variables:
                found, steps = self._totals_below(arg, self.maxima)
                if found and len(steps) < 6 and node.opcode in ("sub", "add", "fma"):
                    maxima |= found
                    nodes |= {node, *steps}
        nodes |= {node for maximum in maxima.values() for node in maximum.nodes()}
        scale = exponential.scale
        name = "f" if scale is None else "exp"
        argument = "x - max(x)" if maxima else "x"
        if scale is not None and abs(scale - 1) > 0.01:
            base_two = abs(scale - math.log(2)) < 0.007
            name, argument = (
                ("exp2", argument) if base_two else (name, f"{scale:.4g} * ({argument})")
            )
        shifts = any(node.opcode in ("bits", "shl") for node in body)
        masked = any(node.is_mask for node in cone(term, lambda n: n in maxima, 400) or ())
        facts = {
            "exponential": "exp"
            if scale
            else "not exp" + ": a polynomial and a bit shift" * shifts,
            "maximum": "subtracted" if maxima else "none",
            "masked": "yes" * masked,
            "constants": constants_in(nodes),
        }
        idiom = Idiom("online_softmax" if total.rescaled else "softmax", nodes, facts=facts)
        idiom.formula = f"{name}({argument}) / sum({name}({argument}))"
        if not total.rescaled and any(total.loops & maximum.loops for maximum in maxima.values()):
            idiom.kind = "online_softmax"
            idiom.fault = "the running sum is not rescaled when the maximum grows"
        return idiom

    def _weighted_sums(self, total: Total, scalings: list[_Scaling]) -> tuple[list[_Scaling], bool]:
        """Scalings of P·V, as when the division is left until after it; whether rows disagree."""
        places, factors = self.kernel.places, {f for term in total.terms for f in term}
        summing = set(total.nodes())
        if not any(f.escapes or not summing.issuperset(f.users) for f in factors):
            return [], False
        sorts, own = (
            set(map(self.kernel.sort, factors)),
            [places[f] for f in factors if f in places],
        )
        found: list[_Scaling] = []
        crossed = False
        for scaling in scalings:
            place = places.get(scaling.factor)
            if (
                place
                and not is_exponential(term_of(scaling.factor))
                and all(place[0] != p[0] for p in own)
            ):
                found.append(scaling)
                if own and not total.shared and len({p.row for p in own}) == 1 < len(own):
                    crossed |= place.lanes == own[0].lanes and place.row != own[0].row
            elif (products := self.sums[scaling.factor]).reduces:
                parts = (f for term in products.terms for node in term for f in _factors(node))
                found += [scaling] * any(self.kernel.sort(f) in sorts for f in parts)
        return found, crossed

    def _softmax(self, division: Node, divisor: Node, totals: dict[Node, Total]) -> Idiom | None:
        (root, total), *more = totals.items()
        _, steps = self._totals_below(divisor, self.sums)
        sums = np.array([1.0, 2.0, 48.0])
        seen = Trial(sorted(steps, key=lambda node: node.number), {root: sums})
        guarded = seen.inputs or (
            (values := seen[divisor]) is not None and np.allclose(values, sums, 0.01)
        )
        if more or not guarded or (idiom := self._softmax_of(total)) is None:
            return None
        scalings = self._scalings(divisor, inverted=False)
        own, cover, direct = self._own(scalings, set(total.terms), term_of)
        when = "divided" if any(s.product is division for s in own) else "times the reciprocal"
        if not own:
            own, crossed = self._weighted_sums(total, scalings)
            cover, when = Cover(fault=OTHER_ROW) if crossed else None, "after the next product"
        if not own:
            own = [
                s for s in scalings if any(is_exponential(term_of(f)) for f in _factors(s.factor))
            ]
            cover = Cover(fault="its numerator is not what its denominator sums")
        cover = (cover or self._cover(total, division, direct)) if own else None
        if cover is None:
            return None
        idiom.nodes |= {*steps, *(node for scaling in own for node in scaling.path)}
        idiom.facts["normalised"] = when
        return _finished(idiom, cover)

    def _undivided(self, taken: set[Node]) -> Iterator[tuple[list[Term], Idiom]]:
        """Online softmaxes that leave the division to another kernel."""
        graph = self.kernel.graph
        for node in graph.live:
            running = isinstance(node.value, BlockArgument) and node.kind is Kind.LEAF
            if running and node not in taken and node not in self.kernel.places and node.users:
                assert isinstance(node.value, BlockArgument)
                for _, passed in incoming(node.value):
                    last = graph.element(passed, node.offset, node.width)
                    total = self.sums[last] if last.args and last not in taken else Total()
                    if total.rescaled and total.terms and all(map(is_exponential, total.terms)):
                        if idiom := self._softmax_of(total):
                            idiom.facts["normalised"] = "not in this kernel"
                            yield list(total.terms), _finished(idiom, Cover(COLUMN))

    def _norm(self, root_op: Node, variance: Node, totals: dict[Node, Total]) -> Idiom | None:
        squares = [
            (n, t) for n, t in totals.items() if all(len(x) == 2 and x[0] is x[1] for x in t.terms)
        ]
        if len(squares) != 1 or len(totals) > 2:
            return None
        (root, total), kernel = squares[0], self.kernel
        _, steps = self._totals_below(variance, self.sums)
        steps.sort(key=lambda node: node.number)
        moments = {node: other for node, other in totals.items() if node is not root}
        given = {root: np.array([0.0, 1024.0, 2048.0, 2048.0])}
        given |= {node: np.array([0.0, 0.0, 0.0, 32.0]) for node in moments}
        trial = Trial(steps, given)
        if (v := trial[variance]) is None or not (
            v[1] > v[0] and abs(v[2] - 2 * v[1] + v[0]) < 0.03 * v[2]
        ):
            return None

        values = {term[0] for term in total.terms}
        means, centring = dict(moments), list[Node]()
        for value in values if not moments else ():
            found, path = self._mean_in(value)
            means |= found
            centring += path
        scalings = self._scalings(root_op, inverted=root_op.opcode == "rsqrt")
        # What is scaled may be x less its mean, where the squares are of x itself.
        centred = {
            s: self._mean_in(f) for s in scalings for f in _factors(s.factor) if self._mean_in(f)[0]
        }
        if moments:
            bare = [
                replace(s, factor=x)
                for s in centred
                for f in _factors(s.factor)
                for x in f.variables
            ]
            shifted = any(
                self._totals_below(s.factor, self.sums)[0].keys() == moments.keys()
                for s in scalings
            )
            scalings = bare or (scalings if shifted else [])
            centring += [node for _, path in centred.values() for node in path]
        own, cover, direct = self._own(
            scalings, {(value,) for value in values}, lambda n: (core(n),)
        )
        if not own:
            own, cover = scalings, Cover(fault="what it scales is not what it squares")
        if moments and not v[3] < v[2]:
            cover = Cover(fault="the variance does not subtract the square of the mean")
        for other in (*means.values(), total) if own else ():
            cover = cover if cover and cover.fault else self._cover(other, root_op, direct)
        if not own or cover is None or (cover.width or _NARROWEST_NORM) < _NARROWEST_NORM:
            return None

        count = 1024 / (v[1] - v[0])
        if cover.width and not trial.inputs and count > 1.5 * cover.width:
            whole = round(count / cover.width) * cover.width
            cover = part_of_row(cover.width, whole) if abs(count / whole - 1) < 0.02 else cover
        nodes = {*steps, *centring, *(node for t in (total, *means.values()) for node in t.nodes())}
        nodes |= {u for value in values for u in _products_of(value) if term_of(u) in total.terms}
        applied = [s for s in self._scalings(root_op, root_op.opcode == "rsqrt")]
        nodes |= {node for scaling in applied for node in scaling.path}
        scaled = {s.product for s in own}
        gain = len({s.product for s in applied}) > len(scaled) or any(
            core(s.factor).opcode == "mul"
            and s.factor not in values
            and kernel.sort(s.factor) not in (total.sort or ())
            for s in own
        )
        last = [s.product for s in applied]
        bias = any(
            n.opcode in ("fma", "mad") or [u.opcode for u in n.users] == ["add"] for n in last
        )
        averaged = abs(count - 1) > 0.02
        epsilon = number(v[0] + total.offset / count) if not trial.inputs else "known at run time"
        x = "(x - mean(x))" if means else "x"
        formula = f"{x} / sqrt({'mean' if averaged else 'sum'}({x}^2) + epsilon)"
        facts = {
            "epsilon": epsilon,
            "divisor": "known at run time" if trial.inputs and averaged else f"{count:.3g}",
            "root": "rsqrt" if root_op.opcode == "rsqrt" else "sqrt and divide",
            "variance": "E[x^2] - E[x]^2" if moments else "two passes" * bool(means),
            "gain": "yes" if gain else "no",
            "bias": "yes" if bias else "no",
        }
        formula += " * gain" * gain + " + bias" * bias
        return _finished(Idiom("layer_norm" if means else "rms_norm", nodes, formula, facts), cover)

    def _mean_in(self, value: Node) -> tuple[dict[Node, Total], list[Node]]:
        """If a value is x less a multiple of the sum of x: that sum, and the steps from it."""
        for x in value.variables if value.opcode in ("sub", "add", "fma") else ():
            sort = self._sort(term_of(x))
            for other in (arg for arg in value.variables if arg is not x):
                found, steps = self._totals_below(other, self.sums)
                if len(found) == 1 and all(total.sort == sort for total in found.values()):
                    return found, [value, *steps]
        return {}, []


def _products_of(node: Node) -> list[Node]:
    return [user for user in node.users if user.opcode == "mul"]


def _finished(idiom: Idiom, cover: Cover) -> Idiom:
    facts = idiom.facts | {"types": types_in(idiom.nodes)}
    return replace(
        idiom,
        facts={name: fact for name, fact in facts.items() if fact},
        axis=cover.axis,
        width=cover.width,
        fault=idiom.fault or cover.fault,
        partial=cover.partial,
    )
