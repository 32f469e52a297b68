"""Matrix products and reductions in Triton, in the order of the original's sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ...dialects import tile
from ...dialects.fragments import FP8, multiply_of
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Input, Step, encode, operator
from ...dialects.tile.shapes import shape_of
from ..program.code import Code, binary, call, tuple_of
from ..program.steps import Unprintable
from .elements import cast, constant, dtype, reinterpreted, strong
from .helpers import sum_with
from .shapes import Shape, filled, joined, padded, permuted, reshaped, shaped, viewed
from .steps import write_step

_EXACT_BYTE_PRODUCTS = 256
"""So many products of two bytes add up in an f32 without rounding."""


def _factor(code: Code, value_shape: Shape, axis: int, batch: Shape, element: str) -> Code:
    """Give an operand zeros past the end of k, as deep as Triton needs, and one batch axis."""
    code = reinterpreted(code, element if TYPE_BITS[element] >= 8 else "s8")
    zero = constant(0, code.element)
    code = shaped(filled(code, value_shape, [axis], zero), (*batch, *value_shape[-2:]))
    while code.shape[axis] < (32 if TYPE_BITS[element] <= 8 else 16):
        code = joined(code, shaped(zero, code.shape), axis)
    return _batched(code)


def _batched(code: Code) -> Code:
    count = math.prod(code.shape[:-2])
    return viewed(code, (*[count] * (count > 1), *code.shape[-2:]))


def write_product(op: tile.GemmOp, a: Code, b: Code, c: Code, exact: bool) -> Code:
    instruction, shape = op.product.data.instruction, shape_of(op.result)
    result, options = tile.block_tile_of(op.result).element, list[str]()
    if multiply := multiply_of(instruction):
        if multiply.sparse or multiply.a_type == "b1":
            raise Unprintable(f"'{instruction}' is not a plain product")
        types, result = (multiply.a_type, multiply.b_type, multiply.c_type), multiply.d_type
    else:
        types = (result := operator(instruction).source,) * 3
        options += ['input_precision="ieee"'] * (result == "f32")
    a = _factor(a, shape_of(op.a), len(shape) - 1, shape[:-2], types[0])
    b = _factor(b, shape_of(op.b), len(shape) - 2, shape[:-2], types[1])
    from_zero, c = c.bits == 0, reinterpreted(c, types[2])
    c = _batched(shaped(constant(0, result) if from_zero else cast(c, result), shape))
    if result != "f32":
        options.append(f"out_dtype={dtype(result)}")
    if "u8" in types[:2]:
        if a.shape[-1] > _EXACT_BYTE_PRODUCTS:
            raise Unprintable(
                f"Triton multiplies unsigned bytes {_EXACT_BYTE_PRODUCTS} deep at most"
            )
        product = call("tl.dot", cast(a, "f16"), cast(b, "f16"), element="f32")
        code = binary(c, "+", cast(product, result), result)
    elif types[0] in FP8 and exact and len(c.shape) == 2:
        turned = Code(b.text.removesuffix(".T")) if b.text.endswith(".T") else permuted(b, (1, 0))
        code = call("dot_fp8", a, turned.text, c.text, element=result)
    else:
        if types[0] in FP8 and (exact or result != "f32"):
            a, b = cast(a, "f16"), cast(b, "f16")
        texts = [x.text for x in (a, b, c)[: 3 - from_zero]]
        code = call("tl.dot", *texts, *options, element=result)
    return viewed(replace(code, shape=c.shape), padded(shape))


class Context(Protocol):
    exact: bool
    ordered: bool
    instructions: dict[str, str]


def _function(mnemonic: str, element: str, count: int, context: Context) -> str:
    """Return the name of a function that does one step."""
    step = Step(mnemonic, tuple(map(Input, range(count))), TYPE_BITS[element])
    code = write_step(step, [Code("x", element=element)] * count, context.instructions)
    return "add" if code.operator == "+" else code.operator


def _identity(combiner: str, element: str) -> Code:
    if is_float(element):
        bits = encode({"add": -0.0, "max": -math.inf, "min": math.inf}[combiner], element)
        return constant(bits or 0, element)
    least = (element[0] == "s") << TYPE_BITS[element] - 1
    most = (least - 1) % (1 << TYPE_BITS[element])
    return constant({"add": 0, "max": least, "min": most}[combiner], element)


def _in_stages(code: Code, shape: Shape, reduction: tile.Reduction, fill: Code) -> Code:
    """Move the axis to the end, and order its elements so that each stage takes adjacent ones."""
    digits = [
        (n, stage[place + 1]) for stage in reduction.order for place, n in [*enumerate(stage)][::2]
    ]
    digits = [digit for digit in digits if digit[0] > 1]
    major = sorted(digits, key=lambda digit: -digit[1])
    axis, sizes = reduction.axis, tuple(size for size, _ in major)
    split = (*shape[:axis], *sizes, *shape[axis + 1 :])
    own = range(axis, axis + len(sizes))
    code = filled(shaped(reshaped(code, shape, split), split), split, own, fill)
    kept = [n for n in range(len(split)) if n not in own]
    return permuted(code, [*kept, *(axis + major.index(digit) for digit in digits[::-1])])


def _ordered_sum(
    op: tile.ReduceOp, factors: Sequence[Code], seeds: Sequence[Code], context: Context
) -> Code:
    reduction, mnemonic = op.reduction.data, op.formula.data.steps[-1].mnemonic
    shape, element = shape_of(op.inputs[0]), factors[0].element
    nothing, add = _identity("add", element), _function(mnemonic, element, 2, context)

    def helper(name: str) -> str:
        if add == "add":
            return name
        fma = _function(f"fma.rn.{'ftz.' * ('ftz' in mnemonic)}{element}", element, 3, context)
        context.instructions |= sum_with(name, add, fma)
        return f"{name}_{add}"

    fills = nothing, constant(0, element)
    terms = [_in_stages(x, shape, reduction, fill) for x, fill in zip(factors, fills, strict=False)]
    runs = [math.prod(padded(stage[::2])) for stage in reduction.order]
    code = terms[0]
    if seeds or terms[1:]:
        run, result = runs.pop(0), padded(shape_of(op.result))
        chains, rows = math.prod(code.shape) // run, math.prod(result)

        def for_each_chain(seed: Code) -> Code:
            column = viewed(shaped(seed, result), (rows, 1))
            return viewed(shaped(column, (rows, chains // rows)), (chains, 1))

        starts = [strong(for_each_chain(x) if x.shape else x) for x in seeds or [nothing]]
        if terms[1:] and starts[1:]:
            starts = [binary(starts[0], "*", starts[1], element)]
        if terms[1:]:
            name = "swapped_chain" if reduction.swaps and run > 1 else "product_chain"
        else:
            name = "fused_chain" if starts[1:] else "chain"
        code = call(helper(name), *starts, *(viewed(x, (chains, run)) for x in terms))
        code = Code(code.text, element=element, shape=(chains, 1))
    if runs := [run for run in runs if run > 1]:
        left = math.prod(code.shape) // math.prod(runs)
        text = f"{helper('ordered_sum')}({code}, {tuple_of(runs)})"
        code = Code(text, element=element, shape=(left, 1))
    return viewed(code, padded(shape_of(op.result)))


def write_reduction(op: tile.ReduceOp, codes: Sequence[Code], context: Context) -> Code:
    reduction, step = op.reduction.data, op.formula.data.steps[-1]
    kind, shape, combiner = operator(step.mnemonic), shape_of(op.inputs[0]), reduction.combiner
    element = kind.result
    factors = [reinterpreted(code, element) for code in codes]
    seeds = [factors.pop() for _ in range(reduction.seeds)]
    if combiner == "add" and is_float(element) and reduction.order and context.ordered:
        return _ordered_sum(op, factors, seeds, context)
    seed = binary(strong(seeds[0]), "*", seeds[1], element) if seeds[1:] else (*seeds, None)[0]
    terms = binary(factors[0], "*", factors[1], element) if factors[1:] else factors[0]
    terms = filled(shaped(terms, shape), shape, [reduction.axis], _identity(combiner, element))
    if {"NaN", "ftz"}.isdisjoint(kind.modifiers) or not context.exact:
        # Triton widens narrow integers, and narrow floats for a maximum.
        wider = "f32" if is_float(element) and combiner != "add" else f"{element[0]}32"
        stays = TYPE_BITS[element] >= 32 or (is_float(element) and combiner == "add")
        text = f"tl.{combiner.replace('add', 'sum')}({terms}, {reduction.axis}, keep_dims=True)"
        code = Code(text, element=element if stays else wider)
    else:
        function = _function(step.mnemonic, element, 2, context)
        if "NaN" in kind.modifiers and "ftz" not in kind.modifiers:
            function = f"{combiner}_nan"
        code = Code(f"tl.reduce({terms}, {reduction.axis}, {function}, True)", element=element)
    code = cast(replace(code, shape=padded(shape_of(op.result))), element)
    if seed is None or seed.bits == _identity(combiner, element).bits is not None:
        return code
    if combiner == "add" and reduction.order:
        chains = shape[reduction.axis] // math.prod(reduction.order[0][::2])
        seed = (
            seed if chains == 1 or seed.bits == 0 else binary(Code(str(chains)), "*", seed, element)
        )
    return write_step(step, [seed, code], context.instructions)
