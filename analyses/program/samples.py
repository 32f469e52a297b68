"""The indices of a block program in its example launch, for some blocks and iterations."""

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from .indices import Integers, constant_index, evaluate

_MOST_BLOCKS = 32
ITERATIONS = 4
"""Each block is sampled in the first, second, middle and last iteration of every loop."""
_UNKNOWN_SIZE = 256
"""Stands in for every size of a program that has no example launch."""


def loops_around(op: Operation) -> Iterator[scf.ForOp]:
    """Yield the loops that hold an op, the innermost first."""
    parent = op.parent_op()
    while parent is not None:
        if isinstance(parent, scf.ForOp):
            yield parent
        parent = parent.parent_op()


def _sample_blocks(grid: Sequence[int]) -> Integers:
    """Return coordinates, one row to a block. The grid's first and last block are at the ends."""
    sizes = np.array(grid)
    if sizes.prod() <= _MOST_BLOCKS:
        return np.array(list(np.ndindex(*grid)))
    inner = np.random.default_rng(0).integers(0, sizes, (_MOST_BLOCKS - 8, 3))
    steps = np.minimum(np.eye(3, dtype=int), sizes - 1)
    return np.unique(np.vstack([0 * sizes, steps, np.diag(sizes - 1), inner, sizes - 1]), axis=0)


class Samples:
    """Values have one entry for each sample. Whatever comes from memory is taken as zero."""

    def __init__(self, program: tile.ProgramOp):
        self.program = program
        self.blocks = _sample_blocks(program.signature.data.grid).repeat(ITERATIONS, axis=0)
        self.count = len(self.blocks)
        self._scalars: dict[SSAValue, Integers] = {}
        self._sources: dict[SSAValue, frozenset[Operation]] = {}

    def example(self, arg: BlockArgument) -> tuple[int, ...] | None:
        """Return a buffer's shape or a number's bits, if the program has examples."""
        examples = self.program.signature.data.examples
        return examples[arg.index] if examples else None

    def trips(self, loop: scf.ForOp) -> Integers:
        lower, upper, step = map(self.scalar, (loop.lb, loop.ub, loop.step))
        return np.maximum(-((lower - upper) // np.maximum(step, 1)), 0)

    def active(self, block: Block) -> Integers:
        """Return whether each sample runs a block."""
        match op := block.parent_op():
            case scf.ForOp():
                runs = self.trips(op) > 0
            case scf.IfOp() if not self.reads_memory(op.cond):
                runs = (self.scalar(op.cond) != 0) == (block.parent is op.true_region)
            case tile.ProgramOp() | None:
                return np.ones(self.count, np.bool_).astype(np.int64)
            case _:
                runs = True
        assert op.parent is not None
        return self.active(op.parent) & runs

    def scalar(self, value: SSAValue) -> Integers:
        if value not in self._scalars:
            found = np.asarray(self._scalar(value), np.int64)
            self._scalars[value] = np.broadcast_to(found, self.count)
        return self._scalars[value]

    def _scalar(self, value: SSAValue) -> Integers | int:
        if isinstance(value, BlockArgument):
            match value.block.parent_op():
                case tile.ProgramOp():
                    bits = (self.example(value) or [_UNKNOWN_SIZE])[0]
                    return (bits + (1 << 63)) % (1 << 64) - (1 << 63)
                case scf.ForOp() as loop if not value.index:
                    last = np.maximum(self.trips(loop) - 1, 0)
                    which = np.arange(self.count) % ITERATIONS
                    trip = np.choose(which, [0 * last, np.minimum(last, 1), last // 2, last])
                    return self.scalar(loop.lb) + trip * self.scalar(loop.step)
                case _:
                    return 0
        match op := value.owner:
            case tile.BlockIdOp():
                return self.blocks[:, op.along.data.axis]
            case tile.GridSizeOp():
                return self.program.signature.data.grid[op.along.data.axis]
            case tile.IndexOp():
                return self.at(value, ()).reshape(-1)
            case _:
                return constant_index(value) or 0

    def at(self, value: SSAValue, coordinates: Sequence[Integers]) -> Integers:
        """Return elements of a tile of integers, with shape [samples, rows, columns] or less."""
        shape = shape_of(value) if tile.is_block_tile(value) else ()
        place = [
            c if size > 1 else np.array(0) for c, size in zip(coordinates, shape, strict=False)
        ]
        match op := value.owner:
            case tile.IndexOp():
                operands = [
                    self.at(x, place) if tile.is_block_tile(x) else self.scalar(x)[:, None, None]
                    for x in op.inputs
                ]
                return evaluate(op.formula.data, operands, place)
            case tile.BroadcastOp():
                return self.at(op.source, place)
            case tile.PermuteOp():
                axes = op.permutation.data.axes
                return self.at(op.source, [place[axes.index(n)] for n in range(len(axes))])
            case tile.ReshapeOp() if shape and shape_of(op.source):
                flat = np.asarray(
                    np.ravel_multi_index(np.broadcast_arrays(*place), shape), np.int64
                )
                sizes = shape_of(op.source)
                return self.at(op.source, np.unravel_index(flat, sizes))
            case tile.SplatOp():
                return np.array(op.value.data.bits % (1 << 63))
            case _:
                return np.array(0)

    def plane(self, value: SSAValue, shape: Sequence[int], *axes: int) -> Integers:
        """Return a tile's elements along one or two axes of a shape that it broadcasts to."""
        grids = dict(zip(axes, np.indices([shape[a] for a in axes], sparse=True), strict=True))
        found = self.at(value, [grids.get(axis, np.array(0)) for axis in range(len(shape))])
        sizes = [shape[axis] for axis in axes]
        return np.broadcast_to(found, (self.count, *[1, 1, *sizes][-2:])).reshape(-1, *sizes)

    def sources(self, value: SSAValue) -> frozenset[Operation]:
        """Return the loops and the ops other than index arithmetic that an index depends on."""
        if value not in self._sources:
            op = value.owner.parent_op() if isinstance(value, BlockArgument) else value.owner
            assert isinstance(op, Operation)
            if isinstance(op, tile.IndexOp | tile.BroadcastOp | tile.PermuteOp | tile.ReshapeOp):
                found = frozenset[Operation]().union(*map(self.sources, op.operands))
            elif isinstance(op, scf.ForOp) and value is not op.body.block.args[0]:
                assert op.body.block.last_op is not None
                found = frozenset((op, op.body.block.last_op))
            else:
                known = op is self.program or not (op.operands or op.regions)
                found = frozenset[Operation]() if known else frozenset((op,))
            self._sources[value] = found
        return self._sources[value]

    def reads_memory(self, value: SSAValue) -> bool:
        """Return whether an index depends on more than sizes, the block and loop counters."""
        return not all(isinstance(op, scf.ForOp) for op in self.sources(value))
