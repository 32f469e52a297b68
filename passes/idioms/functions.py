"""Names activations and functions of the math library, by trying their steps on sample values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...analyses.idioms.functions import (
    COMPARISONS,
    RELU,
    Activation,
    Match,
    Samples,
    match_activation,
    number,
    tolerance_of,
)  # fmt: skip
from ...analyses.program.functions import Function, element_of, functions_ending_in, variables
from ...dialects import tile
from ...dialects.ptx import is_float
from ...dialects.tile.formula import operator
from .groups import IdiomPattern, does, escaping, is_named, step_of, wrap

_FEWEST_LIBRARY_STEPS = 5
_LIBRARY: dict[str, Callable[[Samples], Samples]] = {
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log2": np.log2,
    "log1p": np.log1p, "erf": np.vectorize(math.erf), "tanh": np.tanh, "atan": np.arctan,
    "asin": np.arcsin, "acos": np.arccos,
}  # fmt: skip
_FOLDED = [("exp", -1, 0), ("exp", 1, 1), ("exp", -1, 1)]
"""Compilers fold a negation before `exp`, and a `1 +` after it, into its steps."""
_SIZES = np.concatenate([np.geomspace(1e-4, 80, 200), [0, 1e-20, 200, 1e4, 1e30, np.inf]])
_WIDE: Samples = np.concatenate([_SIZES, -_SIZES]).astype(np.float32).astype(np.float64)
"""Only the library's own code is right to a few bits at all of these."""
_FAR: Samples = np.array([-300.0, -20, 20, 300])
"""A clamp to the range of a narrow type, for one, shows only far from zero."""
_LINEAR = ("add", "sub", "neg", "cvt", "widen", "mov")


class NameLibraryFunction(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        if is_named(op) or element_of(op.result) != "f32":
            return
        for function in functions_ending_in(op.result):
            inputs = {
                x for inner in function.ops for x in inner.operands if x.owner not in function.ops
            }
            if len(function.ops) < _FEWEST_LIBRARY_STEPS or [*map(element_of, inputs)] != ["f32"]:
                continue
            meaning = _library_function(function(_WIDE))
            if meaning and escaping(function.ops) == [op.result]:
                wrap(function.ops, tile.FunctionOp, meaning, rewriter)
                return


def _library_function(y: Samples) -> tile.Meaning | None:
    for kind, factor, shift in [*((kind, 1, 0) for kind in _LIBRARY), *_FOLDED]:
        with np.errstate(all="ignore"):
            wanted = (_LIBRARY[kind](factor * _WIDE) + shift).astype(np.float32)
        if np.allclose(y, wanted, rtol=1e-6, atol=1e-37, equal_nan=True):
            facts = [("factor", "-1")] * (factor < 0) + [("shift", "1")] * shift
            return tile.Meaning(kind, facts=tuple(facts))
    return None


@dataclass
class NameActivation(IdiomPattern):
    extra: Sequence[Activation] = ()
    may_scale: bool = False
    """Whether to accept a multiple of an activation, as a kernel with a folded factor has."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, tile.MapOp | tile.FunctionOp) or is_named(op):
            return
        result, step = op.results[0], step_of(op)
        rectifies = step is not None and "relu" in step.modifiers
        if element_of(result) == "pred" or (does(op, "cvt", "widen") and not rectifies):
            return
        for function in functions_ending_in(result):
            if any(map(self._clamps_variance, function.ops)):
                return
            found = self._match(function)
            if found and (self.may_scale or _is_plain(found)) and not self._only_adjusts(function):
                if escaping(function.ops) == [result]:
                    self.wrap(function.ops, tile.ActivationOp, _meaning(found), rewriter)
                return
        if rectifies:
            self.wrap([op], tile.ActivationOp, _meaning(Match(RELU)), rewriter)

    def _clamps_variance(self, op: Operation) -> bool:
        operands = [self.meaning[x] for x in op.operands]
        return does(op, "max") and self.meaning[op.results[0]] in operands

    def _only_adjusts(self, function: Function) -> bool:
        """Return whether the last step scales or shifts what is an activation already."""
        *rest, last = function.ops
        if not rest or not does(last, "add", "sub", "mul", "fma") or len(variables(last)) != 1:
            return False
        found = self._match(Function(function.source, tuple(rest)))
        return found is not None and _is_plain(found)

    def _match(self, function: Function) -> Match | None:
        kinds = [operator(step.mnemonic) for step in function.steps]
        if all(kind.opcode in _LINEAR and "relu" not in kind.modifiers for kind in kinds):
            return None
        if not is_float(element_of(function.source)):
            whole = np.arange(-300.0, 301)
            return Match(RELU) if np.array_equal(function(whole), RELU.function(whole)) else None
        # tanh.approx is about as precise as f16.
        types = {"f16" if kind.opcode == "tanh" else kind.result for kind in kinds}
        tolerance = tolerance_of({*types, element_of(function.source)})
        bounds, constants = function.constants(*COMPARISONS), function.constants()
        if (found := match_activation(function, tolerance, self.extra, bounds, constants)) is None:
            return None
        with np.errstate(all="ignore"):
            wanted = found.scale * found.activation.function(_FAR) + found.shift
        sizes = 1 if found.kind == "sigmoid" else _FAR
        if (np.abs(function(_FAR) - wanted) > 0.02 * np.abs(found.scale * sizes)).any():
            return None
        return replace(found, scale=1.0) if abs(found.scale - 1) < tolerance else found


def _is_plain(found: Match) -> bool:
    return (found.scale, found.shift) == (1, 0)


def _meaning(found: Match) -> tile.Meaning:
    numbers = {**found.parameters, "scale": found.scale, "shift": found.shift}
    usual = {("scale", 1), ("shift", 0), ("steepness", 1)}
    facts = tuple((name, number(x)) for name, x in numbers.items() if (name, x) not in usual)
    return tile.Meaning(found.kind, facts=facts, formula=found.activation.formula)
