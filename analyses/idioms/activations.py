"""Activations, told by the function that they compute and not by how it is written."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...dialects import ptx
from ..elements.kernel import Kernel
from ..elements.nodes import Kind, Node, cone, in_order
from ..elements.numeric import Samples, SoleInputs, Trial
from ..union_find import grouped
from .functions import GELU_ERF, GELU_TANH, SILU, Activation, X, sigmoid
from .idiom import Idiom, constants_in, number, types_in

_REACH = 64
"""The most nodes that are tried after a non-linear step."""


_GELU = GELU_TANH.function(X)


def _fit(y: Samples, *basis: Samples) -> tuple[Samples, float]:
    """Least squares with a constant; the largest error, in units of the first coefficient."""
    matrix = np.stack([*basis, np.ones_like(y)], axis=1)
    coefficients = np.linalg.lstsq(matrix, y)[0].astype(np.float64)
    error = np.abs(matrix @ coefficients - y) / (1 + np.abs(X))
    sensible = 1e-6 < abs(coefficients[0]) < 1e6
    return coefficients, float(error.max() / abs(coefficients[0])) if sensible else math.inf


@dataclass(eq=False)
class _Curve:
    """The node `y` as a function of the node `x`."""

    x: Node
    y: Node
    values: Samples
    trial: Trial

    @cached_property
    def nodes(self) -> list[Node]:
        found = cone([self.y], lambda node: node is self.x or not self.trial.depends(node)) or ()
        return [node for node in found if node is not self.x and self.trial.depends(node)]

    @property
    def tolerance(self) -> float:
        types = types_in(self.nodes)
        return 1.2e-2 if "bf16" in types else 2e-3 if "f16" in types else 6e-5

    def idiom(self, kind: str, formula: str, fault: str = "", **facts: str) -> Idiom:
        nodes = self.nodes
        facts |= {"constants": constants_in(nodes), "types": types_in(nodes)}
        return Idiom(kind, set(nodes), formula, {k: v for k, v in facts.items() if v}, fault=fault)


def _may_bend(node: Node) -> bool:
    if node.kind not in (Kind.STEP, Kind.MERGE) or node.is_mask:
        return False
    bends = ("ex2", "tanh", "lg2", "sin", "cos", "max", "min", "selp", "set", "abs", "sqrt")
    return node.opcode in bends or "relu" in node.operator.modifiers


class _Search:
    def __init__(
        self, kernel: Kernel, sole: SoleInputs, taken: Collection[Node], extra: Sequence[Activation]
    ):
        self.kernel, self.sole, self.taken = kernel, sole, taken
        self.known = [(a, a.function(X)) for a in (*extra, GELU_TANH, GELU_ERF, SILU)]
        self._errors: dict[bytes, list[tuple[float, Activation]]] = {}

    def _after(self, seed: Node) -> list[Node]:
        found = [seed]
        for node in found:
            onward = (u for u in node.users if u.kind in (Kind.STEP, Kind.MERGE))
            onward = (u for u in onward if u not in self.taken)
            found += [u for u in onward if u not in found and u not in self.kernel.folds]
            if len(found) > _REACH:
                break
        return in_order(found[:_REACH])

    def curves(self, seed: Node) -> Iterator[_Curve]:
        after = self._after(seed)
        for x in self.sole.chain(seed, 16):
            nodes = cone(after, lambda node, x=x: node.number <= x.number, 40 * _REACH)
            trial = Trial(nodes or (), {x: X})
            for y in after:
                if (values := trial[y]) is not None and values.shape == X.shape:
                    yield _Curve(x, y, values, trial)

    def at(self, seed: Node) -> Idiom | None:
        curves = list(self.curves(seed))
        if "relu" in seed.operator.modifiers and len(seed.variables) > 1:
            return Idiom("relu", {seed}, "max(x, 0)", {"types": types_in([seed])})
        finite = [c for c in curves if np.isfinite(c.values).all() and np.ptp(c.values) > 0]
        for match in (self._known, _clamped_cubic, self._relu, self._sigmoid, _near_miss):
            for curve in finite:
                if idiom := match(curve):
                    inside = match in (self._relu, self._sigmoid) and _is_inside(curve, finite)
                    if not inside:
                        return idiom
                    break
        return next(filter(None, map(_sign_slip, curves)), None)

    def _known(self, curve: _Curve) -> Idiom | None:
        if (key := curve.values.tobytes()) not in self._errors:
            self._errors[key] = [(_fit(curve.values, values)[1], a) for a, values in self.known]
        close = [(error, activation) for error, activation in self._errors[key] if error < 2e-2]
        tolerance = curve.tolerance if close else 0.0
        found = [a for error, a in sorted(close, key=lambda entry: entry[0]) if error < tolerance]
        if GELU_TANH in found and GELU_ERF in found:
            # They differ by less than 16-bit rounding, but only one of them has the cubic.
            cubic = X + 0.044715 * X**3
            steps = (values for n in curve.nodes if (values := curve.trial[n]) is not None)
            has_cubic = any(np.isfinite(v).all() and _fit(v, cubic)[1] < 0.02 for v in steps)
            found = [GELU_TANH if has_cubic else GELU_ERF]
        return curve.idiom(found[0].kind, found[0].formula) if found else None

    def _relu(self, curve: _Curve) -> Idiom | None:
        y, integer = curve.y, not ptx.is_float(curve.y.operator.source)
        x = np.trunc(X) if integer and y.opcode == "max" else X
        # Of integers, only an accumulator is surely no index; a low ceiling is another function.
        if not np.array_equal(curve.values, np.maximum(x, 0)):
            return None
        if integer and y.opcode == "max" and y not in self.kernel.places:
            return None
        if any(u.opcode == "min" and 0 < max(u.constants, default=0) <= 6 for u in y.users):
            return None
        if y.users and all(user.opcode in ("sqrt", "rsqrt", "lg2") for user in y.users):
            return None
        return curve.idiom("relu", "max(x, 0)")

    def _sigmoid(self, curve: _Curve) -> Idiom | None:
        values, middle = curve.values, len(X) // 2
        height = 2 * values[middle]
        ratio = values[middle + 4] / height if height else 0.0
        if not 0 < ratio < 1 or ratio == 0.5 or not 0 < values[middle - 4] / height < 1:
            return None
        rough = math.log(ratio / (1 - ratio)) / X[middle + 4]
        scale = min((1, -1, rough), key=lambda s: abs(s - rough) + 0.02 * (s == rough))
        error = np.abs(values / height - sigmoid(scale * X)).max()
        if error > 0.05 or error > 4 * curve.tolerance:
            return None
        # It may be the quotient of something else, where a compiler has merged in a gate.
        others = [n for n in curve.nodes if not curve.trial.inputs.isdisjoint(n.args)]
        if others != [curve.y] * bool(height != 1):
            return None
        # In terms of a value further down, the scale may turn out to be log2(e).
        if abs(scale) != 1 and abs(abs(scale) - math.log(2)) < 0.02 and self.sole.chain(curve.x):
            return None
        # Scaled by something else, this is 1 + tanh(x).
        if height != 1 and abs(abs(scale) - 2) < 0.05:
            return None
        negated = scale == -1 and curve.x.opcode in ("neg", "sub")
        if negated and self.sole.chain(curve.x):
            return None
        argument = {1: "-x", -1: "x"}.get(scale, f"{-scale:.4g}*x")
        return curve.idiom("sigmoid", f"1 / (1 + exp({argument}))")


def _is_inside(curve: _Curve, curves: Sequence[_Curve]) -> bool:
    """Whether this is only a part of some other function of one value, such as tanh or ELU."""
    made = set(curve.nodes)
    for other in curves:
        later = other.y.number >= curve.y.number and other.x.number <= curve.x.number
        if not later or curve.y not in other.nodes:
            continue
        # Does the value go round it by another way?
        factors = [v for n in made for v in n.variables if v not in made and v is not curve.x]
        around = cone([other.y, *factors], lambda n, x=other.x: n in made or n is x, 4096) or ()
        doubled = np.allclose(abs(other.values), abs(2 * curve.values - 1), atol=0.02)
        if other.x in around or (doubled and other.x is curve.x):
            return True
    return False


def _clamped_cubic(curve: _Curve) -> Idiom | None:
    """x times a ramp from 0 to 1, which is an odd polynomial of x clamped."""
    if abs(curve.values[4] - curve.values[0]) > 0.02 * abs(curve.values[-1] - curve.values[-5]):
        return None
    nodes = curve.nodes
    constants = {abs(c) for node in nodes for c in node.constants}
    for limit in sorted({abs(c) for n in nodes if n.opcode in ("min", "max") for c in n.constants}):
        y = np.clip(X, -limit, limit)
        for bend, written in ((np.abs(y), "|y|"), (y * y, "y^2")) if 0 < limit < 6 else ():
            fitted, error = _fit(curve.values, X, X * y, X * y * bend)
            if error < 3 * curve.tolerance and abs(fitted[2]) * limit > 0.05 * abs(fitted[1]):
                offset, linear, curving = (
                    min(constants, key=lambda c, v=v: abs(c - abs(v))) for v in fitted[:3]
                )
                if not np.allclose((offset, linear, -curving), fitted[:3], rtol=0.1):
                    offset, linear, curving = fitted[0], fitted[1], -fitted[2]
                ramp = f"{number(offset)} + y*({number(linear)} - {number(curving)}*{written})"
                formula = f"x * ({ramp}), y = clamp(x, -{number(limit)}, {number(limit)})"
                return curve.idiom("clamped_cubic", formula, limit=number(limit))
    return None


def _near_miss(curve: _Curve) -> Idiom | None:
    values = curve.values
    slope = values[0] / X[0]
    if 0 < slope < 0.5 and np.allclose(values, np.where(X < 0, slope * X, X), rtol=0.01):
        return curve.idiom("relu", "", f"negative values are scaled by {slope:.3g}, not zeroed")
    error = float(np.abs(values - _GELU).max())
    opcodes = {node.opcode for node in curve.nodes} if error < 0.1 else set[str]()
    if opcodes & {"ex2", "tanh"} and "lg2" not in opcodes:
        return curve.idiom("gelu_tanh", "", f"it is off by up to {error:.2g}: check its constants")
    return None


def _sign_slip(curve: _Curve) -> Idiom | None:
    if not curve.values[0] < 0 < curve.values[-1] < 2:
        return None
    away = np.abs(X) > 0.5
    if np.allclose(curve.values[away], 1 / (1 - np.exp(-X[away])), rtol=0.03, atol=1e-3):
        return curve.idiom("sigmoid", "", "its denominator is 1 - exp(-x), not 1 + exp(-x)")
    return None


def find_activations(
    kernel: Kernel, sole: SoleInputs, taken: Collection[Node], extra: Sequence[Activation] = ()
) -> list[Idiom]:
    """One element of each sort is tried; those of the same sort are the same function."""
    search, found, covered = _Search(kernel, sole, taken, extra), list[Idiom](), set(taken)
    seeds = [n for n in kernel.graph.live if _may_bend(n) and n not in kernel.folded]
    for members in grouped(seeds, kernel.sort):
        seed = next((node for node in members if node not in covered), None)
        if seed is None or (idiom := search.at(seed)) is None:
            continue
        like = {(kernel.sort(node), node.opcode) for node in idiom.nodes}
        last = max(idiom.nodes, key=lambda node: node.number)
        nodes = set(members)
        work = list(members)
        while work:
            node = work.pop()
            ends = (kernel.sort(node), node.opcode) == (kernel.sort(last), last.opcode)
            for other in (*node.args, *(() if ends else node.users)):
                if other not in nodes and (kernel.sort(other), other.opcode) in like:
                    nodes.add(other)
                    work.append(other)
        if covered.isdisjoint(nodes) or all(other.kind != idiom.kind for other in found):
            found.append(replace(idiom, nodes=nodes))
        covered |= nodes
    # A step early in an activation may have been taken for a simpler one.
    return [a for a in found if not any(a.nodes < b.nodes for b in found if b.kind != a.kind)]
