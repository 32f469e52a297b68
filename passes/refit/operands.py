"""Brings the operands of a block program's products into the forms that wgmma takes best."""

from xdsl.dialects import scf
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.tile.formula import Constant, Formula, Step, Term, decode, encode, operator
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.views import Permutation
from .rearrange import axis_bits, has_whole_bits, reordered, source_bits
from .retile import only_accumulates

_MOVES = tile.PermuteOp | tile.ReshapeOp | tile.TakeOp | tile.ConcatOp | tile.BroadcastOp
_WGMMA_ROWS = 64
_F16_INTEGERS = 1024
"""From here to twice as much, the last bit of an f16 is worth one."""


def _is_computed(value: SSAValue) -> bool:
    op = value.owner
    moved = isinstance(op, _MOVES) and any(map(_is_computed, op.operands))
    return moved or isinstance(op, tile.MapOp)


def computes_only_b(op: tile.GemmOp) -> bool:
    """Return whether B has to pass through registers and A does not, as with quantised weights."""
    return _is_computed(op.b) and not _is_computed(op.a)


def regroup(op: tile.GemmOp) -> None:
    """Take k in the order in which an operand is loaded. This changes the rounding of the sum."""
    if len(shape_of(op.result)) != 2 or not (has_whole_bits(op.a) and has_whole_bits(op.b)):
        return
    depths = axis_bits(shape_of(op.a), 1), axis_bits(shape_of(op.b), 0)
    found = source_bits(op.a), source_bits(op.b)
    for (source, bits), depth in zip(found, depths, strict=True):
        if isinstance(source.owner, tile.GatherOp):
            order = sorted(range(len(depth)), key=[bits[bit] for bit in depth].__getitem__)
            break
    else:
        return
    if order != sorted(order):
        for place, ((source, bits), depth) in enumerate(zip(found, depths, strict=True)):
            bits[depth.start : depth.stop] = [bits[depth[n]] for n in order]
            shape = shape_of(op.operands[place])
            op.operands[place] = reordered(source, bits, shape, InsertPoint.before(op))


def _is_small(term: Term, steps: list[Step]) -> bool:
    """Return whether a term is an integer that a mask keeps below 1024."""
    if not isinstance(term, int):
        return False
    step, kind = steps[term], operator(steps[term].mnemonic)
    if kind.opcode == "cvt" and {kind.result[0], kind.source[0]} <= {"u", "s"}:
        return "s8" not in (kind.result, kind.source) and _is_small(step.args[0], steps)
    masks = {"and": step.args, "bits": step.args[2:]}.get(kind.opcode, ())
    return any(isinstance(mask, Constant) and mask.bits < _F16_INTEGERS for mask in masks)


def convert_by_bits(op: tile.MapOp) -> None:
    """
    Convert bit fields to f16 by putting them in the fraction of 1024, which is exact. The card's
    conversion has an eighth of the rate.
    """
    steps: list[Step] = []
    places: list[int] = []
    biased: dict[int, int] = {}

    def add(mnemonic: str, *args: Term) -> int:
        steps.append(Step(mnemonic, args, 16))
        return len(steps) - 1

    def half(number: float) -> Constant:
        return Constant(encode(number, "f16") or 0)

    for step in op.formula.data.steps:
        args = tuple(places[arg] if isinstance(arg, int) else arg for arg in step.args)
        kind, first, last = operator(step.mnemonic), args[0], args[-1]
        converts = step.mnemonic in (f"cvt.rn.f16.{x}" for x in ("u16", "s16", "u32", "s32"))
        if converts and _is_small(first, steps):
            narrow = add("cvt.u16.u32", first) if kind.source.endswith("32") else first
            word = add("or.b16", narrow, half(_F16_INTEGERS))
            biased[add("sub.rn.f16", word, half(_F16_INTEGERS))] = word
        elif (
            step.mnemonic in ("sub.rn.f16", "sub.f16")
            and isinstance(first, int)
            and first in biased
            and isinstance(last, Constant)
            and (zero := decode(last.bits, "f16")) in range(_F16_INTEGERS)
        ):
            add("sub.rn.f16", biased[first], half(_F16_INTEGERS + zero))
        else:
            steps.append(Step(step.mnemonic, args, step.width))
        places.append(len(steps) - 1)
    if biased:
        op.formula = tile.FormulaAttr(Formula.of(steps))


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
