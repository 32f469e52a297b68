"""
Turns arrays of references into the values of a block program.

Each *request* asks for the tile of some references, in every iteration of the loops around it. The
latest elements are served first, so that all who want an element have asked before it is built.
The largest request then becomes its *home*, and the others take from there.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
from xdsl.ir import Operation

from ...analyses.trace.elements import HOLE, sized
from ...analyses.trace.graph import Array, Kind
from ...analyses.trace.numbering import mix_along
from ...dialects.fragments import multiply_of
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import decode, operator
from .arrangement import rearranged
from .choices import Retry, TooIrregular, refuse
from .closed_forms import collapsed
from .cones import INDEX, Cones
from .generalise import Generaliser
from .loops import Scope, counts
from .paths import Paths
from .polynomials import Poly
from .selects import Selects
from .values import Carried, Shape, Value, broadcast, joined, reshaped, retyped, splat

_MOST_TILES = 10_000
_MOST_PIECES = 8


@dataclass(eq=False)
class Request:
    references: Array
    """An axis for each loop of `scope`, and then the tile's."""
    keys: Array
    """Their value numbers."""
    element: str
    scope: Scope
    source: Operation | None
    """The instruction that made the latest element."""

    @property
    def shape(self) -> Shape:
        return self.references.shape[len(self.scope) :]

    @cached_property
    def known(self) -> Array:
        return self.references != HOLE

    @cached_property
    def present(self) -> Array:
        """Which elements of the tile are known in some iteration."""
        return np.asarray(self.known.any(axis=tuple(range(len(self.scope)))))

    @cached_property
    def tile_keys(self) -> Array:
        """One number for each element of the tile, over all iterations."""
        return over_iterations(self.keys, self.scope)


def over_iterations(keys: Array, scope: Scope) -> Array:
    return mix_along(np.moveaxis(keys.reshape(-1, *keys.shape[len(scope) :]), 0, -1))


class _Home(NamedTuple):
    request: Request
    value: Value
    keys: Array
    """Sorted."""
    places: Array


Rule = Callable[["Builder", Request], Value | None]
"""Builds a request, or gives None if it is not of its kind."""


class Builder:
    def __init__(self, paths: Paths, rules: Sequence[Rule]):
        self.paths, self.loops, self.indices = paths, paths.loops, paths.indices
        self.elements, self.choices = self.indices.elements, self.indices.choices
        self.setting = self.indices.setting
        self.cones = Cones(self.indices)
        self.exact = True
        """Whether every rounding and the order of every sum has been kept."""
        self.starts_at_zero = True
        """Whether zeros explain all the constants that loops' first iterations have folded."""
        self._rules, self._selects = rules, Selects(self.cones)
        self.cones.simplify = lambda references: self.resolved(references, ())
        self._requested: dict[tuple[Scope, Shape, int, int], Value] = {}
        self._homes: dict[tuple[Scope, int], list[_Home]] = defaultdict(list)
        self._pending: list[tuple[tuple[int, ...], Request, Value]] = []
        self._latest = Value("", ())
        """The value that is being built."""
        self._serials = itertools.count()
        self.carried: dict[tuple[object, ...], Carried] = {}
        self.reads: list[tuple[Scope, Value]] = []
        """Those through a view, each with the loops that it is in."""

    def request(self, references: Array, element: str, scope: Scope) -> Value:
        """Return the tile, with size one on each axis along which it does not vary."""
        bits = TYPE_BITS[element]
        references = self.resolved(sized(references, max(bits // 8, 1)), scope)
        references = self.indices.folded(references, bits)
        keys = self.indices.of(references)
        references, keys = np.atleast_1d(references, keys)
        for axis in reversed(range(references.ndim)):
            known = references != HOLE
            if axis < len(scope) - 1 or not (
                references.shape[axis] == 1 or collapsed(keys, known, axis)
            ):
                continue
            first = known.argmax(axis=axis, keepdims=True)
            references, keys = (np.take_along_axis(x, first, axis) for x in (references, keys))
            if axis < len(scope):
                references, keys, scope = references.squeeze(axis), keys.squeeze(axis), scope[:-1]
        if references.size == 1 and references.item() < 0:
            constant = references.item()
            return splat(0 if constant == HOLE else ~constant, _typed(element), references.shape)
        element = self._natural_type(references, element)
        identity = (scope, references.shape, bits, int(mix_along(keys.ravel())))
        value = self._requested.get(identity)
        if not value or value.element != element or value.depends_on(self._latest):
            time = int(self.elements.node_of(references).max())
            request = Request(references, keys, element, scope, self.elements.nodes[time].op)
            value = self._requested[identity] = Value(element, request.shape)
            rank = (-time, -int(request.known.sum()), len(request.shape), next(self._serials))
            heapq.heappush(self._pending, (rank, request, value))
        return value

    def full(self, references: Array, element: str, scope: Scope) -> Value:
        """Return the tile in its whole shape."""
        return broadcast(self.request(references, element, scope), references.shape[len(scope) :])

    def part(self, whole: Request, references: Array) -> Value:
        """Return other references of the same type and scope, in their whole shape."""
        return retyped(self.full(references, whole.element, whole.scope), whole.element)

    def finish(self) -> None:
        while self._pending:
            rank, request, value = heapq.heappop(self._pending)
            self._latest = value
            try:
                if rank[-1] > _MOST_TILES:
                    raise TooIrregular(f"its program would have over {_MOST_TILES} steps")
                made = self._from_home(request) or self._filled(request) or self._build(request)
            except TooIrregular as error:
                if request.scope or request.references.size == 1 or rank[-1] > _MOST_TILES:
                    self.give_up(request.scope, request.source, str(error))
                made = self._in_pieces(request)
            made.source = made.source or request.source
            value.same = broadcast(retyped(made, value.element), value.shape)

    def _filled(self, request: Request) -> Value | None:
        """Fill a request's holes from others that want the rest of the same tile."""
        references, address = request.references, self._address(request)
        for _, other, _ in () if request.present.all() else self._pending:
            if other.known.shape == references.shape and self._address(other) == address:
                both = other.known & (references != HOLE)
                if (other.keys[both] == self.indices.of(references[both])).all():
                    references = np.where(references == HOLE, other.references, references)
        whole = (references != HOLE).all() and not request.known.all()
        return self.part(request, references) if whole else None

    def _in_pieces(self, request: Request) -> Value:
        """Split a tile along its first axis, since smaller ones have shorter descriptions."""
        axis, size = next(pair for pair in enumerate(request.shape) if pair[1] > 1)
        pieces = np.array_split(request.references, size if size <= _MOST_PIECES else 2, axis)
        for homes in self._homes.values():
            homes[:] = [home for home in homes if home.request is not request]
        return joined([self.part(request, piece) for piece in pieces], axis)

    def identify(self, references: Array, classes: Array) -> None:
        """Treat the elements of each class as equal, and retry if they were not yet."""
        distinct, first = np.unique(references, return_index=True)
        _, earliest, which = np.unique(classes[first], return_index=True, return_inverse=True)
        twins = distinct[earliest][which]
        fresh = self.indices.of(distinct) != self.indices.of(twins)
        nodes = self.elements.node_of(distinct)
        known, is_news = self.choices.twins, False
        for node, reference, twin in np.stack([nodes, distinct, twins], axis=1)[fresh].tolist():
            if reference not in known.setdefault(node, {}):
                known[node][reference], is_news = twin, True
        if is_news:
            raise Retry

    def give_up(self, scope: Scope, source: Operation | None, cause: str) -> NoReturn:
        if scope:
            self.choices.unroll(scope[-1].loop)
        refuse(source or self.elements.trace.stores[0].op, cause)

    def _build(self, request: Request) -> Value:
        return next(made for rule in self._rules if (made := rule(self, request)))

    def settle(self, request: Request) -> None:
        """Make the request that is being built the home of its elements."""
        keys = request.tile_keys.ravel()
        order = np.argsort(keys, kind="stable")
        self._homes[self._address(request)].append(_Home(request, self._latest, keys[order], order))

    def _address(self, request: Request) -> tuple[Scope, int]:
        return request.scope, int(self.cones.labels(request.references).max())

    def _from_home(self, request: Request) -> Value | None:
        wanted = request.tile_keys[request.present]
        for home in reversed(self._homes[self._address(request)]):
            if home.keys[home.keys.searchsorted(wanted[0]) % len(home.keys)] != wanted[0]:
                continue
            found = home.keys.searchsorted(wanted) % len(home.keys)
            # A tile may hold both an element and a later one that is computed from it.
            if (home.keys[found] == wanted).all() and not home.value.depends_on(self._latest):
                places = np.full(request.shape, -1)
                places[request.present] = home.places[found]
                try:
                    return rearranged(home.value, places, self.choices)
                except TooIrregular:
                    continue
        return None

    def placements(self, rows: Array, scope: Scope) -> Iterator[Array]:
        """Yield where the elements of rows lie: in another tile, in memory, and in their MMAs."""
        if (elsewhere := self._places_elsewhere(rows, scope)) is not None:
            yield elsewhere
        yield self.cones.positions(rows)
        yield self.cones.positions(rows, in_memory=False)

    def _places_elsewhere(self, references: Array, scope: Scope) -> Array | None:
        """Return where these elements stand in a tile that has been asked for, if one has all."""
        keys, label = self.indices.of(references), int(self.cones.labels(references).max())
        pending = (request for _, request, _ in sorted(self._pending, key=lambda entry: entry[0]))
        for request in (*(home.request for home in self._homes[scope, label]), *pending):
            if request.scope == scope and keys.flat[-1] in request.keys:
                order = np.argsort(own := request.keys.ravel())
                found = order[own.searchsorted(keys, sorter=order) % len(own)]
                if (own[found] == keys).all():
                    return found
        return None

    def resolved(self, references: Array, scope: Scope) -> Array:
        """Take the side of each select that the iteration and the assumptions decide."""
        cones, known = self.cones, references != HOLE
        while (selects := cones.selects[cones.labels(references)]).any():
            if ((loaded := self._selects.without_reloads(references)) != references).any():
                references = loaded
                continue
            decidable = selects & self.indices.is_index(self.elements.arg(references, 2))
            verdicts = self._verdicts(np.where(decidable, references, HOLE), scope)
            sides = [self.elements.arg(references, n) for n in (0, 1)]
            verdicts[selects & cones.undefined[cones.labels(np.where(selects, sides[1], HOLE))]] = 1
            taken = np.where(verdicts < 0, references, np.where(verdicts == 1, *sides))
            # A select on a whole tile, such as a causal mask, is not to fall into pieces.
            mixed = verdicts[known].min() < 0 or (
                verdicts[known].min() < verdicts.max() and np.ptp(cones.labels(taken)[known])
            )
            if verdicts.max() < 0 or (mixed and selects[known].all()):
                break
            references = taken
        return references

    def _verdicts(self, selects: Array, scope: Scope) -> Array:
        """Return 1 or 0 for each select that is decided in its iteration, and else -1."""
        verdicts = np.full(selects.shape, -1)
        for at in np.ndindex(counts(scope)):
            if (chosen := selects[at] != HOLE).any():
                polys = self._selects.predicates(selects[at][chosen])
                cases, which = self.indices.distinct(polys)
                decided = map(self.paths.within(scope, at).decide, cases)
                verdicts[at][chosen] = np.array([-1 if x is None else x for x in decided])[which]
        return verdicts

    def _natural_type(self, references: Array, wanted: str) -> str:
        """Return the type that the elements were made with; a user may only know their width."""
        bits, work = TYPE_BITS[wanted], [references.ravel()[[references.argmax()]]]
        for latest in itertools.islice(work, 32):
            label = int(self.cones.labels(latest)[0])
            (kind, name), found = self.elements.kinds[label], wanted
            if kind is Kind.STEP:
                found = operator(name).result
                if self.cones.selects[label]:
                    work += [self.elements.arg(latest, n) for n in (0, 1)]
            elif kind is Kind.PRODUCT and (multiply := multiply_of(name)):
                found = multiply.d_type
            elif kind is Kind.LOAD and (not is_float(wanted) or wanted == "tf32"):
                found = self.setting.buffers[name].element
            elif kind is Kind.INPUT and name in self.setting.scalars:
                found = self.setting.scalars[name].element
            if TYPE_BITS[found] == bits and found == _typed(found) and label != INDEX:
                return "f32" if found == "tf32" else found
        return _typed(wanted)

    def generaliser(self, scope: Scope, shape: Shape) -> Generaliser:
        def operand(references: Array, element: str, scope: Scope) -> Poly:
            value = retyped(self.request(references, element, scope), element)
            value = reshaped(value, ()) if value.size == 1 else value
            top = 1 << TYPE_BITS[element]
            low = decode(top // 2, element) if element[0] == "s" else 0
            return value.as_index(low, low + top - 1)

        return Generaliser(self.paths, scope, shape, operand)


def _typed(element: str) -> str:
    """Return an unsigned type for untyped bits."""
    return (
        f"u{element[1:]}"
        if element[1:].isdigit() and element[0] == "b"
        else ("f32" if element == "tf32" else element)
    )
