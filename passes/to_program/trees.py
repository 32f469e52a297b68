"""Finds the terms of trees of sums, maxima or minima, and the order in which they are combined."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array, Kind
from ...analyses.trace.numbering import mix, step_number
from ...dialects.ptx import is_float
from ...dialects.tile.formula import operator
from ...dialects.tile.shapes import digit_offsets, order_fault
from .arrangement import digits_of
from .builder import Builder
from .loops import Scope

_FEWEST_TERMS = 4
_MOST_TERMS = 1 << 25
_FUSED = {"fma": "add", "mad": "add"}


class Family(NamedTuple):
    """The steps that make up one kind of reduction."""

    combiner: str
    mnemonic: str
    joins: Array
    """For each label, whether it combines two terms."""
    fuses: Array
    """For each label, whether it adds a product to a term."""
    multiplies: Array


def family_of(builder: Builder, label: int) -> Family | None:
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
    return Family(combiner, ".".join([combiner, *words, step.source]), joins, fuses, multiplies)


@dataclass
class Trees:
    """The leaves of a tree for each root, as `[root, leaf]`, and the shape of the last tree."""

    leaves: Array
    fused: Array
    """Whether the leaf is the product in an `fma`, which its reference names."""
    paths: list[int]
    """The node of each leaf of the last tree."""
    parents: list[int]
    """The parent of each node of the last tree."""


def _past_selects(builder: Builder, family: Family, references: Array) -> Array:
    """Follow decided selects to partial results, as after a remainder loop. Masked terms stay."""
    cones, chained = builder.cones, family.joins | family.fuses
    if not (selects := cones.selects[cones.labels(references)]).any():
        return references
    chosen, found = cones.simplify(references[selects]), references.copy()
    labels = cones.labels(chosen)
    earlier = [cones.arg(chosen, n) for n in range(3)]
    a, b, c = ((x == ~0) | chained[cones.labels(x)] for x in earlier)
    partial = (family.joins[labels] & (a | b)) | (family.fuses[labels] & c)
    found[selects] = np.where(partial, chosen, references[selects])
    return found


class _Forest(NamedTuple):
    """Like `Trees`, but flat, since the trees may differ in size. `owners` numbers the roots."""

    owners: Array
    leaves: Array
    fused: Array
    paths: Array
    parents: list[int]


def _forest(builder: Builder, family: Family, roots: Array, whole: bool) -> _Forest | None:
    cones, elements, places = builder.cones, builder.elements, builder.loops.places_of(roots)
    owners, frontier, last = np.arange(len(roots)), roots, len(roots) - 1
    nodes, parents = np.zeros(len(roots), np.int64), [-1]
    found: list[tuple[Array, Array, Array, Array]] = []
    count = 0

    others = ~(family.joins | family.fuses | cones.selects)

    def is_inner(references: Array, owners: Array) -> Array:
        labels = cones.labels(references)
        same = builder.loops.places_of(references) == places[owners]
        if not whole:
            used = elements.users[elements.node_of(references)][:, others].any(axis=1)
            same &= ~used | (references == roots[owners])
        return (family.joins[labels] | family.fuses[labels]) & same

    def children(nodes: Array, owners: Array) -> Array:
        own, made = owners == last, np.zeros(len(nodes), np.int64)
        made[own] = len(parents) + np.arange(own.sum())
        parents.extend(nodes[own].tolist())
        return made

    while len(frontier):
        if (count := count + len(frontier)) > _MOST_TERMS:
            return None
        frontier = _past_selects(builder, family, frontier)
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
            if family.combiner != "add":  # A running maximum is a seed, and no part of a term.
                lone &= ~family.joins[cones.labels(a)] & ~family.joins[cones.labels(b)]
            inner[lone] = cones.signature(a[lone], 2) == cones.signature(b[lone], 2)
        fuses, joins = fuses & inner, inner & ~fuses
        products = children(nodes[fuses], owners[fuses])
        found.append((owners[~inner], frontier[~inner], fuses[~inner], nodes[~inner]))
        found.append((owners[fuses], frontier[fuses], fuses[fuses], products))
        frontier = np.concatenate((a[joins], b[joins], elements.arg(frontier[fuses], 2)))
        owners, nodes = (np.concatenate((x[joins], x[joins], x[fuses])) for x in (owners, nodes))
        nodes = children(nodes, owners)
    owners, leaves, fused, nodes = map(np.concatenate, zip(*found, strict=True))
    return _Forest(owners, leaves, fused, nodes, parents)


def expand(builder: Builder, family: Family, roots: Array, whole: bool) -> Trees | None:
    """Unless `whole`, a sum that has other uses, or is of two unlike things, is one term."""
    found = _forest(builder, family, roots, whole)
    if found is None or np.ptp(np.bincount(found.owners)):
        return None
    order = np.argsort(found.owners, kind="stable").reshape(len(roots), -1)
    paths = found.paths[order[-1]].tolist()
    return Trees(found.leaves[order], found.fused[order], paths, found.parents)


def identify_extremes(builder: Builder, family: Family, roots: Array, whole: bool) -> None:
    """Treat maxima or minima of the same set of terms as equal, whichever terms they repeat."""
    last = _forest(builder, family, roots[-1:], whole)
    terms = builder.indices.of(last.leaves[last.leaves >= 0]) if last else roots[:0]
    if len(np.unique(terms)) == len(terms):
        return
    _, first, which = np.unique(builder.indices.of(roots), return_index=True, return_inverse=True)
    if found := _forest(builder, family, roots[first], whole):
        keys, sets = builder.indices.of(found.leaves), np.zeros(len(first), np.uint64)
        once = np.unique(mix(found.owners, keys), return_index=True)[1]
        np.add.at(sets, found.owners[once], mix(keys[once]))
        builder.identify(roots, sets[which])


class Terms(NamedTuple):
    factors: list[Array]
    """One array `[root, term]`, or two for products."""
    others: Array
    """The leaves that are not terms, as `[root, leaf]`."""
    others_fused: Array
    is_term: Array


def terms_of(builder: Builder, family: Family, trees: Trees) -> Terms | None:
    cones, leaves = builder.cones, trees.leaves
    if 2 * trees.fused[-1].sum() >= max((leaves[-1] >= 0).sum(), 1):
        is_term = trees.fused | family.multiplies[cones.labels(leaves)]
        pair = (builder.elements.arg(np.where(is_term, leaves, HOLE), n) for n in (0, 1))
        factors = list(cones.aligned(*pair))
        kinds = mix(*(cones.signature(x, 0) for x in factors))
    else:
        is_term, factors = ~trees.fused & (leaves >= 0), [leaves]
        labels = cones.labels(leaves)
        # A mask that is decided for only some of its terms does not set those apart.
        masked = (2 * cones.selects[labels].sum(axis=1) > leaves.shape[1]).all()
        kinds = labels if masked else cones.signature(leaves, 1)
    if not is_term[-1].any():
        return None
    distinct, numbers = np.unique(kinds[-1][is_term[-1]], return_counts=True)
    if 4 * numbers.max() > 3 * is_term[-1].sum() or numbers.min() == 1:
        is_term = is_term & (kinds == distinct[numbers.argmax()])
    counts = is_term.sum(axis=1)
    if counts.min() < max(counts.max(), _FEWEST_TERMS):
        return None
    others, fused = (x[~is_term].reshape(len(leaves), -1) for x in (leaves, trees.fused))
    others = cones.simplify(others) if others.size else others
    return Terms([x[is_term].reshape(len(leaves), -1) for x in factors], others, fused, is_term)


def seeds_of(builder: Builder, terms: Terms) -> list[Array]:
    """Return the first leaf that is no term, or its two factors if it is a fused product."""
    first = terms.others[:, :1]
    if not terms.others_fused.any():
        return [first] if first.size else []
    return list(builder.cones.aligned(*(builder.elements.arg(first, n) for n in (0, 1))))


def natural_orders(builder: Builder, factors: list[Array], scope: Scope) -> Iterator[Array]:
    """Yield the ways in which to line up each root's terms, the most readable first."""
    distinct = [len(np.unique(builder.indices.of(x[-1]))) for x in factors]
    telling = [x for x, count in zip(factors, distinct, strict=True) if count == max(distinct)]
    for places in (found for x in telling for found in builder.placements(x, scope)):
        if not np.ptp(places[-1]):
            return  # These are the terms of a formula in one element.
        # Addresses coincide at a clamped edge, and then give no order.
        if (np.diff(np.sort(places), axis=1) != 0).sum(axis=1).min() + 1 >= max(distinct):
            yield np.argsort(places, axis=1, kind="stable")
    yield np.broadcast_to(np.arange(int(factors[0].shape[1]))[::-1], factors[0].shape)


class Order(NamedTuple):
    stages: tuple[tuple[int, ...], ...]
    seeded: bool
    swapped: bool


def order_of(trees: Trees, ranks: list[int]) -> Order | None:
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
    return None if order_fault(stages, sizes[0]) else Order(tuple(stages), seeded, swapped)


def _has_seed(node: int, sizes: list[int], below: list[list[int]]) -> bool:
    return sizes[node] == 1 and bool(below[node])


def holds_everywhere(
    builder: Builder,
    family: Family,
    roots: Array,
    terms: Terms,
    order: Array,
    found: Order,
) -> bool:
    """Compute the value numbers that the stages give, and compare them with the roots'."""
    number, kinds = step_number, builder.elements.kinds
    sizes = [int(np.prod(stage[::2])) for stage in found.stages]
    offsets = digit_offsets([n for stage in found.stages for n in stage])
    keys = [builder.indices.of(np.take_along_axis(x, order, 1))[:, offsets] for x in terms.factors]
    names = [kinds[int(x.argmax())][1] for x in (family.fuses, family.multiplies)]
    total = [builder.indices.of(seed) for seed in seeds_of(builder, terms)]
    for size in sizes:
        columns = [x.reshape(len(roots), -1, size) for x in keys]
        steps = list(range(size))
        if found.swapped and keys[1:]:
            steps[:2] = 1, 0
        for n in steps:
            term = [x[..., n] for x in columns]
            if not total:
                total = [number(names[1], term)] if term[1:] else term
            else:
                args = [*term, *total] if term[1:] else [*total, *term]
                total = [number(names[0] if args[2:] else family.mnemonic, args)]
        keys, total = total, []
    return bool((keys[0][:, 0] == builder.indices.of(roots)).all())
