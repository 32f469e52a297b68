"""Names activations and functions of the math library, by trying their steps on sample values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...analyses.elements.numeric import decoded, encoded, evaluate_step
from ...analyses.idioms.functions import (
    RELU,
    Activation,
    Match,
    Samples,
    match_activation,
    number,
    tolerance_of,
)
from ...analyses.program.denotation import outside_operands
from ...dialects import tile
from ...dialects.ptx import is_float
from ...dialects.tile.formula import Constant, Input, Step, decode, operator
from .groups import IdiomPattern, does, escaping, in_order, is_named, step_of, wrap

_MOST_STEPS = 64
_FEWEST_LIBRARY_STEPS = 5
_LIBRARY: dict[str, Callable[[Samples], Samples]] = {
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log2": np.log2,
    "log1p": np.log1p, "erf": np.vectorize(math.erf), "tanh": np.tanh, "atan": np.arctan,
    "asin": np.arcsin, "acos": np.arccos, "sin": np.sin, "cos": np.cos,
}  # fmt: skip
_SIZES = np.concatenate([np.geomspace(1e-4, 80, 200), [0, 1e-20, 200, 1e4, 1e30, np.inf]])
_WIDE: Samples = np.concatenate([_SIZES, -_SIZES]).astype(np.float32).astype(np.float64)
"""Only the library's own code is right to a few bits at all of these."""
_FAR: Samples = np.array([-300.0, -20, 20, 300])


def _fixed_bits(value: SSAValue) -> Any:
    """Return the bits, in the example launch, of a value that only scalar arguments decide."""
    match op := value.owner:
        case tile.SplatOp():
            bits = op.value.data.bits
        case tile.MapOp() if math.prod(tile.block_tile_of(value).shape) == 1:
            return _apply(op, [_fixed_bits(x) for x in op.inputs])
        case _ if isinstance(value, BlockArgument) and isinstance(
            program := op.parent_op(), tile.ProgramOp
        ):
            examples = program.signature.data.examples
            if not examples:
                return None
            bits = examples[value.index][0]
        case _:
            return None
    return np.array([bits % (1 << 64)], np.uint64).view(np.int64)


def _apply(op: tile.MapOp, inputs: Sequence[Any]) -> Any:
    (step,) = op.formula.data.steps
    args = [
        inputs[arg.index]
        if isinstance(arg, Input)
        else np.array([arg.bits], np.uint64).view(np.int64)
        for arg in step.args
        if not isinstance(arg, int)
    ]
    known = all(arg is not None for arg in args)
    return evaluate_step(operator(step.mnemonic), step.width, args) if known else None


@dataclass
class Function:
    """Ops that compute `result` from the same element of `source`, and from scalars."""

    source: SSAValue
    result: SSAValue
    ops: set[Operation]

    @property
    def steps(self) -> list[Step]:
        inner = (x for op in self.ops for x in op.walk() if isinstance(x, tile.MapOp))
        return [op.formula.data.steps[0] for op in inner]

    def __call__(self, x: Samples) -> Samples:
        """Return NaN if some step cannot be evaluated."""
        source, result = tile.block_tile_of(self.source), tile.block_tile_of(self.result)
        with np.errstate(all="ignore"):
            bits: dict[SSAValue, Any] = {self.source: encoded(x, _read_as(source), source.bits)}
            for op in (inner for outer in in_order(self.ops) for inner in outer.walk()):
                if isinstance(op, tile.MapOp):
                    bits[op.result] = _apply(
                        op, [bits[v] if v in bits else _fixed_bits(v) for v in op.inputs]
                    )
                elif isinstance(op, tile.YieldOp) and (group := op.parent_op()):
                    bits[group.results[0]] = bits[op.operands[0]]
            if bits[self.result] is None:
                return np.full_like(x, np.nan)
            return decoded(bits[self.result], _read_as(result)).astype(np.float64)

    def constants(self, *opcodes: str) -> list[float]:
        found = [(operator(step.mnemonic), step.args) for step in self.steps]
        return [
            decode(arg.bits, kind.source)
            for kind, args in found
            for arg in args
            if isinstance(arg, Constant)
            and is_float(kind.source)
            and kind.opcode in (opcodes or [kind.opcode])
        ]


def _read_as(held: tile.BlockTile) -> str:
    return {"b16": "f16", "b32": "f32", "b64": "f64"}.get(held.element, held.element)


def functions_ending_in(result: SSAValue) -> Iterator[Function]:
    """Yield each way to see a value as a function of one other, the nearest first."""
    ops, frontier, op = set[Operation](), {result}, result.owner
    while isinstance(op, Operation) and len(ops) < _MOST_STEPS:
        if not frontier.isdisjoint(op.results):
            if not isinstance(op, tile.MapOp | tile.FunctionOp):
                return
            ops.add(op)
            frontier = frontier - {*op.results} | {
                x for x in outside_operands(op) if _fixed_bits(x) is None
            }
            if len(frontier) == 1:
                yield Function(next(iter(frontier)), result, set(ops))
            if not any(x.owner.parent is op.parent for x in frontier):
                return
        op = op.prev_op


class NameLibraryFunction(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.MapOp, rewriter: PatternRewriter) -> None:
        if is_named(op) or _read_as(tile.block_tile_of(op.result)) != "f32":
            return
        for function in functions_ending_in(op.result):
            closed = all(
                x is function.source or x.owner in function.ops
                for inner in function.ops
                for x in inner.operands
            )
            single = _read_as(tile.block_tile_of(function.source)) == "f32"
            if len(function.ops) < _FEWEST_LIBRARY_STEPS or not closed or not single:
                continue
            if (meaning := _library_function(function(_WIDE))) and escaping(function.ops) == [
                op.result
            ]:
                wrap(function.ops, tile.FunctionOp, meaning, rewriter)
                return


def _library_function(y: Samples) -> tile.Meaning | None:
    """Compilers fold a negation before `exp`, and a `1 +` after it, into its steps."""
    with np.errstate(all="ignore"):
        for kind, factor, shift in [
            *((k, 1, 0) for k in _LIBRARY),
            ("exp", -1, 0),
            ("exp", 1, 1),
            ("exp", -1, 1),
        ]:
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
        element = _read_as(tile.block_tile_of(result))
        if (does(op, "cvt", "widen") and not rectifies) or not (
            is_float(element) or element[0] == "s"
        ):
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
        return does(op, "max") and self.meaning[op.results[0]] in map(
            self.meaning.__getitem__, op.operands
        )

    def _only_adjusts(self, function: Function) -> bool:
        """Return whether the last step scales or shifts what is an activation already."""
        last = function.result.owner
        assert isinstance(last, Operation)
        inner = [x for x in last.operands if _fixed_bits(x) is None]
        if not does(last, "add", "sub", "mul", "fma") or len(inner) != 1 or len(function.ops) == 1:
            return False
        found = self._match(Function(function.source, inner[0], function.ops - {last}))
        return found is not None and _is_plain(found)

    def _match(self, function: Function) -> Match | None:
        kinds = [operator(step.mnemonic) for step in function.steps]
        linear = ("add", "sub", "neg", "cvt", "widen", "mov")
        if all(kind.opcode in linear and "relu" not in kind.modifiers for kind in kinds):
            return None
        types = {kind.result for kind in kinds} | {tile.block_tile_of(function.source).element}
        tolerance = tolerance_of(
            types | {"f16"} if any(kind.opcode == "tanh" for kind in kinds) else types
        )
        if not is_float(_read_as(tile.block_tile_of(function.source))):
            whole = np.arange(-300.0, 301)
            return Match(RELU) if np.array_equal(function(whole), RELU.function(whole)) else None
        found = match_activation(
            function, tolerance, self.extra, function.constants("min", "max"), function.constants()
        )
        if found is None:
            return None
        # A clamp to the range of a narrow type, for one, only shows far from zero.
        with np.errstate(all="ignore"):
            wanted = found.scale * found.activation.function(_FAR) + found.shift
        if (np.abs(function(_FAR) - wanted) > 0.02 * np.abs(found.scale * _FAR)).any():
            return None
        return replace(found, scale=1.0) if abs(found.scale - 1) < tolerance else found


def _is_plain(found: Match) -> bool:
    return (found.scale, found.shift) == (1, 0)


def _meaning(found: Match) -> tile.Meaning:
    numbers = {**found.parameters, "scale": found.scale, "shift": found.shift}
    usual = {("scale", 1), ("shift", 0), ("steepness", 1)}
    facts = tuple((name, number(x)) for name, x in numbers.items() if (name, x) not in usual)
    return tile.Meaning(found.kind, facts=facts, formula=found.activation.formula)
