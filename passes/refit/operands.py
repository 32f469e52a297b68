"""Brings the operands of a block program's products into the forms that wgmma takes best."""

from xdsl.dialects import scf
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.views import Permutation
from .retile import only_accumulates

_MOVES = tile.PermuteOp | tile.ReshapeOp | tile.TakeOp | tile.ConcatOp | tile.BroadcastOp
_WGMMA_ROWS = 64


def _is_computed(value: SSAValue) -> bool:
    op = value.owner
    moved = isinstance(op, _MOVES) and any(map(_is_computed, op.operands))
    return moved or isinstance(op, tile.MapOp)


def computes_only_b(op: tile.GemmOp) -> bool:
    """Return whether B has to pass through registers and A does not, as with quantised weights."""
    return _is_computed(op.b) and not _is_computed(op.a)


def _flipped_type(value: SSAValue) -> tile.TileType:
    return tile.block_type(tile.block_tile_of(value).element, shape_of(value)[::-1])


def _flipped(value: SSAValue, place: InsertPoint) -> SSAValue:
    op = value.owner
    if isinstance(op, tile.PermuteOp) and op.permutation.data.axes == (1, 0):
        return op.source
    if isinstance(op, tile.SplatOp):
        new = tile.SplatOp.of([], [_flipped_type(value)], op.value.data)
    else:
        new = tile.PermuteOp.of([value], [_flipped_type(value)], Permutation((1, 0)))
    Rewriter.insert_op(new, place)
    return new.result


def _can_swap(op: tile.GemmOp) -> bool:
    multiply, shape = multiply_of(op.product.data.instruction), shape_of(op.result)
    alike = multiply is not None and multiply.a_type == multiply.b_type
    return alike and len(shape) == 2 and shape[1] % _WGMMA_ROWS == 0


def transpose(loop: scf.ForOp) -> bool:
    """
    Accumulate B' A' in place of A B, if the loop computes B, and return whether it does. Each sum
    keeps its products and their order.
    """
    products = [op for op in loop.body.ops if isinstance(op, tile.GemmOp)]
    if not only_accumulates(loop) or not all(computes_only_b(x) and _can_swap(x) for x in products):
        return False
    for op in products:
        a, b = (_flipped(x, InsertPoint.before(op)) for x in (op.b, op.a))
        op.operands = [a, b, op.c]
        for value in op.c, op.result:
            Rewriter.replace_value_with_new_type(value, _flipped_type(value))
    starts = [_flipped(x, InsertPoint.before(loop)) for x in loop.iter_args]
    loop.operands = [loop.lb, loop.ub, loop.step, *starts]
    for value in list(loop.results):
        total = Rewriter.replace_value_with_new_type(value, _flipped_type(value))
        upright = _flipped(total, InsertPoint.after(loop))
        total.replace_uses_with_if(upright, lambda use, op=upright.owner: use.operation is not op)
    return True
