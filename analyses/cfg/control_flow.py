"""A function's blocks as a graph: dominators, control dependence and loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import ptx
from ...dialects.bulk import operations
from ...dialects.dominance import Dominators


def terminator(block: Block) -> ptx.TerminatorOp:
    last = block.last_op
    assert isinstance(last, ptx.TerminatorOp)
    return last


def incoming(argument: BlockArgument) -> Iterator[tuple[Block, SSAValue]]:
    """Yield the source block and the passed value of each edge into the argument's block."""
    for use in argument.block.uses:
        branch = use.operation
        assert isinstance(branch, ptx.TerminatorOp) and branch.parent is not None
        yield branch.parent, branch.edges[use.index][1][argument.index]


def passed_to(branch: Operation, operand_index: int) -> BlockArgument | None:
    """Return the block argument that this operand becomes, if the op is a branch."""
    if isinstance(branch, ptx.TerminatorOp) and (index := operand_index - branch.selects) >= 0:
        for block in branch.successors:
            if index < len(block.args):
                return block.args[index]
            index -= len(block.args)
    return None


@dataclass(eq=False)
class Loop:
    """A natural loop. A cycle with several entries is none."""

    header: Block
    latches: list[Block]
    blocks: set[Block] = field(default_factory=set[Block])
    """Those of inner loops too."""
    parent: Loop | None = None


class ControlFlow:
    """The control-flow graph of a function. It is valid until a block or an edge changes."""

    def __init__(self, function: ptx.FuncOp):
        self.blocks = list(function.body.blocks)
        self.index = {block: number for number, block in enumerate(self.blocks)}
        self._successors = [[self.index[s] for s in terminator(b).successors] for b in self.blocks]
        self._tree = Dominators(self._successors)

    @cached_property
    def order(self) -> list[Block]:
        """The reachable blocks in reverse post-order: definitions come before their uses."""
        return [self.blocks[number] for number in reversed(self._tree.postorder)]

    def operations(self) -> Iterator[Operation]:
        """Yield the ops of the reachable blocks, definitions before their uses."""
        return operations(self.order)

    def reachable(self, block: Block) -> bool:
        return self._tree.reachable(self.index[block])

    def predecessors(self, block: Block) -> list[Block]:
        """Return the reachable predecessors."""
        return [self.blocks[number] for number in self._tree.predecessors[self.index[block]]]

    def dominates(self, above: Block, below: Block) -> bool:
        return self._tree.dominates(self.index[above], self.index[below])

    def dominator(self, block: Block) -> Block | None:
        parent = self._tree.parent[self.index[block]]
        return self.blocks[parent] if parent >= 0 else None

    def frontier(self, block: Block) -> list[Block]:
        """Return the block's dominance frontier."""
        return [self.blocks[n] for n in sorted(self._tree.frontiers[self.index[block]])]

    @cached_property
    def _reverse_tree(self) -> Dominators:
        exits = [number for number, successors in enumerate(self._successors) if not successors]
        while True:
            tree = Dominators([*self._tree.predecessors, exits], root=len(self.blocks))
            # A loop that is only left by guarded exits counts as ending in its last block.
            endless = next((n for n in self._tree.postorder if not tree.reachable(n)), None)
            if endless is None:
                return tree
            exits.append(endless)

    def post_dominator(self, block: Block) -> Block | None:
        """Return the first block at which all paths from this one meet, if they do."""
        parent = self._reverse_tree.parent[self.index[block]]
        return self.blocks[parent] if 0 <= parent < len(self.blocks) else None

    def controllers(self, block: Block) -> list[Block]:
        """Return the blocks on whose branches this one is directly control dependent."""
        return [self.blocks[n] for n in sorted(self._reverse_tree.frontiers[self.index[block]])]

    @cached_property
    def is_reducible(self) -> bool:
        """Whether each cycle has one entry, so that `loops` covers all of them."""
        rank = {block: number for number, block in enumerate(self.order)}
        edges = ((source, block) for block in self.order for source in self.predecessors(block))
        return all(rank[a] < rank[b] or self.dominates(b, a) for a, b in edges)

    @cached_property
    def loops(self) -> list[Loop]:
        """Outer loops come before those in them."""
        return list({loop: None for block in self.order if (loop := self.loop_of(block))})

    @cached_property
    def _innermost(self) -> dict[Block, Loop]:
        innermost: dict[Block, Loop] = {}
        for header in self.order:
            latches = [b for b in self.predecessors(header) if self.dominates(header, b)]
            if latches:
                loop = Loop(header, latches, {header}, innermost.get(header))
                work = latches.copy()
                while work:
                    if (block := work.pop()) not in loop.blocks:
                        loop.blocks.add(block)
                        work += self.predecessors(block)
                innermost.update(dict.fromkeys(loop.blocks, loop))
        return innermost

    def loop_of(self, block: Block) -> Loop | None:
        """Return the innermost loop around a block."""
        return self._innermost.get(block)
