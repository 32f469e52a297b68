"""The iterations of the loops around an op, enumerated for all threads at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from .addresses import Addresses
from .expressions import Given, Mask, Trip

MOST_POINTS = 1 << 18
"""The limit on threads times iterations. Longer loops are enumerated only this far."""


@dataclass(frozen=True)
class IterationSpace:
    """A table with a row for each combination of iterations and a column for each thread."""

    counters: Given
    """The value of each loop's counter, as a column."""
    active: Mask
    """Whether the thread may run the op in the row's iteration."""
    is_complete: bool


def active_threads(addresses: Addresses, op: Operation, counters: Given) -> Mask:
    """Return the threads that may run an op when the loops' counters have these values."""
    active = addresses.threads(op)
    for condition in addresses.conditions(op):
        if condition.leaves and condition.leaves <= counters.keys():
            active = active & (condition.evaluate(dict(counters)) != 0)
    return active


def iteration_space(
    addresses: Addresses, op: Operation, threads: Mask, samples: Callable[[Trip], int]
) -> IterationSpace:
    """Enumerate each loop whole, or its first `samples` iterations if its trip count is unknown."""
    counters: Given = {}
    active, is_complete = threads[None, :], True
    for counter in map(addresses.leaves.trip, addresses.loops_around(op)):
        expression = addresses.trips(counter.loop)
        count = None if expression is None else expression.known
        if count is None:
            wanted = samples(counter)
        else:
            wanted = int(np.max(addresses.block.spread(count)[threads], initial=1))
        length = max(min(wanted, MOST_POINTS // active.size), 1)
        is_complete &= count is not None and length == wanted
        counters = {term: np.tile(column, (length, 1)) for term, column in counters.items()}
        counters[counter] = column = np.repeat(np.arange(length), len(active))[:, None]
        active = np.tile(active, (length, 1)) & (True if count is None else column < count)
    return IterationSpace(counters, active & active_threads(addresses, op, counters), is_complete)
