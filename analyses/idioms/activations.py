"""Finds activations in the element graph by the function that they compute."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...dialects import ptx
from ..elements.kernel import Kernel
from ..elements.nodes import Kind, Node, cone, in_order
from ..elements.numeric import SoleInputs, Trial
from ..union_find import grouped
from .functions import (
    COMPARISONS,
    GELU_ERF,
    GELU_TANH,
    RELU,
    SAMPLES,
    Activation,
    Match,
    Samples,
    X,
    fit,
    match_activation,
    number,
    sigmoid,
    smooth_matches,
    tolerance_of,
)
from .idiom import AT_RUN_TIME, Idiom, constants_in, types_in

_MOST_STEPS = 64
"""How many steps after a non-linear one are tried as the end of an activation."""
_MOST_OTHER_INPUTS = 3
"""How many other values, such as a gate or a residual, may join on the way to such a step."""

_NON_LINEAR = frozenset(
    ("ex2", "tanh", "lg2", "sin", "cos", "max", "min", "selp", "set", "abs", "sqrt")
)
_PARTS = ("relu6", "leaky_relu", "relu", "sigmoid")
"""The kinds that other functions are built from, in the order in which they are preferred."""
_GELUS = (GELU_TANH.function(SAMPLES), GELU_ERF.function(SAMPLES))


@dataclass(eq=False)
class _Curve:
    """The node `y` as a function of the node `x`, by way of `nodes`."""

    x: Node
    y: Node
    nodes: frozenset[Node]
    values: Samples
    trial: Trial

    @property
    def other_inputs(self) -> list[Node]:
        """The steps that take a value which is neither a constant nor computed from x."""
        return [node for node in self.nodes if not self.trial.inputs.isdisjoint(node.args)]

    def idiom(self, kind: str, formula: str, fault: str = "", **facts: str) -> Idiom:
        facts |= {"constants": constants_in(self.nodes), "types": types_in(self.nodes)}
        facts = {name: fact for name, fact in facts.items() if fact}
        return Idiom(kind, set(self.nodes), formula, facts, fault=fault)


def _is_non_linear(node: Node) -> bool:
    if node.kind not in (Kind.STEP, Kind.MERGE):
        return False
    return not node.is_mask if node.opcode in _NON_LINEAR else ".relu" in node.mnemonic


class _Search:
    def __init__(self, kernel: Kernel, taken: Collection[Node], extra: Sequence[Activation]):
        self.kernel, self.taken, self.extra = kernel, taken, extra
        self.sole = SoleInputs(parameters_are_constant=True)
        self._matches: dict[Hashable, Match | None] = {}

    def _after(self, seed: Node) -> list[Node]:
        """List the seed, and the later steps at which its activation may end."""
        found, others = [seed], {seed: 0}
        for node in found:
            for user in node.users:
                computes = user.kind in (Kind.STEP, Kind.MERGE) and user not in self.kernel.folds
                if computes and user not in others and user not in self.taken:
                    others[user] = others[node] + (not self.sole.chain(user, 1))
                    found += [user] * (others[user] <= _MOST_OTHER_INPUTS)
            if len(found) > _MOST_STEPS:
                break
        return in_order(found[:_MOST_STEPS])

    def _curves(self, seed: Node) -> Iterator[_Curve]:
        after = self._after(seed)
        for x in self.sole.chain(seed, 16):
            nodes = cone(after, lambda node, x=x: node.number <= x.number, 40 * _MOST_STEPS) or ()
            trial, between = Trial(nodes, {x: SAMPLES}), dict[Node, frozenset[Node]]()
            for node in nodes:
                if node is not x and trial.depends(node):
                    between[node] = frozenset([node]).union(
                        *(between.get(a, ()) for a in node.args)
                    )
            for y in after:
                if (values := trial[y]) is not None and values.shape == SAMPLES.shape:
                    yield _Curve(x, y, between[y], values, trial)

    def at(self, seed: Node) -> Idiom | None:
        """Return the activation or near miss that a non-linear step is part of."""
        if "relu" in seed.operator.modifiers and len(seed.variables) > 1:
            return Idiom("relu", {seed}, RELU.formula, {"types": types_in([seed])})
        curves = list(self._curves(seed))
        finite = [c for c in curves if np.isfinite(c.values).all() and np.ptp(c.values) > 0]
        parts: dict[str, tuple[_Curve, Idiom]] = {}
        wholes: list[Idiom] = []
        for curve in finite:
            match = self._match(curve)
            if match and (match.kind not in _PARTS or match.activation in self.extra):
                wholes.append(self._whole(curve, match))
                if match.kind != "clamped_cubic":
                    return wholes[-1]
            elif idiom := self._part(curve, match):
                parts.setdefault(idiom.kind, (curve, idiom))
        for curve, idiom in filter(None, map(parts.get, _PARTS)):
            wholes += [idiom] * (not _is_inside(curve, idiom.kind, finite))
        misses = (*map(_inexact_gelu, finite), *map(_sign_slip, curves)) if not wholes else ()
        return next(filter(None, (*wholes, *misses)), None)

    def _match(self, curve: _Curve) -> Match | None:
        tolerance = tolerance_of({node.operator.result for node in curve.nodes})
        limiting = (node for node in curve.nodes if node.opcode in COMPARISONS)
        bounds = frozenset(bound for node in limiting for bound in node.constants)
        if (key := (curve.values.tobytes(), tolerance, bounds)) not in self._matches:
            constants = {constant for node in curve.nodes for constant in node.constants}
            self._matches[key] = match_activation(
                lambda _: curve.values, tolerance, self.extra, bounds, constants
            )
        return self._matches[key]

    def _whole(self, curve: _Curve, match: Match) -> Idiom:
        activation = match.activation
        if activation in (GELU_TANH, GELU_ERF):
            close = smooth_matches(curve.values, tolerance_of(types_in(curve.nodes).split(", ")))
            if {GELU_TANH, GELU_ERF} <= {other.activation for other in close}:
                # They differ by less than 16-bit rounding, but only one of them has the cubic.
                cubic = SAMPLES + 0.044715 * SAMPLES**3
                steps = (values for n in curve.nodes if (values := curve.trial[n]) is not None)
                has_cubic = any(np.isfinite(v).all() and fit(v, cubic).worst < 0.05 for v in steps)
                activation = GELU_TANH if has_cubic else GELU_ERF
        limit = number(match.parameters["limit"]) if "limit" in match.parameters else ""
        return curve.idiom(activation.kind, activation.formula, limit=limit)

    def _part(self, curve: _Curve, match: Match | None) -> Idiom | None:
        y = curve.y
        if y.opcode == "max" and not ptx.is_float(y.operator.source):
            # Of integers, only an accumulator is surely no index.
            rectifies = np.array_equal(curve.values, RELU.function(np.trunc(SAMPLES)))
            return (
                curve.idiom("relu", RELU.formula) if rectifies and y in self.kernel.places else None
            )
        if match is None:
            return self._thresholded(curve)
        if match.kind == "sigmoid":
            return _sigmoid(curve, match)
        if (match.scale, match.shift) != (1, 0):
            return None
        if match.kind == "leaky_relu":
            slope = number(match.parameters["slope"])
            inputs = curve.trial.inputs & {arg for node in curve.nodes for arg in node.args}
            if not all(node.is_parameter for node in inputs):
                return None
            if inputs:
                return curve.idiom(match.kind, "x > 0 ? x : slope*x", slope=AT_RUN_TIME)
            return curve.idiom(match.kind, match.activation.formula, slope=slope)
        guards_a_root = y.users and all(user.opcode in ("sqrt", "rsqrt", "lg2") for user in y.users)
        return None if guards_a_root else curve.idiom(match.kind, match.activation.formula)

    def _thresholded(self, curve: _Curve) -> Idiom | None:
        """Match max(x, t) on many elements, for a parameter t. That is how CUTLASS writes ReLU."""
        y = curve.y
        bounds = [arg for arg in y.args if arg.is_parameter] if y.opcode == "max" else []
        if len(bounds) != 1 or curve.nodes != frozenset([y]) or not self.kernel.gemms:
            return None
        clamps = any(node.opcode == "min" for node in (curve.x, *y.users))
        elementwise = sum(user.opcode == "max" for user in bounds[0].users) >= 4
        if clamps or not elementwise or curve.x in self.kernel.folds or y in self.kernel.folded:
            return None
        return curve.idiom("relu", "max(x, threshold)", threshold=AT_RUN_TIME)


def _sigmoid(curve: _Curve, match: Match) -> Idiom | None:
    steepness, scaled = match.parameters["steepness"], match.scale != 1
    # It may be the quotient of something else, where a compiler has merged in a gate.
    if curve.other_inputs != [curve.y] * scaled:
        return None
    # Scaled by something else, this is 1 + tanh(x).
    if scaled and abs(abs(steepness) - 2) < 0.05:
        return None
    # If x is only another value negated or times log2(e), that value gives the usual form.
    negated = steepness == -1 and curve.x.opcode in ("neg", "sub")
    in_base_two = abs(abs(steepness) - math.log(2)) < 0.02
    if (negated or in_base_two) and len(set(curve.x.variables)) == 1:
        return None
    return curve.idiom("sigmoid", match.activation.formula)


def _is_inside(curve: _Curve, kind: str, curves: Sequence[_Curve]) -> bool:
    """Return whether this is only part of another function of one value, such as tanh or ELU."""
    factors = [v for n in curve.nodes for v in n.variables if v not in curve.nodes | {curve.x}]
    for other in curves:
        if other.x.number > curve.x.number or curve.y not in other.nodes:
            continue
        # Does the value go round it by another way?
        around = cone(
            [other.y, *factors], lambda n, x=other.x: n in curve.nodes or n.number <= x.number
        )
        doubled = np.allclose(abs(other.values), abs(2 * curve.values - 1), atol=0.02)
        if other.x in (around or ()) or (doubled and other.x is curve.x):
            return True
        top = other.values[-1]
        clamps = 0 < top <= 6 and np.array_equal(other.values, np.clip(SAMPLES, 0, top))
        hard_sigmoid = np.allclose(other.values, np.clip(SAMPLES / 6 + 0.5, 0, 1), atol=0.01)
        if (kind == "relu" and clamps) or hard_sigmoid:
            return True
    return False


def _inexact_gelu(curve: _Curve) -> Idiom | None:
    error = min(float(np.abs(curve.values - gelu).max()) for gelu in _GELUS)
    # An approximation that is as good as the tanh form is no slip.
    opcodes = {node.opcode for node in curve.nodes} if 6e-4 < error < 0.1 else set[str]()
    if not opcodes & {"ex2", "tanh"} or "lg2" in opcodes:
        return None
    # x * sigmoid(b * x) is a function in its own right, unless it is the tanh form less its cubic.
    share = float(curve.values[SAMPLES == 1][0])
    steepness = math.log(share / (1 - share))
    is_swish = np.allclose(curve.values, SAMPLES * sigmoid(steepness * SAMPLES), 2e-3, 2e-3)
    if is_swish and abs(steepness - math.sqrt(8 / math.pi)) > 0.02:
        return None
    return curve.idiom("gelu_tanh", "", f"it is off by up to {error:.2g}: check its constants")


def _sign_slip(curve: _Curve) -> Idiom | None:
    values, away = curve.values[: len(X)], np.abs(X) > 0.5
    if not values[0] < 0 < values[-1] < 2:
        return None
    if np.allclose(values[away], 1 / (1 - np.exp(-X[away])), rtol=0.03, atol=1e-3):
        return curve.idiom("sigmoid", "", "its denominator is 1 - exp(-x), not 1 + exp(-x)")
    return None


def _on_all_elements(kernel: Kernel, idiom: Idiom, seeds: Sequence[Node]) -> set[Node]:
    """Return the nodes that do at each of the seeds what an idiom does at one."""
    like = {(kernel.sort(node), node.opcode) for node in idiom.nodes}
    last = max(idiom.nodes, key=lambda node: node.number)
    nodes, work, end = set(seeds), list(seeds), (kernel.sort(last), last.opcode)
    while work:
        node = work.pop()
        for other in (
            node.args if (kernel.sort(node), node.opcode) == end else (*node.args, *node.users)
        ):
            if other not in nodes and (kernel.sort(other), other.opcode) in like:
                nodes.add(other)
                work.append(other)
    return nodes


def find_activations(
    kernel: Kernel, taken: Collection[Node], extra: Sequence[Activation] = ()
) -> list[Idiom]:
    """Find the activations outside `taken`, by trying one element of each class."""
    search, found, covered = _Search(kernel, taken, extra), list[Idiom](), set(taken)
    seeds = [n for n in kernel.graph.live if _is_non_linear(n) and n not in kernel.folded]
    owners: dict[Node, list[Idiom]] = {}
    for members in grouped(seeds, kernel.sort):
        seed = next((node for node in members if node not in covered), None)
        if seed is None or (idiom := search.at(seed)) is None:
            continue
        idiom = replace(idiom, nodes=_on_all_elements(kernel, idiom, members))
        if covered.isdisjoint(idiom.nodes) or all(other.kind != idiom.kind for other in found):
            found.append(idiom)
            for node in idiom.nodes:
                owners.setdefault(node, []).append(idiom)
        covered |= idiom.nodes
    # A step early in an activation may have been taken for a simpler one.
    return [
        a
        for a in found
        if not any(a.nodes < b.nodes and a.kind != b.kind for b in owners[next(iter(a.nodes))])
    ]
