"""Reductions as `linalg.reduce`. A formula gives the terms; its order is dropped."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import TypeAlias

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import SSAValue

from ...analyses.union_find import grouped
from ...dialects import tile
from ...dialects.layout import ROW
from ...dialects.tile.formula import Constant, Formula, Input, Term, decode, operator
from .elements import Elements
from .scalars import FLOAT_OPS, IGNORED, NotExportable, Scalars, scalar_type
from .tensors import Indices, Operand

Factors: TypeAlias = tuple[Input | Constant, ...]
Terms: TypeAlias = Counter[tuple[Factors, int]]
"""Products, each with the bits in which the number of the lane that holds it differs."""

_MOST_REPEATS = 64
_NEUTRAL = {"add": 0.0, "max": -math.inf, "min": math.inf}
_NUMERIC = {"add": sum, "max": max, "min": min}


def _terms(formula: Formula, combiner: str) -> Terms:
    found: list[Terms] = []

    def terms(term: Term) -> Terms:
        return found[term] if isinstance(term, int) else Counter([((term,), 0)])

    def product(args: Sequence[Term]) -> Terms:
        parts = [list(terms(arg).items()) for arg in args]
        if any(len(part) > 1 or part[0][0][1] or part[0][1] > 1 for part in parts):
            raise NotExportable("it multiplies a partial sum")
        return Counter([(tuple(factor for part in parts for factor in part[0][0][0]), 0)])

    for step in formula.steps:
        kind = operator(step.mnemonic)
        plain = set(kind.modifiers) <= {*IGNORED, "NaN"} and kind.result == formula.element
        if kind.opcode == "bfly" and isinstance(mask := step.args[1], Constant):
            moved = terms(step.args[0]).items()
            found.append(Counter({(term, lane ^ mask.bits): n for (term, lane), n in moved}))
        elif plain and kind.opcode == combiner:
            found.append(sum(map(terms, step.args), Counter[tuple[Factors, int]]()))
        elif plain and kind.opcode == "mul":
            found.append(product(step.args))
        elif plain and kind.opcode in ("fma", "mad") and combiner == "add":
            found.append(product(step.args[:2]) + terms(step.args[2]))
        else:
            raise NotExportable(f"'{step.mnemonic}' is no step of a reduction by {combiner}")
    if combiner != "add":
        return Counter(found[-1].keys())
    if max(found[-1].values()) > _MOST_REPEATS:
        raise NotExportable(f"it adds one term more than {_MOST_REPEATS} times")
    return found[-1]


def export_reduction(elements: Elements, op: tile.ReduceOp) -> None:
    code, formula, combiner = elements.code, op.formula.data, op.reduction.data.combiner
    kind = scalar_type(formula.element)
    if combiner not in _NEUTRAL or isinstance(kind, builtin.IntegerType):
        raise NotExportable(f"it is no sum, maximum or minimum of floats, but {combiner} of {kind}")
    wide = builtin.f32 if combiner == "add" and kind.bitwidth < 32 else kind
    operators = [operator(step.mnemonic) for step in formula.steps]
    treatments = {"NaN" in x.modifiers for x in operators if x.opcode == combiner}
    if len(treatments) > 1:
        raise NotExportable("only some of its steps propagate NaN")
    propagates = True in treatments
    # `maxnumf` and `minnumf` skip NaN, and give it only if there is nothing else.
    neutral = _NEUTRAL[combiner] if propagates or combiner == "add" else math.nan
    combine = FLOAT_OPS[f"{combiner}.NaN" if propagates else combiner]

    lines = op.lines()
    inputs = [elements.of(value) for value in op.inputs]
    if len({tuple(operand for operand, _ in line) for line in lines}) > 1:
        raise NotExportable("its rows take different numbers of elements")

    def constant(factors: Factors) -> float:
        return math.prod(
            decode(f.bits, formula.element) for f in factors if isinstance(f, Constant)
        )

    def variables(factors: Factors) -> list[Input]:
        return sorted((f for f in factors if isinstance(f, Input)), key=lambda f: f.index)

    def operands_of(factors: Factors) -> tuple[int, ...]:
        return tuple(lines[0][factor.index][0] for factor in variables(factors))

    def positions(factor: Input, lane: int) -> Indices:
        """Of this input, for each element of the result in each thread."""
        index = inputs[lines[0][factor.index][0]].frame.index
        numbers = [line[factor.index][1] for line in lines]
        return index[np.arange(len(index)) ^ lane][:, numbers]

    terms = list(_terms(formula, combiner).elements())
    varying = [term for term in terms if variables(term[0])]
    groups: dict[tuple[tuple[int, ...], float], list[Indices]] = {}
    for group in grouped(varying, lambda term: (operands_of(term[0]), constant(term[0]))):
        sample = group[0][0]
        wanted = [
            np.stack([positions(variables(factors)[n], lane) for factors, lane in group], axis=2)
            for n in range(len(variables(sample)))
        ]
        # Any order will do, and that of the first factor's tensor needs no rearranging.
        order = np.lexsort(wanted[::-1])
        key = operands_of(sample), constant(sample)
        groups[key] = [np.take_along_axis(places, order, axis=2) for places in wanted]

    frame = elements.frame(tile.layout_of(op.result), *chain(*groups.values()))
    numbers = [constant(factors) for factors, _ in terms if not variables(factors)]
    start = code.number(_NUMERIC[combiner](numbers) if numbers else neutral, wide)
    total = code.spread(Operand(start, ()), frame.shape)
    axis = 0 if op.reduction.data.axis == ROW else len(frame.shape)
    for (sources, scale), wanted in groups.items():
        wanted = [np.moveaxis(frame.taken_from(places), -1, axis) for places in wanted]
        factors: list[Operand] = []
        for source, places in zip(sources, wanted, strict=True):
            value, axes = elements.operand(inputs[source].source, places, kind)
            factors.append(Operand(code.converted(value, wide), axes))
        if scale != 1:
            factors.append(Operand(code.number(scale, wide), ()))
        if len(factors) > 1:
            values = code.elementwise(wanted[0].shape, factors, _multiplied)
        else:
            values = code.spread(factors[0], wanted[0].shape)
        total = code.reduced(values, total, axis, lambda body, x: body.add(combine(*x)))
    elements.define(op.result, code.converted(total, kind), frame)


def _multiplied(body: Scalars, factors: Sequence[SSAValue]) -> SSAValue:
    return reduce(lambda a, b: body.add(arith.MulfOp(a, b)), factors)
