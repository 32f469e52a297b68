"""Reshapes and permutes of tiles whose sizes are powers of two, as orders of an index's bits."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.views import Permutation

Shape = tuple[int, ...]


def bit_count(size: int) -> int:
    return size.bit_length() - 1


def moved(
    kind: type[tile.TileOp], x: SSAValue, shape: Sequence[int], place: InsertPoint, *data: object
) -> SSAValue:
    """Insert an op that makes a tile of another shape from one operand."""
    op = kind.of([x], [tile.block_type(tile.block_tile_of(x).element, tuple(shape))], *data)
    Rewriter.insert_op(op, place)
    return op.results[0]


def reordered(value: SSAValue, bits: Sequence[int], shape: Shape, place: InsertPoint) -> SSAValue:
    """Return a tile whose row-major index has these bits of the value's, from the lowest up."""
    runs: list[list[int]] = []
    for bit in bits:
        if runs and runs[0][-1] == bit - 1:
            runs[0].append(bit)
        else:
            runs.insert(0, [bit])
    if len(runs) > 1:
        source = sorted(runs, reverse=True)
        value = moved(tile.ReshapeOp, value, [1 << len(run) for run in source], place)
        axes = Permutation(tuple(map(source.index, runs)))
        value = moved(tile.PermuteOp, value, [1 << len(run) for run in runs], place, axes)
    return value if shape_of(value) == shape else moved(tile.ReshapeOp, value, shape, place)


def axis_bits(shape: Shape, axis: int) -> range:
    """Return the bits of a row-major index that count along an axis."""
    low = bit_count(math.prod(shape[axis + 1 :]))
    return range(low, low + bit_count(shape[axis]))


def source_bits(value: SSAValue) -> tuple[SSAValue, list[int]]:
    """Look through reshapes and permutes. Return their source, and its bits as for `reordered`."""
    op = value.owner
    if not isinstance(op, tile.ReshapeOp | tile.PermuteOp):
        return value, list(range(bit_count(math.prod(shape_of(value)))))
    source, bits = source_bits(op.source)
    if isinstance(op, tile.PermuteOp):
        axes = op.permutation.data.axes[::-1]
        bits = [bits[bit] for axis in axes for bit in axis_bits(shape_of(op.source), axis)]
    return source, bits


def has_whole_bits(value: SSAValue) -> bool:
    return math.prod(shape_of(value)).bit_count() == 1


def repeated(value: SSAValue, times: int, place: InsertPoint) -> SSAValue:
    """Add a last axis along which each element is repeated, unless that is only once."""
    if times == 1:
        return value
    column = moved(tile.ReshapeOp, value, (*shape_of(value), 1), place)
    return moved(tile.BroadcastOp, column, (*shape_of(value), times), place)
