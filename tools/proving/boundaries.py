"""Solves for inputs that bring the two sides of a comparison together, by changing one element."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...analyses.trace.graph import (
    BYTE,
    ELEMENT_SHIFT,
    Array,
    Kind,
    Node,
    Trace,
    depends_on_data,
)
from ...dialects.tile.formula import operator
from ...runtime.trace.unrounded import Unrounded

_SECANT_STEPS = 8
_NUDGES = (0, 2.0**-20, -(2.0**-20), 2.0**-9, -(2.0**-9), 0.5, -0.5)


class Comparison(NamedTuple):
    """One element of a `setp`, `min` or `max` on data."""

    trace: Trace
    node: Node
    row: int

    @property
    def key(self) -> tuple[object, ...]:
        """Is the same for comparisons of one kind with the same constant."""
        return self.node.name, *(min(int(arg[self.row]), 0) for arg in self.node.args)


def compares(node: Node) -> bool:
    return node.kind is Kind.STEP and node.data and node.name.startswith(("setp", "min", "max"))


def comparisons_in(traces: Sequence[Trace], blocks: Sequence[int] | None) -> list[Comparison]:
    """Return, for each key, the first comparison with a constant that one of these blocks makes."""
    found: dict[tuple[object, ...], Comparison] = {}
    for trace in traces:
        seen = set[object]()
        for node in filter(compares, trace.nodes):
            if node.op in seen or node.threads is None:
                continue
            rows = depends_on_data(node.args[0]) != depends_on_data(node.args[1])
            rows &= True if blocks is None else np.isin(node.threads >> 10, blocks)
            if rows.any():
                seen.add(node.op)
                comparison = Comparison(trace, node, int(rows.argmax()))
                found.setdefault(comparison.key, comparison)
    return list(found.values())


def _cone(comparison: Comparison) -> tuple[Trace, list[tuple[Node, int]]]:
    """Return the nodes that a comparison needs, and the references to loads among their args."""
    trace, last, index = comparison
    starts = np.array([node.start for node in trace.nodes])
    needed: dict[int, list[Array]] = {last.time: [np.array([last.start + index << ELEMENT_SHIFT])]}
    nodes, loads = {0, last.time}, list[tuple[Node, int]]()
    for node in reversed(trace.nodes[: last.time + 1]):
        if node.time not in needed:
            continue
        references = np.unique(np.concatenate(needed.pop(node.time)))
        rows = (references >> ELEMENT_SHIFT) - node.start
        args = [arg[rows] for arg in node.args] if node.kind is not Kind.PRODUCT else []
        if node.kind is Kind.PRODUCT:
            (a, b, c), (w, m, n) = node.args, np.unravel_index(rows, node.args[2].shape)
            args = [a[w, m].ravel(), b[w, :, n].ravel(), c[w, m, n]]
        elif node.kind is Kind.LOAD:
            loads.append((node, int(references[0])))
        for arg in args:
            arg = arg[arg >= 0]
            owners = np.searchsorted(starts, arg >> ELEMENT_SHIFT, "right") - 1
            for owner in map(int, np.unique(owners)):
                needed.setdefault(owner, []).append(arg[owners == owner])
                nodes.add(owner)
    return Trace([trace.nodes[number] for number in sorted(nodes)]), loads


def near_boundary(
    comparison: Comparison, buffers: Mapping[str, Array], types: Mapping[str, str]
) -> Iterator[dict[str, Array]]:
    """Yield changed buffers for which the comparison's sides are equal, or nearly."""
    cone, loads = _cone(comparison)
    source = operator(comparison.node.name).source
    sides = np.array([arg[comparison.row] for arg in comparison.node.args[:2]])
    for load, reference in dict.fromkeys(loads[:1] + loads[-1:]):
        assert load.values is not None
        name, original = load.name, buffers[load.name]
        offset = load.values[(reference >> ELEMENT_SHIFT) - load.start] + (reference & BYTE)
        if not 0 <= (place := int(offset) // original.itemsize) < original.size:
            continue

        def changed(value: float, name: str = name, place: int = place) -> dict[str, Array]:
            data = buffers[name].copy()
            whole = data.dtype.kind in "iu"
            data.flat[place] = np.array(np.rint(value) if whole else value).astype(data.dtype)
            return {name: data}

        points, gaps = [float(original.flat[place])], list[float]()
        with np.errstate(all="ignore"):
            for _ in range(_SECANT_STEPS):
                values = Unrounded(cone, {**buffers, **changed(points[-1])}, types)
                a, b = values.numbers(sides, source.replace("b32", "s32"))[0]
                gaps.append(float(a) - float(b))
                if not gaps[-1] or not np.isfinite(gaps[-1]) or gaps[-1] in gaps[:-1]:
                    break
                slope = np.diff(gaps[-2:]) / np.diff(points[-2:])
                points.append(
                    points[-1] + 1 if len(gaps) == 1 else points[-1] - gaps[-1] / slope[0]
                )
            if not np.isfinite(root := points[-1]):
                continue
            nudged = [changed(root + nudge * max(abs(root), 2)) for nudge in _NUDGES]
        yield from nudged
