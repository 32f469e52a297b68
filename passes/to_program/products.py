"""Builds GEMMs from chains of MMAs."""

from collections.abc import Sequence

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array
from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.ptx import TYPE_BITS, is_float
from .arrangement import (
    digits_of,
    first_seen,
    lines,
    picked,
    rearranged,
    repeats,
    split_at,
    varying_axes,
)
from .builder import Builder, Request, over_iterations
from .closed_forms import collapsed
from .loops import Scope
from .mixtures import by_class
from .values import Value, broadcast, permuted, reshaped, resized, retyped
from .windows import inverse


def _constant_axes(keys: Array, known: Array) -> list[int]:
    return [n for n in range(keys.ndim) if n not in varying_axes(keys, known)]


def _operand(builder: Builder, request: Request, references: Array, element: str) -> Value:
    """Request a matrix; only its leading axes may be left to broadcast."""
    element = element if TYPE_BITS[element] >= 8 else f"{element[0]}8"
    value = builder.request(references, element, request.scope)
    value = retyped(value, element) if is_float(element) and element != "tf32" else value
    return broadcast(value, (*value.shape[:-2], *references.shape[-2:]))


def _natural_order(builder: Builder, row: Array, scope: Scope) -> Array:
    """Return the order of k in another tile or in memory, if it only permutes k's digits."""
    for places in builder.placements(row, scope):
        if len(np.unique(places)) == row.size and digits_of(order := np.argsort(places[0])):
            return order
    return np.arange(row.size)


def gemm(
    builder: Builder,
    request: Request,
    instruction: str,
    types: Sequence[str],
    a: Array,
    b: Array,
    c: Value,
) -> Value:
    """Build `a @ b + c`, given `a` as `[…, m, k]` and `b` as `[…, n, k]`."""
    # An order of k that only serves the fragments is stated apart from the matrices.
    order = _natural_order(builder, a.reshape(-1, a.shape[-1])[-1:], request.scope)
    left = _operand(builder, request, a[..., order], types[0])
    right = _operand(builder, request, b[..., order].swapaxes(-1, -2), types[1])
    left, right = (
        picked(x, len(x.shape) - n, np.argsort(order), builder.choices)
        for n, x in enumerate((left, right), 1)
    )
    addend = retyped(c, types[2])
    builder.settle(request)
    product = (tile.Product(instruction),)
    return Value(request.element, request.shape, tile.GemmOp, (left, right, addend), product)


def as_matrices(builder: Builder, request: Request, rows: Array, columns: Array) -> Value | None:
    """
    Given the keys of each element's row of A and column of B, request the elements again as
    matrices in the last two axes, unless they are so already.
    """
    references, shape, lead = request.references, request.shape, len(request.scope)
    present, rank = request.present, len(request.shape)
    rows, columns = (over_iterations(keys, request.scope) for keys in (rows, columns))
    down, across = _constant_axes(columns, present), _constant_axes(rows, present)
    pairs = [(m, n) for m in down for n in across if m != n]
    m, n = max(pairs, key=lambda p: (shape[p[0]] * shape[p[1]], p[::-1]), default=(-1, -1))
    size = shape[m] * shape[n] if pairs else 0
    distinct = [len(np.unique(keys[present])) for keys in (rows, columns)]
    if not pairs or (min(shape[m], shape[n]) == 1 < min(distinct) and size < present.size):
        for axis in range(rank):
            cuts = {c for keys in (rows, columns) for c in repeats(lines(keys, axis))}
            if len(parts := split_at(shape[axis], cuts)) > 1:
                split = references.reshape(resized(references.shape, lead + axis, *parts))
                return reshaped(builder.part(request, split), shape)
        if np.prod(distinct) <= 2 * present.size:
            i, j = (first_seen(keys[present])[1] for keys in (rows, columns))
            grid = np.full((*references.shape[:lead], *distinct), HOLE)
            grid[..., i, j] = references[..., present]
            places = np.full(shape, -1)
            places[present] = i * distinct[1] + j
            return rearranged(builder.part(request, grid), places, builder.choices)
    if not pairs:
        return reshaped(builder.part(request, references[..., None, None]), shape)
    for alike, own in ((down, m), (across, n)):
        for axis in (x for x in (own - 1, own) if {x, x + 1} <= {*alike}):
            if min(shape[axis : axis + 2]) > 1 and not {m, n} <= {axis, axis + 1}:
                merged = references.reshape(
                    *references.shape[: lead + axis], -1, *shape[axis + 2 :]
                )
                return reshaped(builder.part(request, merged), shape)
    if (m, n) == (rank - 2, rank - 1):
        return None
    order = [*(axis for axis in range(rank) if axis not in (m, n)), m, n]
    turned = references.transpose(*range(lead), *(lead + axis for axis in order))
    return permuted(builder.part(request, turned), inverse(order))


def _vectors(builder: Builder, references: Array, position: int) -> Array | None:
    """Return the vector of A for each row, or that of B for each column, if one serves it all."""
    vectors, axis = builder.elements.vectors(references, position), -1 - position
    known = references != HOLE
    if not collapsed(builder.indices.of_vectors(vectors), known, axis):
        return None
    return np.take_along_axis(vectors, known.argmax(axis, keepdims=True), axis).squeeze(axis)


def _by_band(builder: Builder, request: Request, label: int) -> Value | None:
    """Split a sparse product into runs of rows or columns that take equally many MMAs."""
    rest, lengths = request.references, np.zeros(request.known.shape, np.int64)
    while not request.scope and (inside := builder.cones.labels(rest) == label).any():
        rest, lengths = np.where(inside, builder.elements.arg(rest, 2), HOLE), lengths + inside
    if len(axes := varying_axes(lengths, request.known)) != 1:
        return None
    line = lengths.max(axis=tuple(n for n in range(lengths.ndim) if n != axes[0]), keepdims=True)
    runs = np.cumsum(np.diff(line, axis=axes[0], prepend=0) != 0, axis=axes[0])
    return by_class(builder, request, np.broadcast_to(runs, lengths.shape))


def product(builder: Builder, request: Request) -> Value | None:
    cones, elements, known = builder.cones, builder.elements, request.known
    label = cones.main_label(request.references)
    if not cones.products[label]:
        return None
    if made := _by_band(builder, request, label):
        return made
    if made := as_matrices(builder, request, *cones.factor_keys(request.references)):
        return made
    multiply = multiply_of(instruction := elements.kinds[label][1])
    assert multiply is not None
    factors: list[list[Array]] = []
    rest, places, kinds = request.references, builder.loops.places_of(request.references), None
    while (cones.labels(rest)[known] == label).all():
        vectors = [_vectors(builder, rest, n) for n in (0, 1)]
        members = [elements.members(x, multiply.k) for x in vectors if x is not None]
        if len(members) < 2 or (builder.loops.places_of(rest) != places).any():
            break
        # Products of different matrices that share an accumulator stay different GEMMs.
        members = [builder.resolved(x, request.scope) for x in members]
        own = [int(cones.labels(x).max()) for x in members]
        if kinds and any(y and x != y and cones.loads[x] for x, y in zip(own, kinds, strict=True)):
            break
        kinds = own
        factors.insert(0, members)
        rest = builder.resolved(elements.arg(rest, 2), request.scope)
    a, b = (np.concatenate(parts, axis=-1) for parts in zip(*factors, strict=True))
    types = (multiply.a_type, multiply.b_type, multiply.c_type)
    return gemm(
        builder, request, instruction, types, a, b, builder.full(rest, types[2], request.scope)
    )
