"""Softmax: f(x) over the row sum of that same f(x), for a positive increasing f."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from xdsl.ir import BlockArgument

from ...dialects.tile.formula import decode
from ..cfg.control_flow import incoming
from ..elements.nodes import Kind, Node, cone, core
from ..elements.numeric import Samples, Trial
from ..elements.reductions import Term, Total, is_exponential, term_of
from ..symbolic.expressions import Mask
from .coverage import OTHER_ROW, Cover
from .divisions import Divisions, Scaled, Scaling, factors, finished
from .functions import number
from .idiom import Idiom, constants_in

_SAMPLES = np.linspace(-6.0, 6.0, 49)
_SUBTRACTIONS = ("sub", "add", "fma")


@dataclass(frozen=True)
class _Exponential:
    input: Node
    scale: float | None
    """Of exp(scale * input); None if it is not exp."""


@dataclass
class _Numerator:
    """The arithmetic from the scores to some terms."""

    exponential: _Exponential
    nodes: set[Node]
    maxima: dict[Node, Total]
    scale: str = ""
    """What the scores are multiplied by before the maximum is subtracted."""
    scores: set[Term] = field(default_factory=set[Term])
    """What a maximum is subtracted from, both with that factor and without."""
    unexplained: bool = False
    """Whether something else is subtracted too, which may be a maximum that was not followed."""


def _scale(values: Samples) -> float | None:
    """Return s if the samples fit exp(s * x), else None."""
    usable = np.isfinite(values) & (values > 1e-4)
    if usable.sum() < 4:
        return None
    logarithms = np.log(values[usable])
    slope, height = np.polyfit(_SAMPLES[usable], logarithms, 1)
    straight = np.allclose(slope * _SAMPLES[usable] + height, logarithms, atol=0.1)
    return float(slope) if straight else None


def _multiplier(subtraction: Node, maximum: Node) -> str:
    scores = [core(arg) for arg in subtraction.variables if arg is not maximum]
    product = subtraction if subtraction.opcode == "fma" else next(iter(scores), subtraction)
    if product.opcode not in ("mul", "fma") or maximum in product.args[:2]:
        return ""
    for arg in product.args[:2]:
        if arg.kind is Kind.CONSTANT:
            return number(decode(arg.bits, product.operator.source))
    return "known at run time" if any(len(arg.users) > 8 for arg in product.args[:2]) else ""


def _scores(subtraction: Node, maximum: Node) -> Iterator[Term]:
    others = [arg for arg in subtraction.args if arg is not maximum]
    if subtraction.opcode == "fma":
        yield term_of(*others)
    for other in others:
        yield term_of(other)
        yield from map(term_of, factors(other, 1))


class Softmaxes:
    def __init__(self, divisions: Divisions):
        self.divisions, self.kernel, self.sole = divisions, divisions.kernel, divisions.sole
        self._exponentials: dict[tuple[int, ...], _Exponential | None] = {}

    def _exponential(self, term: Term) -> _Exponential | None:
        """Find the earliest value of which a term is a positive, increasing function."""
        variables = [factor for factor in term if not factor.fixed]
        top, found = self.sole.common(variables), None
        for x in [top, *self.sole.chain(top)] if top else ():
            nodes = cone(term, lambda node, x=x: node.number <= x.number, 400) or []
            trial = Trial(nodes, {x: _SAMPLES})
            parts = [values for factor in variables if (values := trial[factor]) is not None]
            with np.errstate(all="ignore"):
                values = np.prod(parts, axis=0) if len(parts) == len(variables) else -_SAMPLES
            if not (values[1:] >= values[:-1]).all() or not 0 <= values[0] < values[-1]:
                continue
            # Over a short range any smooth curve looks exponential.
            uses_ex2 = any(node.opcode == "ex2" for node in nodes if node is not x)
            scale = _scale(values) if uses_ex2 else None
            if scale or (values[0] > 0 and not (found and found.scale)):
                found = _Exponential(x, scale)
        return found

    def _numerator(self, terms: Collection[Term], rescaling: Term = ()) -> _Numerator | None:
        sample = max(terms, key=lambda term: term[-1].number)
        if (key := self.divisions.sort(sample)) not in self._exponentials:
            self._exponentials[key] = self._exponential(sample)
        if (exponential := self._exponentials[key]) is None:
            return None
        floor = (self.kernel.sort(exponential.input), exponential.input.opcode)

        def is_input(node: Node) -> bool:
            subtracts = node.opcode in _SUBTRACTIONS and not self.sole.chain(node, 1)
            return subtracts or not node.args or (self.kernel.sort(node), node.opcode) == floor

        below = cone((factor for term in (*terms, rescaling) for factor in term), is_input) or []
        found = _Numerator(exponential, {node for node in below if not is_input(node)}, {})
        products = [user for node in found.nodes for user in node.users if user.opcode == "mul"]
        found.nodes.update(product for product in products if term_of(product) in terms)
        for node in (node for node in below if node.opcode in _SUBTRACTIONS and is_input(node)):
            for arg in node.variables:
                maximum = self.divisions.statistic(arg, self.divisions.maxima)
                if maximum.totals and len(maximum.steps) < 6:
                    found.maxima |= maximum.totals
                    found.nodes |= {node, *maximum.steps}
                    found.scale = found.scale or _multiplier(node, arg)
                    found.scores.update(_scores(node, arg))
            found.unexplained |= node not in found.nodes
        found.nodes.update(node for maximum in found.maxima.values() for node in maximum.nodes())
        return found

    def _describe(self, total: Total, numerator: _Numerator) -> Idiom:
        scale, maxima = numerator.exponential.scale, numerator.maxima
        name, argument = "exp" if scale else "f", "x - max(x)" if maxima else "x"
        if scale and abs(scale - math.log(2)) < 0.007:
            name = "exp2"
        elif scale and abs(scale - 1) > 0.01:
            argument = f"{scale:.4g} * ({argument})"
        shifts = any(node.opcode in ("bits", "shl") for node in numerator.nodes)
        inexact = "not exp: a polynomial and a bit shift" if shifts else "not exp"
        inputs = cone((f for term in total.terms for f in term), maxima.__contains__, 4096) or ()
        facts = {
            "exponential": "exp" if scale else inexact,
            "maximum": "subtracted" if maxima else "none",
            "scale": numerator.scale,
            "masked": "yes" * any(node.is_mask or node.is_penalty for node in inputs),
            "constants": constants_in(numerator.nodes),
        }
        stale = not total.rescaled and any(total.loops & other.loops for other in maxima.values())
        return Idiom(
            "online_softmax" if total.rescaled or stale else "softmax",
            {*numerator.nodes, *total.nodes()},
            f"{name}({argument}) / sum({name}({argument}))",
            facts,
            fault="the running sum is not rescaled when the maximum grows" * stale,
        )

    def _weighted_sums(self, total: Total, scalings: Sequence[Scaling]) -> Scaled:
        """Find the scalings of P·V, for a division that is left until after that product."""
        kernel, weights = self.kernel, {factor for term in total.terms for factor in term}
        summing = set(total.nodes())
        if not any(weight.escapes or not summing.issuperset(weight.users) for weight in weights):
            return Scaled()
        sorts = set(map(kernel.sort, weights))
        own = [kernel.places[weight] for weight in weights if weight in kernel.places]
        one_row = not total.shared and len({place.row for place in own}) == 1 < len(own)
        found: list[Scaling] = []
        crossed = False
        for scaling in scalings:
            place = kernel.places.get(scaling.factor)
            if place and all(place.matrix != other.matrix for other in own):
                found.append(scaling)
                crossed |= one_row and place.lanes == own[0].lanes and place.row != own[0].row
            elif (products := self.divisions.sums[scaling.factor]).reduces:
                parts = (f for term in products.terms for node in term for f in factors(node))
                reloaded = partial(self.divisions.is_reloaded, is_term=weights.__contains__)
                found += [scaling] * any(kernel.sort(x) in sorts or reloaded(x) for x in parts)
        return Scaled(found, Cover(fault=OTHER_ROW) if crossed else None)

    def _other_exponentials(self, total: Total, scalings: Sequence[Scaling]) -> Scaled:
        """Find scaled exponentials that were not summed, which only an online sum may have."""
        terms = {
            s: t for s in scalings for t in map(term_of, factors(s.factor)) if is_exponential(t)
        }
        again = self._numerator(set(terms.values())) if terms and total.rescaled else None
        fault = Cover(fault="its numerator is not what its denominator sums")
        return Scaled(list(terms), None if again and again.maxima else fault)

    def _maximum_fault(self, total: Total, numerator: _Numerator, users: Mask) -> Cover | None:
        """Return a fault if the maximum and the sum are over different parts of a row."""
        coverage, maxima = self.divisions.coverage, numerator.maxima.values()
        for maximum in maxima:
            if fault := coverage.narrower_than(total, maximum, users):
                return fault
        if not maxima or numerator.unexplained:
            return None
        return coverage.shortfall("maximum", maxima, numerator.scores, total, users)

    def at(self, division: Node) -> Idiom | None:
        divisions, divisor = self.divisions, division.args[-1]
        statistic = divisions.found[division]
        (root, total), *more = statistic.totals.items()
        sums = np.array([1.0, 2.0, 48.0])
        trial = Trial(statistic.steps, {root: sums})
        # The divisor is the sum, but for any guard against zero.
        values = trial[divisor]
        if more or not (trial.inputs or (values is not None and np.allclose(values, sums, 0.01))):
            return None
        if (numerator := self._numerator(total.terms, total.rescaled)) is None:
            return None
        scalings = divisions.scalings(divisor, inverted=False)
        scaled = divisions.of_terms(scalings, set(total.terms), term_of)
        divided = any(scaling.product is division for scaling in scalings)
        how = "divided" if divided else "times the reciprocal"
        if not scaled.scalings:
            scaled = self._other_exponentials(total, scalings)
        if not scaled.scalings:
            scaled, how = self._weighted_sums(total, scalings), f"{how}, after the next product"
        if not scaled.scalings:
            return None
        cover = scaled.fault or divisions.cover(total, division, scaled)
        if cover is None:
            return None
        if not cover.fault:
            users = divisions.users(total, division, scaled)
            cover = self._maximum_fault(total, numerator, users) or cover
            cover = cover.confirmed(cover.width if numerator.maxima else None)
        idiom = self._describe(total, numerator)
        idiom.nodes.update(statistic.steps, *(scaling.path for scaling in scaled.scalings))
        idiom.facts["normalised"] = how
        return finished(idiom, cover)

    def undivided(self, taken: Collection[Node]) -> Iterator[tuple[Total, Idiom]]:
        """Yield the online softmaxes that leave the division to another kernel."""
        graph = self.kernel.graph
        for node in graph.live:
            carried = node.kind is Kind.LEAF and node.users and node not in self.kernel.places
            if not carried or node in taken or not isinstance(node.value, BlockArgument):
                continue
            for _, passed in incoming(node.value):
                last = graph.element(passed, node.offset, node.width)
                total = self.divisions.sums[last] if last.args and last not in taken else Total()
                online = total.rescaled and total.terms and all(map(is_exponential, total.terms))
                if online and (numerator := self._numerator(total.terms, total.rescaled)):
                    idiom = self._describe(total, numerator)
                    idiom.facts["normalised"] = "not in this kernel"
                    yield total, finished(idiom, Cover())
