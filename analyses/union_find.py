"""Disjoint sets."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")


class UnionFind(Generic[_Key]):
    """Unlike xDSL's, it takes keys as they come."""

    def __init__(self) -> None:
        self._parent: dict[_Key, _Key] = {}

    def find(self, key: _Key) -> _Key:
        root = key
        while root in self._parent:
            root = self._parent[root]
        while key in self._parent:
            self._parent[key], key = root, self._parent[key]
        return root

    def join(self, first: _Key, *others: _Key) -> None:
        root = self.find(first)
        for other in others:
            if (other := self.find(other)) != root:
                self._parent[other] = root


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """Group the items with equal keys, in order of first appearance."""
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
