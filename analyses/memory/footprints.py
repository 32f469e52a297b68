"""The bytes that an access covers, over all threads of a block and all trips of its loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ranges import Range, merged
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import SHARED_ADDRESS_LIMIT, Ring
from ..symbolic.expressions import ZERO, Expression, Trip, Vector
from ..symbolic.iterations import MOST_POINTS, iteration_space
from ..symbolic.thread_block import WARP
from .accesses import Access

SAMPLED_ITERATIONS = 8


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


def footprint(
    addresses: Addresses, access: Access, sampled: Callable[[Access], Vector]
) -> Footprint:
    """Find an access's bytes. In shared memory, `sampled` offsets stand in for unresolved ones."""
    fixed = addresses.fixed_part(access.offset, access.threads)
    if access.size is None:
        return Footprint((), fixed, False, None)
    moving, is_shared = access.offset - fixed, access.space == "shared"

    def samples(counter: Trip) -> int:
        rings = [len(t.values) for t in moving.terms if isinstance(t, Ring) and t.trip is counter]
        cyclic = counter in (moving - moving.coefficient(counter) * Expression.of(counter)).leaves
        return max([SAMPLED_ITERATIONS, *rings]) if cyclic and is_shared else 1

    space = iteration_space(addresses, access.op, access.threads, samples)
    given, active = dict(space.counters), space.active
    for leaf in moving.leaves - given.keys():
        count = addresses.trips(leaf.loop) if isinstance(leaf, Trip) else None
        if count is not None and count.known is not None:
            given[leaf] = count.constant - 1  # The loop has ended.
    if access.coordinates or not moving.leaves <= given.keys() or (is_shared and fixed != ZERO):
        traffic = int(active.sum()) * access.size if space.is_complete else None
        if not is_shared:
            return Footprint((), fixed, False, traffic)
        starts = sampled(access)
        return Footprint(merged(starts, starts + access.size), ZERO, False, traffic)
    periodic = all(isinstance(t, Ring) and is_shared for t in moving.terms)
    if periodic and not space.is_complete:
        # A guard that fails in the sampled iterations may pass in a later one.
        active = np.broadcast_to(access.threads, active.shape)
    starts = np.broadcast_to(moving.evaluate(given), active.shape)[active]
    row, thread = np.nonzero(active)
    requests = np.unique(starts * MOST_POINTS * WARP + row * WARP + thread // WARP).size
    return Footprint(
        merged(starts, starts + access.size),
        fixed,
        space.is_complete or (periodic and active.size < MOST_POINTS),
        requests * access.size if space.is_complete else None,
    )
