"""Folds: trees of `add`, `max` or `min` over a thread's elements and across lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

from ...dialects import ptx
from ...dialects.tile.formula import operator
from .nodes import Kind, Node, in_order


def extreme_of(first: Node, second: Node, test: Node) -> str | None:
    """Return `max` or `min` for a select such as `a > b ? a : b`."""
    if test.opcode != "setp" or set(test.args) != {first, second} or not test.operator.modifiers:
        return None
    greater = {"g": True, "l": False}.get(test.operator.modifiers[0][0])
    return None if greater is None else "max" if greater == (test.args[0] is first) else "min"


def combiner(node: Node) -> str | None:
    if node.kind is not Kind.STEP:
        return None
    return extreme_of(*node.args) if node.opcode == "selp" else _combiner_of(node.mnemonic)


@cache
def _combiner_of(mnemonic: str) -> str | None:
    kind = operator(mnemonic)
    if not ptx.is_float(kind.result) or {"relu", "sat", "abs"}.intersection(kind.modifiers):
        return None
    return {"add": "add", "fma": "add", "mad": "add", "max": "max", "min": "min"}.get(kind.opcode)


def accumulands(node: Node) -> tuple[Node, ...]:
    return node.args[2:] if node.opcode in ("fma", "mad") else node.args[:2]


@dataclass(eq=False)
class Fold:
    root: Node
    combiner: str
    steps: list[Node]
    """The tree, in order; the root is last."""
    inputs: list[Node]
    lanes: int
    """The bits of the lane number that its butterflies join."""


def _inner_args(node: Node, together: Callable[[Node, Node], bool]) -> list[Node]:
    """Return the arguments that belong to the same tree, because nothing else needs them."""
    inner: list[Node] = []
    parts = accumulands(node)
    for arg in dict.fromkeys(parts):
        butterflies = [p for p in parts if p.opcode == "bfly" and p.args[0] is arg]
        fits = arg.args[0] in parts if arg.opcode == "bfly" else combiner(arg) == combiner(node)
        private = not arg.escapes and all(u is node or u in butterflies for u in arg.users)
        shared_with_butterfly = all(not b.escapes and b.users == [node] for b in butterflies)
        if fits and private and shared_with_butterfly and node.args.count(arg) == 1:
            inner += [arg] * together(arg, node)
    return inner


def find_folds(
    nodes: Sequence[Node],
    sort: Callable[[Node], Hashable],
    together: Callable[[Node, Node], bool],
) -> dict[Node, Fold]:
    """Map roots to the trees that cross lanes or join three elements of one class."""
    inner = {node: _inner_args(node, together) for node in nodes if combiner(node)}

    def term(step: Node) -> list[tuple[Hashable, ...]]:
        """Return the classes of what this step itself adds to the tree."""
        outer = [arg for arg in accumulands(step) if arg not in inner[step]]
        products = [arg.args if arg.opcode == "mul" else (arg,) for arg in outer]
        products += [step.args[:2]] * (step.opcode in ("fma", "mad"))
        return [
            (*sorted((sort(factor) for factor in factors), key=hash),)
            for factors in products
            if not all(factor.fixed for factor in factors)
        ]

    folds: dict[Node, Fold] = {}
    absorbed = {arg for args in inner.values() for arg in args}
    roots = [node for node in inner if node not in absorbed]
    while roots:
        steps = [roots.pop()]
        for step in steps:
            steps += inner.get(step, ())
        counts = Counter(kind for step in steps if step in inner for kind in term(step))
        crosses = any(step.opcode == "bfly" for step in steps)
        if not crosses and max(counts.values(), default=0) < 3:
            continue
        # What is added once at the end, such as an epsilon or a running sum, is not part of it.
        root = steps[0]
        most = max(counts.values(), default=0)
        while len(inner[root]) == 1 and inner[root][0] in inner:
            if any(counts[kind] == most > 1 for kind in term(root)):
                break
            steps.remove(root)
            root = inner[root][0]
        fused = any(step.opcode in ("fma", "mad") for step in steps)
        # A sum of products starts with a plain product.
        steps += [
            arg
            for step in steps
            if fused and step in inner
            for arg in accumulands(step)
            if arg.opcode == "mul"
            and arg.users == [step]
            and not arg.escapes
            and together(arg, step)
        ]
        members = set(steps)
        outer = (arg for step in steps for arg in step.args if arg not in members)
        inputs = {arg for arg in outer if arg.kind is not Kind.CONSTANT}
        lanes = 0
        for step in steps:
            lanes |= step.args[1].bits if step.opcode == "bfly" else 0
        folds[root] = Fold(root, combiner(root) or "", in_order(members), in_order(inputs), lanes)
    return folds
