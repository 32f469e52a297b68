"""Finds the maps that compute a function of one value, and evaluates them on samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import tile
from ...dialects.ptx import is_float
from ...dialects.tile.formula import Constant, Input, Step, decode, operator
from ..elements.numeric import Samples, decoded, encoded, evaluate_step

_MOST_STEPS = 64
_MOST_SCALAR_STEPS = 6


def as_float(element: str) -> str:
    """Untyped selects and constants nearly always hold floats."""
    return {"b16": "f16", "b32": "f32", "b64": "f64"}.get(element, element)


def element_of(value: SSAValue) -> str:
    return as_float(tile.block_tile_of(value).element)


def outside_operands(op: Operation) -> list[SSAValue]:
    """Return the values from above that an op and its regions use."""
    if not op.regions:
        return list(dict.fromkeys(op.operands))
    used = (x for inner in op.walk() for x in inner.operands)
    return list(dict.fromkeys(x for x in used if not op.is_ancestor(x.owner)))


def _array(bits: int) -> Any:
    return np.array([bits % (1 << 64)], np.uint64).view(np.int64)


def _apply(op: tile.MapOp, inputs: Sequence[Any]) -> Any:
    """Return the bits of a map's result, or None if they or those of an input are unknown."""
    results: list[Any] = []
    for step in op.formula.data.steps:
        args = [
            _array(arg.bits)
            if isinstance(arg, Constant)
            else (inputs[arg.index] if isinstance(arg, Input) else results[arg])
            for arg in step.args
        ]
        known = all(arg is not None for arg in args)
        results.append(evaluate_step(operator(step.mnemonic), step.width, args) if known else None)
    return results[-1]


def _example_bits(value: SSAValue, depth: int = _MOST_SCALAR_STEPS) -> Any:
    """Return the bits, in the example launch, of a value that only scalar arguments decide."""
    op = value.owner
    if isinstance(op, tile.SplatOp):
        return _array(op.value.data.bits)
    if isinstance(op, tile.MapOp) and depth and math.prod(tile.block_tile_of(value).shape) == 1:
        with np.errstate(all="ignore"):
            return _apply(op, [_example_bits(x, depth - 1) for x in op.inputs])
    if isinstance(value, BlockArgument) and isinstance(program := op.parent_op(), tile.ProgramOp):
        examples = program.signature.data.examples
        return _array(examples[value.index][0]) if examples else None
    return None


def variables(op: Operation) -> list[SSAValue]:
    """Return what an op uses, less the constants and scalar arguments."""
    return [x for x in outside_operands(op) if _example_bits(x) is None]


@dataclass(frozen=True)
class Function:
    """Ops that compute their last result from the same element of `source`, and from scalars."""

    source: SSAValue
    ops: tuple[Operation, ...]

    @property
    def steps(self) -> list[Step]:
        maps = (x for op in self.ops for x in op.walk() if isinstance(x, tile.MapOp))
        return [step for op in maps for step in op.formula.data.steps]

    def __call__(self, x: Samples) -> Samples:
        """Return NaN if some step cannot be evaluated."""
        result, width = self.ops[-1].results[0], tile.block_tile_of(self.source).bits
        with np.errstate(all="ignore"):
            bits: dict[SSAValue, Any] = {self.source: encoded(x, element_of(self.source), width)}
            for op in (inner for outer in self.ops for inner in outer.walk()):
                if isinstance(op, tile.MapOp):
                    inputs = [bits[v] if v in bits else _example_bits(v) for v in op.inputs]
                    bits[op.result] = _apply(op, inputs)
                elif isinstance(op, tile.YieldOp) and (group := op.parent_op()):
                    bits[group.results[0]] = bits[op.operands[0]]
            if bits[result] is None:
                return np.full_like(x, np.nan)
            return decoded(bits[result], element_of(result)).astype(np.float64)

    def constants(self, *opcodes: str) -> list[float]:
        """Return the float constants of all steps, or of those with these opcodes."""
        steps = [(operator(step.mnemonic), step.args) for step in self.steps]
        return [
            decode(arg.bits, kind.source)
            for kind, args in steps
            if is_float(kind.source) and (not opcodes or kind.opcode in opcodes)
            for arg in args
            if isinstance(arg, Constant)
        ]


def functions_ending_in(result: SSAValue) -> Iterator[Function]:
    """Yield each way to see a value as a function of one other, the nearest first."""
    ops, frontier, op = list[Operation](), {result}, result.owner
    while isinstance(op, Operation) and len(ops) < _MOST_STEPS:
        if not frontier.isdisjoint(op.results):
            if not isinstance(op, tile.MapOp | tile.FunctionOp):
                return
            ops.insert(0, op)
            frontier = frontier.difference(op.results).union(variables(op))
            if len(frontier) == 1:
                yield Function(next(iter(frontier)), tuple(ops))
            if not any(x.owner.parent is op.parent for x in frontier):
                return
        op = op.prev_op
