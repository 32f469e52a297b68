"""Builds the values that cross a loop's edge: its results, and what it carries."""

from dataclasses import replace

import numpy as np

from ...analyses.trace.elements import HOLE
from ...analyses.trace.graph import Array
from ...analyses.trace.numbering import mix_along
from .builder import Builder, Request
from .loops import Rolled, Scope
from .mixtures import by_class
from .reads import read
from .values import Carried, Value, broadcast, reshaped, retyped, taken


def _other_loop(inner: Scope, scope: Scope) -> Rolled | None:
    return next((loop for n, loop in enumerate(inner) if scope[n : n + 1] != (loop,)), None)


def _carried(builder: Builder, request: Request, loop: Rolled, following: Array) -> Carried:
    following = builder.resolved(following, loop.scope)
    keys = builder.indices.of(following)
    # The last iteration is the one that every route to this variable knows.
    last = keys.take(-1, axis=len(loop.parent))
    identity = (loop, int(mix_along(last.ravel())))
    if identity not in builder.carried:
        value = builder.full(following, request.element, loop.scope)
        builder.carried[identity] = Carried(loop, retyped(value, request.element))
    return builder.carried[identity]


def _lifted(builder: Builder, request: Request) -> Value:
    """Make all iterations' tiles before the loop, and pick one in each."""
    loop = request.scope[-1]
    builder.paths.freeze(loop)
    every = builder.full(request.references, request.element, loop.parent)
    return reshaped(taken(every, 0, loop.counter, 1), request.shape)


def _only_loaded(builder: Builder, references: Array) -> bool:
    labels = builder.cones.labels(references[references != HOLE])
    return bool(builder.cones.loads[labels[0]] and not np.ptp(labels))


def _updates_in_place(builder: Builder, loop: Rolled) -> bool:
    """Return whether a loop writes a buffer that is also read, so that no read may follow it."""
    stores = builder.elements.in_place_stores
    return any(loop in builder.loops.place(store.iterations).scope for store in stores)


def loop_result(builder: Builder, request: Request) -> Value | None:
    """Build elements that were made in a loop which has ended."""
    loops, references, scope = builder.loops, request.references, request.scope
    made = ~builder.indices.is_index(references)
    places = loops.places_of(references)
    others = {
        n: _other_loop(loops.places[n].scope, scope) for n in map(int, np.unique(places[made]))
    }
    if (loop := next((x for x in others.values() if x), None)) is None:
        return None
    inside = made & np.isin(places, [n for n, other in others.items() if other is loop])
    is_last = (loops.iteration_of(references, loop)[inside] == loop.count - 1).all()
    recurrent = loops.recurrent[builder.elements.node_of(references[inside])].any()
    if not recurrent and not (is_last and loop.trips.terms):
        # The loop only prepared these, so they can be made here, once its length is fixed.
        for other in {x for n in others for x in loops.places[n].scope if x not in scope}:
            if _updates_in_place(builder, other):
                builder.choices.unroll(other.loop)
            if other.trips.terms and loops.iteration_of(references, other).max() > 0:
                builder.choices.freeze(other.loop)
        return None
    if loop.parent != scope:
        if scope and (loops.iteration_of(references, scope[-1])[made] >= 0).any():
            builder.choices.peel_or_unroll(scope[-1].loop)
        return _lifted(builder, request)
    if (inside != request.known).any():
        return by_class(builder, request, inside * 1)
    if not is_last:
        builder.choices.unroll(loop.loop)
    steps = [loops.shifted(references, loop, n + 1 - loop.count) for n in range(loop.count)]
    following = np.stack(steps, axis=len(scope))
    if (np.stack([request.known] * loop.count, len(scope)) & (following == HOLE)).any():
        builder.choices.peel_or_unroll(loop.loop)
    builder.settle(request)
    if not loop.trips.depends_on("data") and _only_loaded(builder, following):
        # A pipeline's last tile is read where it is used, and not carried through every iteration.
        keys = builder.indices.of(following)
        every = replace(request, references=following, keys=keys, scope=loop.scope)
        return read(builder, every, last=True)
    return reshaped(_carried(builder, request, loop, following).result, request.shape)


def carried_value(builder: Builder, request: Request) -> Value | None:
    """Build elements that an earlier iteration computed from its own predecessors."""
    if not request.scope:
        return None
    loops, references, loop = builder.loops, request.references, request.scope[-1]
    axis, made = len(loop.parent), ~builder.indices.is_index(references)
    iterations = np.where(made, loops.iteration_of(references, loop), -1)

    def is_recurrent(references: Array) -> Array:
        return loops.recurrent[builder.elements.node_of(references)] & (references >= 0)

    if iterations.max() < 0:
        computed = made & ~builder.cones.loads[builder.cones.labels(references)]
        fixed = computed.any() and not loop.trips.terms
        return _lifted(builder, request) if fixed or is_recurrent(references).any() else None
    last, made_in = references.take([-1], axis), iterations.take([-1], axis)
    after = loops.shifted(last, loop, 1)
    lags = (made_in >= 0) & (made_in < loop.count - 1) & (is_recurrent(last) | is_recurrent(after))
    if not lags.any():
        return None
    if (~lags & (last != HOLE)).any():
        return by_class(builder, request, np.broadcast_to(lags * 1, references.shape))
    following = np.concatenate((np.delete(references, 0, axis), after), axis)
    carried, first = _carried(builder, request, loop, following), references.take(0, axis)
    if carried.start is None and (first != HOLE).any():
        start = broadcast(builder.request(first, request.element, loop.parent), request.shape)
        like = carried.following
        carried.start = retyped(reshaped(start, like.shape), like.element)
    carried.is_read = True
    return reshaped(carried.current, request.shape)
