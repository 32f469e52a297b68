"""The order that threads make with fences and flags, also between blocks.

A fence sums up what its thread knows. A strong write after it leaves that knowledge with the flag,
a strong read of the flag observes it, and a fence after the read acquires it. A barrier may lie
between any two of these steps, so that different threads of a block take them.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from ..emulator.floats import Array
from ..emulator.threads import Threads

Knowledge: TypeAlias = Mapping[tuple[int, bool], Array]
"""
The time up to which each actor of a cluster is known. The key is the cluster's number, and whether
the knowledge is good outside that cluster.
"""

NOTHING: Knowledge = {}


def joined(parts: Iterable[Knowledge]) -> Knowledge:
    """Return all that the parts know. One that knows it all is returned itself."""
    whole = NOTHING
    for part in {id(part): part for part in parts}.values():
        whole, part = (whole, part) if len(whole) > len(part) else (part, whole)
        news: dict[tuple[int, bool], Array] = {}
        for key, times in part.items():
            old = whole.get(key)
            if old is None:
                news[key] = times
            elif old is not times and (times > old).any():
                news[key] = np.maximum(old, times)
        whole = {**whole, **news} if news else whole
    return whole


def by_warp(threads: Threads) -> Iterator[tuple[int, slice]]:
    starts = np.searchsorted(threads.warp, threads.warps).tolist()
    return zip(threads.warps.tolist(), map(slice, starts, [*starts[1:], None]), strict=True)


class Events:
    """Knowledge that warps have gained, and that barriers pass on to the others of the cluster."""

    def __init__(self, known: Array, warps: int):
        self._known, self._warps = known, warps
        self._lists: dict[int, dict[int, list[tuple[int, Knowledge]]]] = {}
        """By cluster and warp, the times of its events and all that it had gained by then."""

    def __bool__(self) -> bool:
        return bool(self._lists)

    def add(self, warp: int, time: int, knowledge: Knowledge) -> None:
        if knowledge:
            events = self._lists.setdefault(warp // self._warps, {}).setdefault(warp, [])
            before = events[-1][1] if events else NOTHING
            if (after := joined((knowledge, before))) is not before:
                events.append((time, after))

    def seen_by(self, warp: int) -> Knowledge:
        parts: list[Knowledge] = []
        for other, events in self._lists.get(warp // self._warps, {}).items():
            time = int(self._known[warp, other % self._warps])
            count = len(events) if other == warp else bisect_right(events, time, key=itemgetter(0))
            parts += [events[count - 1][1]] if count else []
        return joined(parts)


class Flags:
    """The fences and flags of one batch. `messages` outlasts it, as the flags' memory does."""

    def __init__(self, known: Array, warps: int, messages: list[Knowledge]):
        self.observed = Events(known, warps)
        self.acquired = Events(known, warps)
        self.fenced = Events(known, warps)
        self._messages = messages

    def acquire(self, warp: int, time: int, cluster: int, far: bool) -> None:
        """Run the half of a fence that follows a read. With `far` its scope is the device."""
        seen = self.observed.seen_by(warp)
        self.acquired.add(warp, time, seen if far else _within(seen, cluster))

    def release(self, warp: int, time: int, cluster: int, far: bool, clock: Array) -> None:
        """Run the half of a fence that precedes a write, in a warp that knows `clock`."""
        seen = self.observed.seen_by(warp)
        own = np.maximum(clock, seen.get((cluster, False), 0))
        knowledge = (
            {(cluster, False): own, (cluster, True): own} if far else {(cluster, False): own}
        )
        self.fenced.add(warp, time, joined((knowledge, seen)) if far else knowledge)

    def read(self, warp: int, time: int, numbers: Array, acquires: bool) -> None:
        """Observe the messages with these numbers."""
        if numbers.any():
            knowledge = joined(self._distinct(numbers))
            self.observed.add(warp, time, knowledge)
            if acquires:
                self.acquired.add(warp, time, knowledge)

    def write(self, warp: int, numbers: Array) -> Array:
        """Return the messages that these become when the warp adds what it has fenced."""
        fenced = self.fenced.seen_by(warp)
        if not fenced:
            return numbers
        first = len(self._messages)
        self._messages += [joined((message, fenced)) for message in self._distinct(numbers)]
        return first + np.searchsorted(np.unique(numbers), numbers)

    def _distinct(self, numbers: Array) -> list[Knowledge]:
        return [self._messages[int(number)] for number in np.unique(numbers)]


def _within(knowledge: Knowledge, cluster: int) -> Knowledge:
    return {key: knowledge[key] for key in [(cluster, False)] if key in knowledge}
