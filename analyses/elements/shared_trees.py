"""Loops that reduce a row in shared memory, such as `s[t] += s[t + k]` for halving `k`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import Loop, terminator
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Expression, Given, Vector
from .kernel import Kernel
from .nodes import Node
from .reduction_trees import combiner

_MOST_TRIPS = 32


@dataclass(frozen=True)
class Gathered:
    """After the loop, address `i` holds `weights[i, j]` times what `slots[j]` held before it."""

    combiner: str
    slots: Vector
    weights: NDArray[np.float32]


@dataclass(frozen=True)
class SharedTree:
    kernel: Kernel
    addresses: Addresses
    loop: Loop
    steps: dict[ptx.StOp, Node]
    """Each store, and the sum or maximum that it writes."""

    @property
    def start(self) -> Operation:
        return terminator(self.loop.header)

    def gather(self, base: Expression, wanted: Vector) -> Gathered | None:
        """Return what the offsets `wanted` from `base` hold at the end, if that is understood."""
        moves: list[tuple[Node, list[Vector]]] = []
        for trip in range(self._trips or 0):
            for store, step in self.steps.items():
                if self.base(store) != base:
                    continue
                loads = [arg.op for arg in step.args if isinstance(arg.op, ptx.LdOp)]
                if len(loads) != len(step.args) or not all(
                    len(load.data) == 1 and self.base(load) == base for load in loads
                ):
                    return None
                moves.append((step, self._offsets(store, loads, trip)))
        slots = np.unique(np.concatenate([wanted, *(v for _, offsets in moves for v in offsets)]))
        weights = (slots[:, None] == wanted).astype(np.float32)
        combiners = set[str | None]()
        for step, offsets in reversed(moves):
            written, *read = (np.searchsorted(slots, vector) for vector in offsets)
            moved, weights[written] = weights[written], 0
            combiners |= {combiner(step)} if moved.any() else set()
            for source in read:
                np.add.at(weights, source, moved)
        kind = combiners.pop() if len(combiners) == 1 else None
        return Gathered(kind, slots, weights.T) if kind else None

    def base(self, op: ptx.MemoryOp) -> Expression:
        """Return the part of an address that depends on neither thread nor iteration."""
        own = {self.addresses.leaves.trip(self.loop)}
        address = self.addresses.value(op.address)
        return address.keeping(lambda product: any(not term.leaves <= own for term in product))

    def _offsets(self, store: ptx.StOp, loads: list[ptx.LdOp], trip: int) -> list[Vector]:
        """Return the store's offsets and then the loads', in the threads of one iteration."""
        addresses, block = self.addresses, self.addresses.block
        given: Given = {addresses.leaves.trip(self.loop): trip}
        threads = addresses.threads(store)
        for condition in addresses.conditions(store):
            if condition.leaves <= given.keys():
                threads = threads & (block.spread(condition.evaluate(dict(given))) != 0)
        offsets = (addresses.value(op.address) - self.base(op) for op in (store, *loads))
        return [block.spread(offset.evaluate(dict(given)))[threads] for offset in offsets]

    @cached_property
    def _trips(self) -> int | None:
        trip = self.addresses.leaves.trip(self.loop)
        exits = [
            condition
            for block in self.loop.blocks
            for to, condition in self.addresses.edge_conditions(block)
            if to not in self.loop.blocks
        ]
        if all(condition.leaves <= {trip} for condition in exits):
            for number in range(_MOST_TRIPS):
                if any(np.any(condition.evaluate({trip: number})) for condition in exits):
                    return number + 1
            message = f"a reduction in shared memory has over {_MOST_TRIPS} iterations"
            self.kernel.note_limit(self.start, message)
        return None


def find_trees(kernel: Kernel, addresses: Addresses, stores: list[ptx.StOp]) -> list[SharedTree]:
    """Find the loops in which a store joins what another iteration left in its buffer."""
    trees: dict[Loop, SharedTree] = {}
    for store in stores:
        loop, data = store.parent and addresses.flow.loop_of(store.parent), store.data[0]
        if not loop or len(store.data) > 1 or not isinstance(data, SSAValue):
            continue
        step = kernel.graph.element(data, 0, 8 * store.element_bytes)
        loads = [arg.op for arg in step.args if isinstance(arg.op, ptx.LdOp)]
        if len(step.args) == 2 and combiner(step):
            trip = addresses.leaves.trip(loop)
            if any(
                kernel.buffer(load) == kernel.buffer(store)
                and trip in (addresses.value(load.address) - addresses.value(store.address)).leaves
                for load in loads
            ):
                trees.setdefault(loop, SharedTree(kernel, addresses, loop, {})).steps[store] = step
    return list(trees.values())
