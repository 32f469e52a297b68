"""Builds tiles of indices, arguments, and steps on each element."""

import math
from collections.abc import Sequence

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array, Kind
from ...dialects.ptx import TYPE_BITS, is_float
from .builder import Builder, Request
from .choices import refuse
from .cones import INDEX, step_types
from .polynomials import ONE
from .reads import read
from .values import Value, constant_bits, indexed, mapped, splat


def index_tile(builder: Builder, request: Request) -> Value | None:
    if builder.cones.labels(request.references).max() != INDEX:
        return None
    element, general = request.element, builder.generaliser(request.scope, request.shape)
    if element == "pred":
        mask = builder.indices.polys(request.references, element)
        formula = math.prod(general.conditions(mask, request.known), start=ONE)
    else:
        element = f"s{TYPE_BITS[element]}"
        formula = general.formula(builder.indices.polys(request.references, element), request.known)
    return indexed(formula, element, request.shape)


def under(builder: Builder, references: Array, predicates: Array) -> Array:
    """Simplify elements that only matter where the predicates hold."""
    cones, keys = builder.cones, builder.indices.of(predicates)
    while True:
        same = cones.selects[cones.labels(references)]
        same &= builder.indices.of(cones.arg(references, 2)) == keys
        if not same.any():
            return references
        references = np.where(same, cones.arg(references, 0), references)


def _filled_read(builder: Builder, request: Request, args: list[Array]) -> Value | None:
    """Build a select between a load, where its own mask holds, and one constant."""
    (loaded, other, predicates), known, indices = args, request.known, builder.indices
    labels, fill = builder.cones.labels(loaded)[known], int(other[known][0])
    if not builder.cones.loads[labels[0]] or (labels != labels[0]).any():
        return None
    masks = builder.elements.arg(loaded, 1)
    if (
        fill >= 0
        or (other[known] != fill).any()
        or (indices.of(masks) != indices.of(predicates)).any()
    ):
        return None
    inner = Request(loaded, request.keys, request.element, request.scope, request.source)
    return read(builder, inner, ~fill)


def _bit_field(suffix: str, operands: Sequence[Value], request: Request) -> Value:
    """Spell out a `bits` step whose shift or mask differs between elements."""
    value, shift, mask = operands
    back = mapped("neg.s32", [shift], "s32", shift.shape)
    for opcode, amount in (("shl", shift), ("shr", back)):
        amount = mapped("max.s32", [amount, splat(0, "s32", ())], "s32", shift.shape)
        value = mapped(opcode + suffix, [value, amount], request.element, request.shape)
    return mapped(f"and{suffix}", [value, mask], request.element, request.shape)


def _sum_of_products(
    builder: Builder, request: Request, name: str, args: list[Array]
) -> Value | None:
    """Build `a * b + c * d` in one way, though the compiler has fused now one, now the other."""
    cones, known = builder.cones, request.known
    inner = name.replace("fma", "mul")
    label = cones.main_label(args[2])
    if builder.elements.kinds[label][1] != inner or (cones.labels(args[2])[known] != label).any():
        return None
    fused, rounded = args[:2], cones.arguments(args[2], label)
    ours, theirs = (sum(cones.signature(x, 1) for x in pair) for pair in (fused, rounded))
    turned = np.asarray(ours != np.asarray(ours)[known][0]) & known
    if not turned.any() or np.ptp(np.where(turned, theirs, ours)[known]):
        return None
    a, b, c, d = (
        builder.request(x, request.element, request.scope)
        for pair, other in ((fused, rounded), (rounded, fused))
        for x in cones.aligned(*(np.where(turned, y, x) for x, y in zip(pair, other, strict=True)))
    )
    builder.exact = False
    product = mapped(inner, [c, d], request.element, request.shape)
    return mapped(name, [a, b, product], request.element, request.shape)


def step(builder: Builder, request: Request) -> Value:
    label = builder.cones.main_label(request.references)
    kind, name = builder.elements.kinds[label]
    if kind is Kind.INPUT:
        element = builder.setting.scalars[name].element
        assert is_float(element)
        return Value(element, (), name=name)
    if kind is not Kind.STEP:
        cause = f"an output depends on {name} that nothing has written"
        op = request.source or builder.elements.trace.stores[0].op
        refuse(op, cause if kind is Kind.UNWRITTEN else name)
    args = builder.cones.arguments(np.where(request.known, request.references, HOLE), label)
    builder.settle(request)
    if name.startswith("selp"):
        args[0] = under(builder, args[0], args[2])
        if made := _filled_read(builder, request, args):
            return made
    if name.startswith("fma") and (made := _sum_of_products(builder, request, name, args)):
        return made
    types = step_types(name, len(args))
    operands = [builder.request(x, t, request.scope) for x, t in zip(args, types, strict=True)]
    if name.startswith("bits") and None in map(constant_bits, operands[1:]):
        return _bit_field(name.removeprefix("bits"), operands, request)
    return mapped(name, operands, request.element, request.shape)
