"""Which thread a value comes from, through a shuffle or through shared memory."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ..gemm.chains import uncopied
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import Expression, Given, Mask, Vector
from ..symbolic.integer_instructions import shuffle_route
from ..symbolic.pointers import pointer_in
from .kernel import Kernel
from .nodes import Node
from .shared_trees import SharedTree, find_trees

_LOOK_BACK = 96
"""How many earlier stores to search for a load's writer."""


@dataclass(frozen=True)
class Delivery:
    """Each of `threads` gets the `node` of thread `source[thread]`."""

    node: Node
    threads: Mask
    source: Vector
    weights: NDArray[np.float32] | None = None
    """If many are joined, it gets that of each thread `s`, `weights[source[thread], s]` times."""
    steps: tuple[Node, ...] = ()
    """Those of the loop that has joined them."""


def byte_offset(node: Node, load: ptx.LdOp) -> int:
    """Return the offset of a loaded element from the load's address."""
    member = next(n for n, data in enumerate(load.data) if data is node.value)
    return member * load.element_bytes + node.offset // 8


def _is_shared_sum(op: Operation) -> TypeGuard[ptx.MemoryOp]:
    if not isinstance(op, ptx.MemoryOp) or op.opcode not in ("atom", "red"):
        return False
    return op.space == "shared" and {"add", "f32"} <= set(op.modifiers)


class Exchange:
    def __init__(self, kernel: Kernel, addresses: Addresses):
        self.kernel, self.addresses, self.block = kernel, addresses, addresses.block
        ops = kernel.with_effects
        stores = [op for op in ops if isinstance(op, ptx.StOp) and op.space == "shared"]
        self._trees = find_trees(kernel, addresses, stores)
        in_trees = {store for tree in self._trees for store in tree.steps}
        self._stores = [store for store in stores if store not in in_trees]
        self._atomics = [op for op in ops if _is_shared_sum(op)]
        self._known: dict[Node, list[Delivery]] = {}

    def deliveries(self, node: Node) -> list[Delivery]:
        """List where a shuffled or shared value comes from, or nothing if that is unknown."""
        if node not in self._known:
            op, self._known[node] = node.op, []
            if isinstance(op, ptx.ShflOp) and node.args:
                self._known[node] = self._shuffled(node, op, {})
            elif isinstance(op, ptx.LdOp) and op.space == "shared" and not node.args:
                self._known[node] = self._loaded(node, op)
        return self._known[node]

    def contributions(self, node: Node, kind: str) -> list[Delivery]:
        """List the deliveries, and what atomics or a tree in a loop have reduced by `kind`."""
        op, found = node.op, self.deliveries(node)
        if isinstance(op, ptx.LdOp) and op.space == "shared" and not node.args:
            found = found + (self._gathered(node, op, kind) if self._trees else [])
            found += self._accumulated(node, op) if self._atomics and kind == "add" else []
        return found

    def in_range(self, op: ptx.ShflOp) -> Mask | None:
        """Return a shuffle's predicate in each thread, if it is known."""
        route = self._route(op, {})
        return route and route[1]

    def rounds(self, node: Node) -> list[Delivery]:
        """List what each iteration delivers, for a shuffle in a loop such as over `warpSize`."""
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
        lanes, in_range = shuffle_route(op, operand, clamp, self.block)
        return self.block.numbers - self.block.lanes + lanes, in_range

    def _holds_products(self, store: ptx.StOp, load: ptx.LdOp) -> bool:
        """Return whether a store only stages a GEMM's result, which is costly to follow."""
        owners = (getattr(uncopied(data), "owner", None) for data in store.data)
        same_buffer = self.kernel.buffer(store) == self.kernel.buffer(load)
        return same_buffer and all(owner in self.kernel.chains.links for owner in owners)

    def _loaded(self, node: Node, load: ptx.LdOp) -> list[Delivery]:
        address = self.addresses.value(load.address)
        wanted = self._offsets(node, load)
        start, end = self._since_tree(load), self._stores_before(load)
        if end and self._holds_products(self._stores[end - 1], load):
            return []
        threads = self.addresses.threads(load)
        return self._written(node.width, address, wanted, threads, self._stores[start:end])

    def _gathered(self, node: Node, load: ptx.LdOp, kind: str) -> list[Delivery]:
        waiting, address = self.addresses.threads(load), self.addresses.value(load.address)
        for delivery in self.deliveries(node):
            waiting = waiting & ~delivery.threads
        if (tree := self._tree_before(load)) is None or not waiting.any():
            return []
        wanted, row = np.unique(self._offsets(node, load), return_inverse=True)
        gathered = tree.gather(address.symbolic, wanted)
        if gathered is None or gathered.combiner != kind:
            return []
        first = next(iter(tree.steps))
        stores = self._stores[self._since_tree(first) : self._stores_before(tree.start)]
        needed = np.sum(gathered.weights, axis=0) > 0
        filled = self._written(node.width, address, gathered.slots, needed, stores)
        for part in filled:
            needed = needed & ~part.threads
        complete = waiting & (gathered.weights @ needed == 0)[row]
        found: list[Delivery] = []
        for part in filled:
            writes = (part.source[:, None] == self.block.numbers) & part.threads[:, None]
            weights = gathered.weights @ writes
            found.append(Delivery(part.node, complete, row, weights, (*tree.steps.values(),)))
        return found

    def _accumulated(self, node: Node, load: ptx.LdOp) -> list[Delivery]:
        addresses, position = self.addresses, self.kernel.position
        address, loops = addresses.value(load.address), set(addresses.loops_around(load))
        offsets = self._offsets(node, load)
        wanted, row = np.unique(offsets, return_inverse=True)
        found: list[Delivery] = []
        for atomic in self._atomics:
            target, added = addresses.value(atomic.address), atomic.sources[1]
            if position[atomic] > position[load] or target.symbolic != address.symbolic:
                continue
            starts = self.block.spread(target.constant)
            hits = (wanted[:, None] == starts) & addresses.threads(atomic)
            threads = addresses.threads(load) & (np.sum(hits, axis=1) > 0)[row]
            later = self._stores[self._stores_before(atomic) : self._stores_before(load)]
            for overwritten in self._written(node.width, address, offsets, threads, later):
                threads = threads & ~overwritten.threads
            if not threads.any():
                continue
            if not isinstance(added, SSAValue) or not loops >= set(addresses.loops_around(atomic)):
                return []
            term = self.kernel.graph.element(added, 0, node.width)
            found.append(Delivery(term, threads, row, hits.astype(np.float32)))
        return found

    def _offsets(self, node: Node, load: ptx.LdOp) -> Vector:
        """Return each thread's offset of the element from the symbolic part of the address."""
        constant = self.addresses.value(load.address).constant
        return self.block.spread(constant) + byte_offset(node, load)

    def _stores_before(self, op: Operation) -> int:
        position = self.kernel.position
        return bisect(self._stores, position[op], key=position.__getitem__)

    def _tree_before(self, op: ptx.MemoryOp) -> SharedTree | None:
        """Return the last tree that has reduced the op's buffer."""
        position, buffer = self.kernel.position, self.kernel.buffer
        earlier = (
            tree
            for tree in self._trees
            if position[tree.start] < position[op]
            and op.parent not in tree.loop.blocks
            and any(buffer(store) == buffer(op) for store in tree.steps)
        )
        return max(earlier, key=lambda tree: position[tree.start], default=None)

    def _since_tree(self, op: ptx.MemoryOp) -> int:
        """Return the index of the first store whose data no tree has changed before the op."""
        tree = self._tree_before(op)
        return self._stores_before(tree.start) if tree else 0

    def _written(
        self, width: int, address: Expression, wanted: Vector, waiting: Mask, stores: list[ptx.StOp]
    ) -> list[Delivery]:
        """Find who last wrote each offset in `wanted`, from the symbolic part of `address`."""
        addresses, found = self.addresses, list[Delivery]()
        for store in reversed(stores[-_LOOK_BACK:]):
            target = addresses.value(store.address)
            if target.symbolic != address.symbolic:
                if pointer_in(target) is pointer_in(address) or pointer_in(target) is None:
                    break
                continue
            writers = np.flatnonzero(addresses.threads(store))
            starts = self.block.spread(target.constant)[writers]
            size = store.element_bytes
            for offset in range(0, size * len(store.data), max(width // 8, 1)):
                hits = wanted[:, None] == starts[None, :] + offset
                served, data = waiting & hits.any(axis=1), store.data[offset // size]
                if served.any() and isinstance(data, SSAValue) and width <= 8 * size:
                    stored = self.kernel.graph.element(data, offset % size * 8, width)
                    found.append(Delivery(stored, served, writers[hits.argmax(axis=1)]))
                    waiting = waiting & ~served
            if not waiting.any():
                break
        else:
            if len(stores) > _LOOK_BACK:
                message = f"a shared load's writer is not among the last {_LOOK_BACK} stores"
                self.kernel.note_limit(stores[-1], message)
        return found
