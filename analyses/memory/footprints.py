"""The bytes that an access covers, over all threads of a block and all trips of its loops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ranges import Range, merged
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import SHARED_ADDRESS_LIMIT, Ring
from ..symbolic.closed_forms import linear
from ..symbolic.expressions import ZERO, Expression, Given, Mask, Register, Trip
from ..symbolic.thread_block import WARP
from .accesses import Access
from .facts import Stride

MOST_POINTS = 1 << 18
"""Threads times trips. Longer loops are followed this far, and the result is not exact."""
SAMPLED_TRIPS = 8


@dataclass(frozen=True)
class Footprint:
    ranges: tuple[Range, ...]
    """From the base plus `fixed`."""
    fixed: Expression
    """The part of the offset that all threads and trips share, such as `4096 * ctaid.x`."""
    exact: bool
    traffic: int | None

    @cached_property
    def bits(self) -> int:
        return bits_of(self.ranges)


def bits_of(ranges: Iterable[Range]) -> int:
    """A bit for each byte of shared memory."""
    spans = [(a, min(b, SHARED_ADDRESS_LIMIT)) for a, b in ranges if 0 <= a < SHARED_ADDRESS_LIMIT]
    covered = np.zeros(max((end for _, end in spans), default=0), np.bool_)
    for start, end in spans:
        covered[start:end] = True
    return int.from_bytes(np.packbits(covered, bitorder="little").tobytes(), "little")


def footprint(addresses: Addresses, access: Access) -> Footprint:
    """In shared memory, what is not known is taken as zero, which gives a ring's first stage."""
    fixed = addresses.fixed_part(access.offset, access.threads)
    moving = access.offset - fixed
    given, active, counted = _trips(addresses, access, moving)
    if access.size is None:
        return Footprint((), fixed, False, None)
    unknown = [leaf for leaf in moving.leaves if leaf not in given]
    if (unknown and access.space != "shared") or access.coordinates:
        return Footprint((), fixed, False, int(active.sum()) * access.size if counted else None)
    periodic = all(isinstance(term, Ring) for term in moving.terms)
    given.update(dict.fromkeys(unknown, 0))
    starts = np.broadcast_to(moving.evaluate(given), active.shape)[active]
    trip, thread = np.nonzero(active)
    requests = np.unique(starts * MOST_POINTS * WARP + trip * WARP + thread // WARP).size
    return Footprint(
        merged(starts, starts + access.size),
        fixed,
        not unknown and (counted or periodic) and (access.space != "shared" or fixed == ZERO),
        requests * access.size if counted else None,
    )


def _trips(addresses: Addresses, access: Access, moving: Expression) -> tuple[Given, Mask, bool]:
    """A row for each combination of trips; which threads run in it; whether these are all."""
    around = [addresses.leaves.trip(loop) for loop in addresses.loops_around(access.op)]
    given: Given = {}
    active, counted = access.threads[None, :], True
    for trip in around:
        expression = addresses.trips(trip.loop)
        count = None if expression is None else expression.known
        if count is not None:
            wanted = int(np.max(addresses.block.spread(count)[access.threads], initial=1))
        else:
            rings = [len(t.values) for t in moving.terms if isinstance(t, Ring) and t.trip is trip]
            cyclic = trip in (moving - moving.coefficient(trip) * Expression.of(trip)).leaves
            wanted = max(SAMPLED_TRIPS, *rings, 0) if cyclic and access.space == "shared" else 1
        length = max(min(wanted, MOST_POINTS // active.size), 1)
        counted &= count is not None and length == wanted
        given = {term: np.tile(column, (length, 1)) for term, column in given.items()}
        given[trip] = column = np.repeat(np.arange(length), len(active))[:, None]
        active = np.tile(active, (length, 1)) & (True if count is None else column < count)
    for leaf in moving.leaves.difference(around):
        if (
            isinstance(leaf, Trip)
            and (last := addresses.trips(leaf.loop))
            and last.known is not None
        ):
            given[leaf] = last.constant - 1
    for condition in addresses.conditions(access.op) if around else ():
        if condition.leaves.issubset(around):
            active = active & (condition.evaluate(given) != 0)
    return given, active, counted


def run_time_strides(addresses: Addresses, offset: Expression, threads: Mask) -> list[Stride]:
    """Per block and per trip."""
    strides: list[Stride] = []
    for term in offset.terms:
        if isinstance(term, Trip) or (isinstance(term, Register) and not np.any(term.bounds[0])):
            step = offset.coefficient(term)
            strides.append(Stride(str(term), step.integer or addresses.spell(step, threads)))
    return sorted(strides, key=lambda stride: stride.per)


def spell_strides(strides: Iterable[Stride]) -> str:
    return linear(
        (s.bytes, s.per) if isinstance(s.bytes, int) else (1, f"({s.bytes})*{s.per}")
        for s in strides
    )
