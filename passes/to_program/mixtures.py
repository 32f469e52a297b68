"""Builds tiles whose elements are not all of one kind, or repeat one another."""

import math

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import TRUE, Array
from ...dialects.ptx import TYPE_BITS
from .arrangement import digits_of, first_seen, lines, picked, varying_axes
from .builder import Builder, Request
from .cones import INDEX
from .indices import Polys
from .polynomials import ONE, Poly
from .values import Value, indexed, joined, mapped, splat


def selected(condition: Value, a: Value, b: Value, request: Request) -> Value:
    bits = TYPE_BITS[request.element]
    if bits > 1:
        return mapped(f"selp.b{bits}", [a, b, condition], request.element, request.shape)
    otherwise = mapped("not.pred", [condition], "pred", request.shape)
    sides = [mapped("and.pred", x, "pred", request.shape) for x in ([a, condition], [b, otherwise])]
    return mapped("or.pred", sides, "pred", request.shape)


def by_class(builder: Builder, request: Request, classes: Array) -> Value:
    """Build each class of elements by itself, and put them together."""
    references, known, lead = request.references, request.known, len(request.scope)
    axes = varying_axes(classes, known)
    if axes and axes[0] < lead:
        builder.choices.peel_or_unroll(request.scope[max(n for n in axes if n < lead)].loop)
    if len(axes) == 1:
        (axis,), others = axes, tuple(n for n in range(known.ndim) if n != axes[0])
        line = np.where(known, classes, classes[known].min()).max(axis=others)
        groups = first_seen(line)[1]
        members = [np.flatnonzero(groups == n) for n in range(groups.max() + 1)]
        parts = [builder.part(request, references.take(some, axis)) for some in members]
        places = np.argsort(np.concatenate(members))
        return picked(joined(parts, axis - lead), axis - lead, places, builder.choices)
    chosen = classes == classes[known][0]
    flags = builder.generaliser(request.scope, request.shape).fit.flags(chosen, known)
    a, b = (builder.part(request, np.where(x, references, HOLE)) for x in (chosen, ~chosen))
    return selected(indexed(flags, "pred", request.shape), a, b, request)


def mixture(builder: Builder, request: Request) -> Value | None:
    references, known = request.references, request.known
    labels = builder.cones.labels(references)
    if (labels[known] == labels[known][0]).all():
        return None
    if request.scope:
        # On the constants that a loop starts with, a step leaves no node in its first iteration.
        loop, axis = request.scope[-1], len(request.scope) - 1
        first, second = references.take([0], axis), references.take([1], axis)
        unseen = builder.loops.shifted(second, loop, -1) == HOLE
        own = builder.loops.iteration_of(second, loop) == 1
        if (folded := (first < 0) & (first != HOLE) & unseen & own).any():
            name = builder.elements.kinds[builder.cones.main_label(second)][1]
            builder.starts_at_zero &= (
                name.startswith(("cvt", "mul")) and (first[folded] == ~0).all()
            )
            parts = (np.where(folded, HOLE, first), np.delete(references, 0, axis))
            return builder.part(request, np.concatenate(parts, axis))
    if builder.cones.loads[labels.max()] and is_padded(labels, references):
        return None
    return by_class(builder, request, labels)


def mask(builder: Builder, request: Request) -> Value | None:
    """Build a mask that the compiler has nested in some elements, or decided in some."""
    cones, indices, value, known = builder.cones, builder.indices, request.references, request.known
    kept, levels, fill = indices.polys(np.full_like(value, TRUE), "pred"), 0, None
    while True:
        inner, other, predicates = (cones.arg(value, n) for n in range(3))
        open_ = cones.selects[cones.labels(value)] & indices.is_index(predicates) & (other < 0)
        fill = int(other[open_][0]) if fill is None and open_.any() else fill
        if fill is None or not (open_ := open_ & (other == fill)).any():
            break
        own = indices.polys(np.where(open_, predicates, TRUE), "pred")
        kept = indices.combine("and.pred", Poly.__mul__, kept, own)
        value, levels = np.where(open_, inner, value), levels + 2 - open_[known].all()
    hidden = value == fill
    if fill is None or levels < 2 or np.ptp(cones.labels(value[known & ~hidden])):
        return None
    kept = Polys(kept.terms * ~hidden, kept.constants * ~hidden)
    conditions = builder.generaliser(request.scope, request.shape).conditions(kept, known)
    condition = indexed(math.prod(conditions, start=ONE), "pred", request.shape)
    builder.settle(request)
    shown = builder.part(request, np.where(hidden, HOLE, value))
    return selected(condition, shown, splat(~fill, request.element, ()), request)


def is_padded(labels: Array, references: Array) -> bool:
    """Return whether the elements are of one kind, apart from zeros."""
    return bool(((labels == labels.max()) | (references == HOLE) | (references == ~0)).all())


def repetition(builder: Builder, request: Request) -> Value | None:
    """Compute each of several equal slices once."""
    label = builder.cones.labels(request.references).max()
    if label == INDEX or builder.cones.loads[label]:
        return None
    for axis, size in enumerate(request.shape):
        first, which = first_seen(lines(request.tile_keys, axis))
        if 2 * len(first) <= size and digits_of(which):
            distinct = request.references.take(first, len(request.scope) + axis)
            return picked(builder.part(request, distinct), axis, which, builder.choices)
    return None
