"""Dominators of a graph of numbered nodes, in near-linear time (xDSL's are quadratic)."""

from collections.abc import Sequence
from functools import cached_property


class Dominators:
    """The dominator tree of the nodes reachable from `root`, by the semi-NCA algorithm."""

    def __init__(self, successors: Sequence[Sequence[int]], root: int = 0):
        self.root = root
        self.predecessors: list[list[int]] = [[] for _ in successors]
        """Reachable predecessors only."""
        self.postorder: list[int] = []
        self.parent = [-1] * len(successors)
        """Each node's immediate dominator; -1 for the root and for unreachable nodes."""

        nodes, number, tree_parent = [root], {root: 0}, [0]
        stack = [(root, iter(successors[root]))]
        while stack:
            node, remaining = stack[-1]
            for successor in remaining:
                self.predecessors[successor].append(node)
                if successor not in number:
                    number[successor] = len(nodes)
                    nodes.append(successor)
                    tree_parent.append(number[node])
                    stack.append((successor, iter(successors[successor])))
                    break
            else:
                self.postorder.append(stack.pop()[0])

        semi = list(range(len(nodes)))
        best, ancestor = semi.copy(), tree_parent.copy()
        for current in range(len(nodes) - 1, 0, -1):
            for predecessor in self.predecessors[nodes[current]]:
                start = top = number[predecessor]
                path: list[int] = []
                while top > current and ancestor[top] > current:
                    path.append(top)
                    top = ancestor[top]
                for below in reversed(path):
                    best[below] = min(best[below], best[ancestor[below]])
                    ancestor[below] = ancestor[ancestor[below]]
                semi[current] = min(semi[current], best[start] if start > current else start)
            best[current] = semi[current]
        for current in range(1, len(nodes)):
            while tree_parent[current] > semi[current]:
                tree_parent[current] = tree_parent[tree_parent[current]]
            self.parent[nodes[current]] = nodes[tree_parent[current]]

    def reachable(self, node: int) -> bool:
        return node == self.root or self.parent[node] >= 0

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.parent]
        for node, parent in enumerate(self.parent):
            if parent >= 0:
                children[parent].append(node)
        return children

    @cached_property
    def _intervals(self) -> tuple[list[int], list[int]]:
        size = [1] * len(self.parent)
        for node in self.postorder[:-1]:
            size[self.parent[node]] += size[node]
        first = [-1] * len(self.parent)
        first[self.root] = 0
        for node in reversed(self.postorder):
            position = first[node] + 1
            for child in self.children[node]:
                first[child] = position
                position += size[child]
        return first, size

    def dominates(self, above: int, below: int) -> bool:
        """Whether every path from the root to `below` meets `above`. Both must be reachable."""
        first, size = self._intervals
        return 0 <= first[above] <= first[below] < first[above] + size[above]

    @cached_property
    def frontiers(self) -> list[set[int]]:
        frontiers: list[set[int]] = [set() for _ in self.parent]
        for node, predecessors in enumerate(self.predecessors):
            for runner in predecessors:
                while runner != self.parent[node] and node not in frontiers[runner]:
                    frontiers[runner].add(node)
                    runner = self.parent[runner]
        return frontiers
