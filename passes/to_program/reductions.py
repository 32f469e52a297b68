"""Builds reductions, and GEMMs from chains of `fma`."""

from collections.abc import Sequence

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array
from ...analyses.trace.numbering import mix_along
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Formula, Input, Step, operator
from ...dialects.tile.products import SCALAR_PRODUCTS
from .arrangement import varying_axes
from .builder import Builder, Request
from .products import as_matrices, gemm
from .trees import (
    Family,
    Order,
    Terms,
    Trees,
    expand,
    family_of,
    holds_everywhere,
    identify_extremes,
    natural_orders,
    order_of,
    seeds_of,
    terms_of,
)
from .values import Value, mapped, reshaped, retyped, splat

FREE = Order((), False, False)


def spread(request: Request, rows: Array) -> Array:
    """Return an array `[root, n]` in the request's shape, with one more axis."""
    found = np.full((*request.references.shape, rows.shape[1]), HOLE)
    found[request.known] = rows
    return found


def _scalar_product(
    builder: Builder, request: Request, family: Family, trees: Trees, terms: Terms
) -> Value | None:
    """Build a chain of `fma` whose factors are shared along rows and along columns."""
    name, element = builder.elements.kinds[int(family.fuses.argmax())][1], request.element
    is_chain = (~trees.fused).sum(axis=1).max() == 1 and not terms.others_fused.any()
    if len(terms.factors) < 2 or name not in SCALAR_PRODUCTS or not is_chain:
        return None
    a, b = (spread(request, x[:, ::-1]) for x in terms.factors)
    keys = [mix_along(builder.indices.of(x)) for x in (a, b)]
    if max(len(np.unique(x[request.known])) for x in keys) * 2 > request.known.sum():
        return None
    if request.known.ndim - 1 in varying_axes(keys[0], request.known):
        a, b, keys = b, a, keys[::-1]
    if made := as_matrices(builder, request, *keys):
        return made
    if terms.others.size:
        addend = builder.full(spread(request, terms.others)[..., 0], element, request.scope)
    else:  # Adding minus zero leaves a product as it is.
        addend = splat(1 << TYPE_BITS[element] - 1, element, request.shape)
    a, b = (
        np.take_along_axis(x, (x != HOLE).argmax(axis, keepdims=True), axis).squeeze(axis)
        for x, axis in ((a, -2), (b, -3))
    )
    return gemm(builder, request, name, [element] * 3, a, b, addend)


def term_tiles(builder: Builder, request: Request, rows: Array, element: str) -> Value:
    """Request `[root, n]` as a tile whose last axis is to be reduced."""
    references = spread(request, rows)
    references = references[..., 0, :] if request.shape[-1] == 1 else references
    return retyped(builder.full(references, element, request.scope), element)


def reduced(
    combiner: str, mnemonic: str, inputs: Sequence[Value], order: Order = FREE, seeds: int = 0
) -> Value:
    """Reduce the last axis."""
    element, shape = inputs[0].element, inputs[0].shape[:-1]
    swaps = int(order.swapped and len(inputs) - seeds > 1)
    fields = tile.Reduction(combiner, len(shape), order.stages, seeds, swaps)
    formula = Formula((Step(mnemonic, (Input(0), Input(1)), TYPE_BITS[element]),))
    return Value(element, (*shape, 1), tile.ReduceOp, inputs, (fields, formula))


def _reduce(
    builder: Builder,
    request: Request,
    family: Family,
    factors: Sequence[Array],
    order: Order = FREE,
    seeds: Sequence[Array] = (),
) -> Value:
    element = operator(family.mnemonic).result
    inputs = [term_tiles(builder, request, x, element) for x in (*factors, *seeds)]
    made = reduced(family.combiner, family.mnemonic, inputs, order, len(seeds))
    made.source = request.source
    builder.settle(request)
    return reshaped(made, request.shape)


def _is_reduction(builder: Builder, family: Family, root: Array, whole: bool) -> bool:
    """Return whether a tree is one, and not merely something added to one."""
    trees = expand(builder, family, root, whole)
    if not trees or not (terms := terms_of(builder, family, trees)):
        return False
    if (
        not whole
        and family.combiner == "add"
        and family.joins[builder.cones.labels(terms.others)].any()
    ):
        return False
    at_root = np.array([trees.parents[node] == 0 for node in trees.paths])
    return bool(terms.is_term[-1][at_root].all())


def _has_one_seed(builder: Builder, terms: Terms) -> bool:
    keys = builder.indices.of(terms.others)
    return bool((keys == keys[:, :1]).all())


def _in_order(
    builder: Builder, request: Request, family: Family, trees: Trees, terms: Terms
) -> Value | None:
    """Build a sum with its stages, if its terms can be lined up so that it has any."""
    roots = request.references[request.known]
    orders = natural_orders(builder, terms.factors, request.scope)
    for order in orders if _has_one_seed(builder, terms) else ():
        ranks = np.full(terms.is_term.shape[1], -1)
        ranks[terms.is_term[-1]] = np.argsort(order[-1])
        found = order_of(trees, ranks.tolist())
        if found and holds_everywhere(builder, family, roots, terms, order, found):
            factors = [np.take_along_axis(x, order, 1) for x in terms.factors]
            return _reduce(builder, request, family, factors, found, seeds_of(builder, terms))
    return None


def reduction(builder: Builder, request: Request) -> Value | None:
    family = family_of(builder, builder.cones.main_label(request.references))
    if family is None:
        return None
    roots = request.references[request.known]
    # One tree is quick to try, and most sums are no reduction.
    whole = next((x for x in (False, True) if _is_reduction(builder, family, roots[-1:], x)), None)
    if whole is None:
        return None
    if family.combiner != "add":
        identify_extremes(builder, family, roots, whole)
    trees = expand(builder, family, roots, whole)
    if not trees or not (terms := terms_of(builder, family, trees)):
        return None
    if made := _scalar_product(builder, request, family, trees, terms):
        return made
    rounds = family.combiner == "add" and is_float(request.element)
    if rounds and (made := _in_order(builder, request, family, trees, terms)):
        return made
    if (order := next(natural_orders(builder, terms.factors, request.scope), None)) is None:
        return None
    factors, others = [np.take_along_axis(x, order, 1) for x in terms.factors], terms.others
    one_seed = _has_one_seed(builder, terms)
    if family.combiner == "add":
        others = others[:, (others != ~0).any(axis=0)]
    else:
        factors, others = _without_repeats(builder, factors), others[:, :1] if one_seed else others
    if terms.others_fused.any() or 2 * others.shape[1] > factors[0].shape[1]:
        return None
    builder.exact &= not rounds
    made = _reduce(builder, request, family, factors)
    for column in others.T:
        references = spread(request, column[:, None])[..., 0]
        other = builder.request(references, made.element, request.scope)
        made = mapped(family.mnemonic, [other, made], made.element, request.shape)
    return made


def _without_repeats(builder: Builder, factors: list[Array]) -> list[Array]:
    """A maximum may meet a term twice."""
    keys = builder.indices.of(factors[0])
    fresh = np.insert(keys[:, 1:] != keys[:, :-1], 0, True, axis=1)
    return factors if np.ptp(fresh.sum(axis=1)) else [factors[0][fresh].reshape(len(keys), -1)]
