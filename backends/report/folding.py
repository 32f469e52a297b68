"""Saying a repeated thing once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from ...analyses.union_find import grouped

T = TypeVar("T")

_LONGEST_PERIOD = 8


@dataclass(frozen=True)
class Folder:
    """Groups things whose keys are equal; one that is not enabled leaves each on its own."""

    enabled: bool = True

    def all(self, items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
        """Wherever they stand, in the order of their first appearance."""
        return grouped(items, key) if self.enabled else [[item] for item in items]

    def many(self, items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
        """As `all`, but two or three alike stay apart: they are more likely to be Q, K and V."""
        items = list(items)
        counts = Counter(map(key, items))
        return self.all(items, lambda item: key(item) if counts[key(item)] > 3 else object())

    def runs(self, items: Sequence[T], key: Callable[[T], Hashable]) -> list[list[T]]:
        """Adjacent repeats of a pattern, by their place in it: `ababac` gives `aaa bb c`."""
        keys = [key(item) for item in items]
        groups: list[list[T]] = []
        start = 0
        while start < len(items):
            end, period = start + 1, 1
            for trial in range(1, _LONGEST_PERIOD * self.enabled + 1):
                stop = start + trial
                while stop < len(keys) and keys[stop] == keys[stop - trial]:
                    stop += 1
                if start + 2 * trial <= stop <= len(keys) and stop > end:
                    end, period = stop, trial
            groups += [list(items[start + place : end : period]) for place in range(period)]
            start = end
        return groups


def evenly(items: Sequence[T], value: Callable[[T], int]) -> Iterator[list[T]]:
    """Cuts a sequence into runs whose values are evenly spaced; a run of three beats one of two."""
    values = [value(item) for item in items]
    start = 0
    while start < len(items):
        end = start + 2
        while end < len(items) and common_step(values[end - 2 : end + 1]) is not None:
            end += 1
        if end == start + 2 and end + 1 < len(items):
            end -= common_step(values[start + 1 : end + 2]) is not None
        yield list(items[start:end])
        start = end


def common_step(numbers: Sequence[int]) -> int | None:
    steps = {second - first for first, second in pairwise(numbers)}
    return steps.pop() if len(steps) == 1 else None


def series(numbers: Iterable[int], prefix: str = "") -> str:
    """`1-4`, `21,23..59` or `1,5,6`."""
    parts: list[str] = []
    for run in evenly(sorted(set(numbers)), int):
        if common_step(run) == 1:
            parts.append(f"{run[0]}-{run[-1]}")
        else:
            parts += [f"{run[0]},{run[1]}..{run[-1]}"] if len(run) > 3 else map(str, run)
    return prefix + ",".join(parts) if parts else ""


def span(ranges: Iterable[Sequence[int]]) -> tuple[int, int]:
    """The least range that holds them all."""
    ends = [end for pair in ranges for end in pair]
    return min(ends), max(ends)
