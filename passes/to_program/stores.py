"""Gathers a trace's stores into tiles, and requests what they write."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...analyses.trace.elements import HOLE, sized
from ...analyses.trace.graph import Array, Store
from ...analyses.trace.numbering import mix
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import operator
from .arrangement import digits_of, first_seen, repeats, split_at
from .builder import Builder
from .choices import TooIrregular
from .elementwise import under
from .indices import Polys
from .loops import Scope, counts
from .values import Effect, Shape, Value, permuted, reshaped, retyped
from .windows import access, pin_structs, window

_MOST_KINDS = 4


class _Stored(NamedTuple):
    """Each array has a row for each iteration."""

    references: Array
    terms: Array
    constants: Array
    mask_terms: Array
    mask_constants: Array
    offsets: Array
    """In this run, in elements."""

    def with_gap(self) -> "_Stored":
        """Return the elements with one more at the end, which is never stored."""
        return _Stored(*map(np.append, self, (HOLE, 0, 0, 0, 0, 0)))

    def at(self, *index: Any) -> "_Stored":
        return _Stored(*(array[index] for array in self))


def _entries(builder: Builder, stores: Sequence[Store]) -> _Stored:
    """Return what one iteration stores, by rising address, without what it overwrites."""
    parts: list[tuple[Array, ...]] = []
    for store in stores:
        mask = builder.indices.polys(store.mask, "pred")
        references = under(builder, sized(store.elements, store.size), store.mask)
        place = builder.indices.addresses(store.address, store.bias, mask)
        offsets = builder.indices.evaluated(place, store.offsets)
        parts.append((references, *place, *mask, offsets // store.size))
    found = _Stored(*map(np.concatenate, zip(*parts, strict=True)))
    found = found.at((found.mask_terms != 0) | (found.mask_constants != 0))
    if not stores[0].combiner:
        _, last = np.unique(mix(*found[1:5])[::-1], return_index=True)
        found = found.at(np.sort(len(found.offsets) - 1 - last))
    return found


def _layers(found: _Stored) -> list[Array]:
    """Split elements so that no two of a part have one address."""
    groups = np.unique(mix(found.terms, found.constants), return_inverse=True)[1]
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return [np.flatnonzero(turns == turn) for turn in range(turns.max(initial=-1) + 1)]


def _product_grid(builder: Builder, found: _Stored) -> Array | None:
    """Arrange the elements as the GEMM that they come from, if they fill most; -1 is a gap."""
    cones = builder.cones
    tiles = cones.walk(builder.resolved(found.references, ()))
    for references in (x for x, label in tiles if cones.products[cones.labels(x)].all() and label):
        i, j = (first_seen(keys)[1] for keys in cones.factor_keys(references))
        grid = np.full((i.max() + 1, j.max() + 1), -1)
        if grid.size < 2 * len(i):
            grid[i, j] = np.arange(len(i))
            if (there := grid >= 0).sum() == len(i):
                offsets = np.where(there, found.offsets[grid], np.iinfo(np.int64).max)
                lines = offsets[:, there.sum(axis=0).argmax()], offsets[there.sum(axis=1).argmax()]
                return grid[np.ix_(*(np.argsort(line, kind="stable") for line in lines))]
    return None


def _by_address(builder: Builder, found: _Stored) -> Array:
    """Arrange the elements by their addresses, and by the rows and columns that share operands."""
    rows = first_seen(found.terms)[1]
    starts = np.full(rows.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(starts, rows, found.offsets)
    order, length = np.lexsort((found.constants, rows, starts[rows])), len(rows)
    cuts = repeats(rows[order])
    digits = digits_of(found.offsets[order]) or []
    cuts |= set(np.cumprod([size for size, _ in digits]).tolist())
    for references, label in builder.cones.walk(found.references[order]):
        is_product = builder.cones.products[builder.cones.labels(references)].all()
        if is_product:
            cuts |= {n for keys in builder.cones.factor_keys(references) for n in repeats(keys)}
        elif label:
            cuts |= repeats(builder.indices.of(references))
    return order.reshape(split_at(length, cuts))


def _tiles(builder: Builder, found: _Stored) -> Iterator[Array]:
    """Yield arrays of the elements' numbers."""
    for layer in _layers(found):
        references = builder.resolved(found.references[layer], ())
        kinds = first_seen(builder.cones.signature(references, 3))[1]
        if (grid := _product_grid(builder, found.at(layer))) is not None:
            yield np.where(grid < 0, -1, layer[grid])
            continue
        for kind in range(kinds.max() + 1) if kinds.max() < _MOST_KINDS else [None]:
            part = layer if kind is None else layer[kinds == kind]
            grid = _product_grid(builder, found.at(part)) if len(part) < len(layer) else None
            grid = _by_address(builder, found.at(part)) if grid is None else grid
            yield np.where(grid < 0, -1, part[grid])


def _write(builder: Builder, store: Store, scope: Scope, found: _Stored) -> Value:
    held, bits = builder.setting.buffers[store.buffer].element, 8 * store.size
    element = held if TYPE_BITS[held] == bits else f"b{bits}"
    element = operator(store.combiner).result if store.combiner else element
    value = builder.full(found.references, element, scope)
    value = value if element == f"b{bits}" else retyped(value, element)
    combiner = store.combiner.partition(".")[0]
    if combiner not in ("", "add", "min", "max"):
        raise TooIrregular(f"an atomic '{combiner}' has no place in a block program")
    places, mask = Polys(*found[1:3]), Polys(*found[3:5])
    where = access(builder, scope, places, mask, np.ones(mask.terms.shape, np.bool_), value.element)
    seen = window(builder, scope, where, store.buffer, value.element)
    if seen and seen.view.size == value.size:
        op, operands = (
            tile.WriteOp,
            (permuted(reshaped(value, seen.split), seen.order), seen.view, *seen.corner),
        )
    else:
        pin_structs(builder, where)
        op, operands = (
            tile.ScatterOp,
            (value, Value(element, (), name=store.buffer), *where.tiles()),
        )
    return Value("", (), op, operands, (tile.Update(combiner),), source=store.op)


def _as_matrix(shape: Shape, heights: set[int]) -> Shape:
    """Make a vector a column if it has an element for each row of another tile."""
    return shape if len(shape) > 1 else (*shape, 1) if max(shape) in heights else (1, *shape)


def effects(builder: Builder) -> list[Effect]:
    groups: dict[tuple[str, int, str, Scope], dict[tuple[int, ...], list[Store]]]
    groups = defaultdict(lambda: defaultdict(list))
    for store in builder.elements.trace.stores:
        scope, at = builder.loops.place(store.iterations)
        groups[store.buffer, store.size, store.combiner, scope][at].append(store)
    tiles: list[tuple[Store, Scope, list[_Stored], Array]] = []
    for (*_, scope), stores in groups.items():
        iterations = list(np.ndindex(counts(scope)))
        if len(stores) < len(iterations):
            builder.choices.peel_or_unroll(scope[-1].loop)
        every = [_entries(builder, stores[at]) for at in iterations]
        if len({len(x.offsets) for x in every}) > 1:
            builder.choices.peel_or_unroll(scope[-1].loop)
        tiles += [(stores[iterations[0]][0], scope, every, x) for x in _tiles(builder, every[-1])]
    heights = {grid.shape[0] for *_, grid in tiles if grid.ndim > 1}
    found: list[Effect] = []
    for store, scope, every, grid in tiles:
        shape = (*counts(scope), *_as_matrix(grid.shape, heights))
        columns = zip(*(x.with_gap().at(grid) for x in every), strict=True)
        stored = _Stored(*(np.stack(column).reshape(shape) for column in columns))
        try:
            found.append(Effect(_write(builder, store, scope, stored), scope, store.time))
        except TooIrregular as error:
            builder.give_up(scope, store.op, str(error))
    return sorted(found, key=lambda effect: effect.time)
