"""Finds between which lanes an element may differ."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from ...analyses.cfg.control_flow import incoming
from ...analyses.elements.kernel import Kernel
from ...analyses.elements.nodes import Kind, Node
from ...dialects import ptx

ANY = -1
_DEEPEST = 40
_BITS = 1 << np.arange(7)
"""The bits that number the threads of a warpgroup."""


class Divergence:
    """Maps a node to a mask of the bits of the thread number on which its value may depend."""

    def __init__(self, kernel: Kernel):
        self.kernel = kernel
        self._known: dict[Node, int] = {}
        self._partners = kernel.addresses.block.numbers & ~_BITS[:, None]
        """For each bit, each thread's number with that bit cleared."""

    def of(self, node: Node, depth: int = 0) -> int:
        if node not in self._known:
            self._known[node] = self._compute(node, depth) if depth < _DEEPEST else ANY
        return self._known[node]

    def of_all(self, nodes: Iterable[Node]) -> int:
        return reduce(int.__or__, map(self.of, nodes))

    def _compute(self, node: Node, depth: int) -> int:
        if node.kind is Kind.LEAF and isinstance(node.value, BlockArgument):
            return self._of_argument(node, node.value, depth)
        if node.kind is Kind.LEAF and node.value is not None:
            return self._of_register(node.value)
        fold = self.kernel.folds.get(node)
        mask = ANY if node.kind in (Kind.SHUFFLE, Kind.TRANSPOSE) else 0
        for arg in fold.inputs if fold else node.args:
            mask |= self.of(arg, depth + 1) if mask != ANY else 0
        return mask & ~fold.lanes if fold else mask

    def _of_argument(self, node: Node, argument: BlockArgument, depth: int) -> int:
        """
        Return a block argument's mask. A loop-carried value diverges only as its inputs do; after
        any other join, each lane may have taken its own path.
        """
        loop = self.kernel.flow.loop_of(argument.block)
        if loop is None or loop.header is not argument.block or depth > _DEEPEST // 2:
            return ANY
        known, self._known, mask = self._known, {node: 0}, 0
        for _, passed in incoming(argument):
            source = self.kernel.graph.element(passed, node.offset, node.width)
            mask |= self.of(source, depth + _DEEPEST // 4)
        self._known = known
        return mask

    def _of_register(self, value: SSAValue) -> int:
        op, addresses = value.owner, self.kernel.addresses
        loaded = isinstance(op, ptx.LdOp) and op.guard is None and op.space != "local"
        source = addresses.value(op.address if loaded and isinstance(op, ptx.LdOp) else value)
        if not addresses.is_uniform(source.symbolic, addresses.block.everyone):
            return ANY
        constant = addresses.block.spread(source.constant)
        differs = (constant[self._partners] != constant).any(axis=1)
        return int(differs @ _BITS)
