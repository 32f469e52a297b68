"""Builds reductions from trees of sums, maxima or minima, and GEMMs from chains of `fma`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array, Kind
from ...analyses.trace.numbering import mix, step_number
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Formula, Input, Step, operator
from ...dialects.tile.products import SCALAR_PRODUCTS
from ...dialects.tile.shapes import digit_offsets, order_fault
from .arrangement import digits_of, varying_axes
from .builder import Builder, Request
from .products import as_matrices, gemm
from .values import Value, broadcast, mapped, reshaped, retyped

_FEWEST_TERMS = 4
_MOST_TERMS = 1 << 25
_FUSED = {"fma": "add", "mad": "add"}


class _Family(NamedTuple):
    """The steps that make up one kind of reduction."""

    combiner: str
    mnemonic: str
    joins: Array
    """For each label, whether it combines two terms."""
    fuses: Array
    """For each label, whether it adds a product to a term."""
    multiplies: Array


def _family(builder: Builder, label: int) -> _Family | None:
    kind, name = builder.elements.kinds[label]
    if kind is not Kind.STEP:
        return None
    step = operator(name)
    combiner = _FUSED.get(step.opcode, step.opcode)
    if combiner not in ("add", "max", "min") or not {"rn", "ftz", "NaN", "lo"} >= {*step.modifiers}:
        return None
    words = [word for word in step.modifiers if word != "lo"]

    def labels(*opcodes: str) -> Array:
        names = [
            ".".join(
                [
                    x,
                    *["lo"] * (x in ("mad", "mul") and not is_float(step.source)),
                    *words,
                    step.source,
                ]
            )
            for x in opcodes
        ]
        return builder.elements.label_set(lambda k, name: k is Kind.STEP and name in names)

    adds = combiner == "add"
    fuses, multiplies = labels(*_FUSED if adds else ()), labels(*["mul"] * adds)
    joins = labels(combiner) & (builder.cones.arities == 2)
    return _Family(combiner, ".".join([combiner, *words, step.source]), joins, fuses, multiplies)


@dataclass
class _Trees:
    """The leaves of a tree for each root, as `[root, leaf]`, and the shape of the last tree."""

    leaves: Array
    fused: Array
    """Whether the leaf is the product in an `fma`, which its reference names."""
    paths: list[int]
    """The node of each leaf of the last tree."""
    parents: list[int]
    """The parent of each node of the last tree."""


def _expand(builder: Builder, family: _Family, roots: Array, whole: bool) -> _Trees | None:
    """Unless `whole`, a sum of two unlike things, such as `x + residual`, is one term."""
    cones, elements, places = builder.cones, builder.elements, builder.loops.places_of(roots)
    owners, frontier, last = np.arange(len(roots)), roots, len(roots) - 1
    nodes, parents = np.zeros(len(roots), np.int64), [-1]
    found: list[tuple[Array, Array, Array, Array]] = []
    count = 0

    def is_inner(references: Array, owners: Array) -> Array:
        labels = cones.labels(references)
        same = builder.loops.places_of(references) == places[owners]
        return (family.joins[labels] | family.fuses[labels]) & same

    def children(nodes: Array, owners: Array) -> Array:
        own, made = owners == last, np.zeros(len(nodes), np.int64)
        made[own] = len(parents) + np.arange(own.sum())
        parents.extend(nodes[own].tolist())
        return made

    while len(frontier):
        if (count := count + len(frontier)) > _MOST_TERMS:
            return None
        inner, fuses = is_inner(frontier, owners), family.fuses[cones.labels(frontier)]
        a, b = elements.arg(frontier, 0), elements.arg(frontier, 1)
        if not whole:
            lone = (
                inner
                & ~fuses
                & (np.minimum(a, b) >= 0)
                & ~is_inner(a, owners)
                & ~is_inner(b, owners)
            )
            inner[lone] = cones.signature(a[lone], 2) == cones.signature(b[lone], 2)
        fuses, joins = fuses & inner, inner & ~fuses
        products = children(nodes[fuses], owners[fuses])
        found.append((owners[~inner], frontier[~inner], fuses[~inner], nodes[~inner]))
        found.append((owners[fuses], frontier[fuses], fuses[fuses], products))
        frontier = np.concatenate((a[joins], b[joins], elements.arg(frontier[fuses], 2)))
        owners, nodes = (np.concatenate((x[joins], x[joins], x[fuses])) for x in (owners, nodes))
        nodes = children(nodes, owners)
    owners, leaves, fused, nodes = map(np.concatenate, zip(*found, strict=True))
    if len(set(np.bincount(owners).tolist())) > 1:
        return None
    order = np.argsort(owners, kind="stable").reshape(len(roots), -1)
    return _Trees(leaves[order], fused[order], nodes[order[-1]].tolist(), parents)


class _Terms(NamedTuple):
    factors: list[Array]
    """One array `[root, term]`, or two for products."""
    others: Array
    """The leaves that are not terms, as `[root, leaf]`."""
    is_term: Array


def _terms(builder: Builder, family: _Family, trees: _Trees) -> _Terms | None:
    cones, leaves = builder.cones, trees.leaves
    if 2 * trees.fused[-1].sum() >= leaves.shape[1]:
        is_term = trees.fused | family.multiplies[cones.labels(leaves)]
        pair = (builder.elements.arg(np.where(is_term, leaves, HOLE), n) for n in (0, 1))
        kinds = mix(*map(cones.labels, factors := list(cones.aligned(*pair))))
    else:
        is_term, factors = ~trees.fused & (leaves >= 0), [leaves]
        kinds = cones.signature(leaves, 1)
    if not is_term[-1].any():
        return None
    distinct, numbers = np.unique(kinds[-1][is_term[-1]], return_counts=True)
    if 4 * numbers.max() > 3 * is_term[-1].sum() or numbers.min() == 1:
        is_term = is_term & (kinds == distinct[numbers.argmax()])
    counts = is_term.sum(axis=1)
    if counts.min() < max(counts.max(), _FEWEST_TERMS):
        return None
    others = np.where(trees.fused, HOLE, leaves)[~is_term].reshape(len(leaves), -1)
    return _Terms([x[is_term].reshape(len(leaves), -1) for x in factors], others, is_term)


def _in_memory_order(builder: Builder, factors: list[Array]) -> Array:
    """Return the order that sorts each root's terms as their data lies in memory."""
    keys, shape = [builder.indices.of(x[-1]) for x in factors], factors[0].shape
    telling = max(zip(factors, keys, strict=True), key=lambda pair: len(np.unique(pair[1])))[0]
    return np.argsort(builder.cones.positions(telling), axis=1, kind="stable").reshape(shape)


class _Order(NamedTuple):
    stages: tuple[tuple[int, ...], ...]
    seeded: bool
    swapped: bool


def _order(trees: _Trees, ranks: list[int]) -> _Order | None:
    """Read the stages off the last tree, given each leaf's place, or -1 if it is no term."""
    parents, count = trees.parents, len(trees.parents)
    sizes, least, below = [0] * count, [len(ranks)] * count, [list[int]() for _ in parents]
    for node, rank in zip(trees.paths, ranks, strict=True):
        sizes[node], least[node] = (1, rank) if rank >= 0 else (0, len(ranks))
    for node in range(count - 1, 0, -1):
        parent = parents[node]
        sizes[parent] += sizes[node]
        least[parent] = min(least[parent], least[node])
        below[parent].append(node)
    fused = {node for node, flag in zip(trees.paths, trees.fused[-1].tolist(), strict=True) if flag}
    stages: list[tuple[int, ...]] = []
    root, seeded, swapped = 0, False, False
    while below[root]:
        items: list[int] = []
        rest = root
        while below[rest]:
            small, large = sorted(
                below[rest], key=lambda x: (not sizes[x], x not in fused, sizes[x], -least[x])
            )
            if items and sizes[small] != sizes[items[0]]:
                break
            items.insert(0, small)
            rest = large
            if sizes[rest] < sizes[small] or (
                sizes[rest] == sizes[small] and not _has_seed(rest, sizes, below)
            ):
                break
        if sizes[rest] not in (0, sizes[items[0]]):
            return None
        seeded = not sizes[rest]
        items = items if seeded else [rest, *items]
        places = [least[x] for x in items]
        if swapped := places[1:2] < places[:1] and len(places) > 1:
            places[:2] = places[1::-1]
        if (digits := digits_of(np.array(places))) is None:
            return None
        stages.insert(0, tuple(n for digit in digits for n in digit) or (1, 1))
        root = min(items, key=least.__getitem__)
    return None if order_fault(stages, sizes[0]) else _Order(tuple(stages), seeded, swapped)


def _has_seed(node: int, sizes: list[int], below: list[list[int]]) -> bool:
    return sizes[node] == 1 and bool(below[node])


def _same_shape_everywhere(
    builder: Builder,
    family: _Family,
    trees: _Trees,
    roots: Array,
    terms: _Terms,
    order: Array,
    found: _Order,
) -> bool:
    """Compute the value numbers that the stages give, and compare them with the roots'."""
    number, kinds = step_number, builder.elements.kinds
    sizes = [int(np.prod(stage[::2])) for stage in found.stages]
    offsets = digit_offsets([n for stage in found.stages for n in stage])
    keys = [builder.indices.of(np.take_along_axis(x, order, 1))[:, offsets] for x in terms.factors]
    names = [kinds[int(x.argmax())][1] for x in (family.fuses, family.multiplies)]
    total = builder.indices.of(terms.others[:, :1]) if found.seeded else None
    for size in sizes:
        columns = [x.reshape(len(roots), -1, size) for x in keys]
        steps = list(range(size))
        if found.swapped and keys[1:]:
            steps[:2] = 1, 0
        for n in steps:
            term = [x[..., n] for x in columns]
            if total is None:
                total = number(names[1], term) if term[1:] else term[0]
            else:
                total = number(names[0] if term[1:] else family.mnemonic, [*term, total])
        assert total is not None
        keys, total = [total], None
    return bool((keys[0][:, 0] == builder.indices.of(roots)).all())


def _spread(request: Request, rows: Array) -> Array:
    """Return an array `[root, n]` in the request's shape, with one more axis."""
    found = np.full((*request.references.shape, rows.shape[1]), HOLE)
    found[request.known] = rows
    return found


def _scalar_product(
    builder: Builder, request: Request, family: _Family, trees: _Trees, terms: _Terms
) -> Value | None:
    """Build a chain of `fma` whose factors are shared along rows and along columns."""
    name = builder.elements.kinds[int(family.fuses.argmax())][1]
    is_chain = (~trees.fused).sum(axis=1).max() == 1 and terms.others.shape[1] <= 1
    if len(terms.factors) < 2 or name not in SCALAR_PRODUCTS or not is_chain:
        return None
    a, b = (_spread(request, x[:, ::-1]) for x in terms.factors)
    keys = [mix(builder.indices.of(x), np.arange(a.shape[-1])).sum(axis=-1) for x in (a, b)]
    if max(len(np.unique(x[request.known])) for x in keys) * 2 > request.known.sum():
        return None
    if len(request.shape) > 1 and request.known.ndim - 1 in varying_axes(keys[0], request.known):
        a, b, keys = b, a, keys[::-1]
    if made := as_matrices(builder, request, *keys):
        return made
    nothing = np.full(
        (len(terms.others), 1), ~(1 << TYPE_BITS[request.element] - 1 & (1 << 62) - 1)
    )
    addend = _spread(request, terms.others if terms.others.size else nothing)[..., 0]
    return gemm(
        builder, request, name, [request.element] * 3, a.max(axis=-2), b.max(axis=-3), addend
    )


def _reduce(
    builder: Builder,
    request: Request,
    family: _Family,
    factors: list[Array],
    reduction: _Order,
    seed: Array | None,
) -> Value:
    shape, element = request.shape, operator(family.mnemonic).result
    spread = [_spread(request, x) for x in factors]
    if shape[-1] == 1:
        spread, shape = [x[..., 0, :] for x in spread], shape[:-1]
    inputs = [retyped(builder.full(x, element, request.scope), element) for x in spread]
    if seed is not None:
        start = _spread(request, seed).reshape(*spread[0].shape[:-1], 1)
        inputs.append(retyped(builder.request(start, element, request.scope), element))
    swaps = int(reduction.swapped and len(factors) > 1)
    fields = tile.Reduction(
        family.combiner, len(shape), reduction.stages, int(seed is not None), swaps
    )
    formula = Formula((Step(family.mnemonic, (Input(0), Input(1)), TYPE_BITS[element]),))
    made = Value(
        element, (*shape, 1), tile.ReduceOp, inputs, (fields, formula), source=request.source
    )
    builder.settle(request)
    return reshaped(made, request.shape)


def reduction(builder: Builder, request: Request) -> Value | None:
    family = _family(builder, builder.cones.main_label(request.references))
    if family is None:
        return None
    roots = request.references[request.known]
    # One tree is quick to try, and most sums are no reduction.
    for whole in (False, True):
        trees = _expand(builder, family, roots[-1:], whole)
        terms = trees and _terms(builder, family, trees)
        if (
            trees
            and terms
            and (whole or not family.joins[builder.cones.labels(terms.others)].any())
        ):
            break
    else:
        return None
    below_root = [trees.parents[node] == 0 for node in trees.paths]
    is_chain = (
        sum(below_root) == 1 and len(terms.factors) > 1 and terms.is_term[-1][below_root].all()
    )
    if (~terms.is_term[-1] & below_root).any() and not is_chain:
        return None
    trees = _expand(builder, family, roots, whole)
    if not trees or not (terms := _terms(builder, family, trees)):
        return None
    if (terms.others == HOLE).any():
        return _with_fused_start(builder, request, family, trees)
    return _scalar_product(builder, request, family, trees, terms) or _from_terms(
        builder, request, family, trees, terms
    )


def _with_fused_start(
    builder: Builder, request: Request, family: _Family, trees: _Trees
) -> Value | None:
    return None


def _from_terms(
    builder: Builder, request: Request, family: _Family, trees: _Trees, terms: _Terms
) -> Value | None:
    roots, others = request.references[request.known], terms.others
    order = _in_memory_order(builder, terms.factors)
    factors = [np.take_along_axis(x, order, 1) for x in terms.factors]
    other_keys = builder.indices.of(others)
    one_seed = (other_keys == other_keys[:, :1]).all()
    if family.combiner == "add" and is_float(request.element):
        ranks = np.full(terms.is_term.shape[1], -1)
        ranks[terms.is_term[-1]] = np.argsort(order[-1])
        found = _order(trees, ranks.tolist()) if one_seed else None
        if (
            found
            and found.seeded == bool(others.size)
            and _same_shape_everywhere(builder, family, trees, roots, terms, order, found)
        ):
            return _reduce(
                builder, request, family, factors, found, others[:, :1] if others.size else None
            )
        if 2 * others.shape[1] > order.shape[1] and (others != ~0).any():
            return None
        builder.exact = False
    elif family.combiner != "add":
        # A maximum may meet a term twice.
        keys = builder.indices.of(factors[0])
        fresh = np.insert(keys[:, 1:] != keys[:, :-1], 0, True, axis=1)
        if len(set(fresh.sum(axis=1).tolist())) == 1:
            factors = [factors[0][fresh].reshape(len(roots), -1)]
        others = others[:, :1] if one_seed else others
    if family.combiner == "add":
        others = others[:, (others != ~0).any(axis=0)]
    made = _reduce(builder, request, family, factors, _Order((), False, False), None)
    for column in others.T:
        other = builder.request(
            _spread(request, column[:, None])[..., 0], made.element, request.scope
        )
        made = mapped(family.mnemonic, [other, made], made.element, request.shape)
    return broadcast(made, request.shape)
