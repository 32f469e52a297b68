"""Which thread a value comes from, through a shuffle or through shared memory."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import ptx
from ..addresses import Addresses
from ..chains import uncopied
from ..expressions import Given, Mask, Vector
from ..values import pointer_in
from .kernel import Kernel
from .nodes import Node

_LOOK_BACK = 96
"""Stores, from a load."""


@dataclass(frozen=True)
class Delivery:
    """Each of `threads` gets the `node` of thread `source[thread]`."""

    node: Node
    threads: Mask
    source: Vector


def byte_offset(node: Node, load: ptx.LdOp) -> int:
    """Where a loaded element is, from the load's address."""
    member = next(n for n, data in enumerate(load.data) if data is node.value)
    return member * load.element_bytes + node.offset // 8


class Exchange:
    def __init__(self, kernel: Kernel, addresses: Addresses):
        self.kernel, self.addresses, self.block = kernel, addresses, addresses.block
        self._stores = [
            op for op in kernel.position if isinstance(op, ptx.StOp) and op.space == "shared"
        ]
        self._known: dict[Node, list[Delivery]] = {}

    def deliveries(self, node: Node) -> list[Delivery]:
        """Empty if the node is no exchange, or one that cannot be followed."""
        if node not in self._known:
            op, self._known[node] = node.op, []
            if isinstance(op, ptx.ShflOp) and node.args:
                self._known[node] = self._shuffled(node, op, {})
            elif isinstance(op, ptx.LdOp) and op.space == "shared" and not node.args:
                self._known[node] = self._loaded(node, op)
        return self._known[node]

    def in_range(self, op: ptx.ShflOp) -> Mask | None:
        """A shuffle's predicate."""
        route = self._route(op, {})
        return route and route[1]

    def rounds(self, node: Node) -> list[Delivery]:
        """For a shuffle in a loop of one block, as over `warpSize`, what each trip delivers."""
        op, addresses = node.op, self.addresses
        if not isinstance(op, ptx.ShflOp) or op.parent is None:
            return []
        if (loop := addresses.flow.loop_of(op.parent)) is None or len(loop.blocks) > 1:
            return []
        again = next(c for to, c in addresses.edge_conditions(op.parent) if to is op.parent)
        trip, found = addresses.leaves.trip(loop), list[Delivery]()
        while again.leaves <= {trip} and len(found) < 6:
            found += self._shuffled(node, op, {trip: len(found)})
            if not found or not np.any(again.evaluate({trip: len(found) - 1})):
                return found
        return []

    def _shuffled(self, node: Node, op: ptx.ShflOp, given: Given) -> list[Delivery]:
        if (route := self._route(op, given)) is None:
            return []
        exists = route[0] < self.block.count
        return [Delivery(node.args[0], exists, np.where(exists, route[0], 0))]

    def _route(self, op: ptx.ShflOp, given: Given) -> tuple[Vector, Mask] | None:
        controls = [self.addresses.value(source) for source in op.sources[1:3]]
        if op.mode is None or not all(control.leaves <= given.keys() for control in controls):
            return None
        operand, clamp = (control.evaluate(dict(given)) for control in controls)
        lane, operand, segment = self.block.lanes, operand & 31, clamp >> 8 & 31
        bound = lane & segment | clamp & 31 & ~segment
        source = {
            "up": lane - operand,
            "down": lane + operand,
            "bfly": lane ^ operand,
            "idx": lane & segment | operand & ~segment,
        }[op.mode]
        valid = source >= bound if op.mode == "up" else source <= bound
        return self.block.numbers - lane + np.where(valid, source, lane), valid

    def _holds_products(self, store: ptx.StOp, load: ptx.LdOp) -> bool:
        """A GEMM's result on its way to other threads is no total, and is costly to follow."""
        owners = (getattr(uncopied(data), "owner", None) for data in store.data)
        same_buffer = self.kernel.buffer(store) == self.kernel.buffer(load)
        return same_buffer and all(owner in self.kernel.chains.links for owner in owners)

    def _loaded(self, node: Node, load: ptx.LdOp) -> list[Delivery]:
        position, addresses = self.kernel.position, self.addresses
        address = addresses.value(load.address)
        wanted = self.block.spread(address.constant) + byte_offset(node, load)
        end = bisect(self._stores, position[load], key=position.__getitem__)
        if not end or self._holds_products(self._stores[end - 1], load):
            return []
        waiting, found = addresses.threads(load).copy(), list[Delivery]()
        for store in reversed(self._stores[max(end - _LOOK_BACK, 0) : end]):
            target = addresses.value(store.address)
            if target.symbolic != address.symbolic:
                if pointer_in(target) is pointer_in(address) or pointer_in(target) is None:
                    break
                continue
            writers = np.flatnonzero(addresses.threads(store))
            starts = self.block.spread(target.constant)[writers]
            size = store.element_bytes
            for offset in range(0, size * len(store.data), max(node.width // 8, 1)):
                hits = wanted[:, None] == starts[None, :] + offset
                served, data = waiting & hits.any(axis=1), store.data[offset // size]
                if served.any() and isinstance(data, SSAValue) and node.width <= 8 * size:
                    stored = self.kernel.graph.element(data, offset % size * 8, node.width)
                    found.append(Delivery(stored, served, writers[hits.argmax(axis=1)]))
                    waiting = waiting & ~served
            if not waiting.any():
                break
        return found
