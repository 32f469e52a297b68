"""Dominators and frontiers of random graphs, against their definitions."""

import random

from xdsl_ptx.dialects.dominance import Dominators


def reached(successors, root, without=None):
    seen, work = set(), [root]
    while work:
        if (node := work.pop()) not in seen and node != without:
            seen.add(node)
            work += successors[node]
    return seen


def test_random_graphs():
    rng = random.Random(0)
    for _ in range(1000):
        nodes = range(rng.randint(1, 14))
        successors = [rng.choices(nodes, k=rng.randint(0, 3)) for _ in nodes]
        root = rng.choice(nodes)
        tree, live = Dominators(successors, root), reached(successors, root)
        below = {node: live - reached(successors, root, node) for node in live}
        assert {node for node in nodes if tree.reachable(node)} == live == set(tree.postorder)
        for node in live:
            assert {other for other in live if tree.dominates(node, other)} == below[node]
            leaving = {s for other in below[node] for s in successors[other]}
            assert tree.frontiers[node] == leaving - (below[node] - {node})


def test_a_long_chain_needs_no_recursion():
    count = 20_000
    tree = Dominators([[node + 1, 1] for node in range(count - 1)] + [[]])
    assert tree.parent[2:] == list(range(1, count - 1))
