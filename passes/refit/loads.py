"""
Makes a specialised program load its tiles in the order of memory, each element once.

A trace shows operands in the order in which fragments took them. Triton copies widely and
asynchronously only what is contiguous along one axis, while reordering in registers is often free.
"""

import ast
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import constant_indices, evaluate
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Constant, Formula, Input, Step
from ...dialects.tile.shapes import shape_of
from .formulas import Formulas, names_in, parse, polynomial, substituted
from .rearrange import Shape, axis_bits, bit_count, has_whole_bits, moved, reordered, repeated

Stride = frozenset[tuple[tuple[str, ...], int]]
"""The coefficient of each product of scalars."""
_UNIT: Stride = frozenset({((), 1)})
_NARROWEST_COPY = 32
"""The bits of the smallest `cp.async`."""
_WIDE_ROW = 256
"""The bits of a sector. Triton copies rows as long as this at full speed."""
_MOST_TABLE_BITS = 3


def _axes_in(tree: ast.expr) -> set[int]:
    return {int(name[1:]) for name in names_in(tree) if name[0] == "i"}


def _strides(offsets: ast.expr, shape: Shape, kept: set[int]) -> dict[int, Stride] | None:
    """
    Return what each bit of the row-major index adds to the offset, if that is fixed. The axes in
    `kept` are left out, and those that cannot be separated from scalars are added to it.
    """
    terms = [([*map(parse, factors)], n) for factors, n in polynomial(offsets).items()]
    for factor in (factor for factors, _ in terms for factor in factors):
        if any(name[0] == "v" for name in names_in(factor)):
            kept |= _axes_in(factor)
    coordinates, by_scalars = np.indices(shape, sparse=True), dict[tuple[str, ...], np.ndarray]()
    for factors, number in terms:
        if not (axes := {axis for factor in factors for axis in _axes_in(factor)}) - kept:
            continue
        if axes & kept:
            return None
        total = np.full(shape, number, np.int64)
        for factor in filter(_axes_in, factors):
            total = total * evaluate(tile.IndexFormula.parse(ast.unparse(factor)), (), coordinates)
        scalars = tuple(ast.unparse(x) for x in factors if not _axes_in(x))
        by_scalars[scalars] = by_scalars.get(scalars, 0) + total.ravel() - total.flat[0]
    bits = [bit for axis in range(len(shape)) if axis not in kept for bit in axis_bits(shape, axis)]
    index = np.arange(math.prod(shape))
    for values in by_scalars.values():
        if (values != sum((index >> bit & 1) * values[1 << bit] for bit in bits)).any():
            return None
    return {
        bit: frozenset((key, int(x[1 << bit])) for key, x in by_scalars.items() if x[1 << bit])
        for bit in bits
    }


def contiguous_bit(op: tile.GatherOp, formulas: Formulas) -> int | None:
    """Return the bit of a tile's row-major index that steps to the next element in memory."""
    strides = _strides(formulas.tree(op.offsets), shape_of(op.result), set()) or {}
    return next((bit for bit, stride in strides.items() if stride == _UNIT), None)


class _Run(NamedTuple):
    """Bits that count through evenly spaced elements."""

    stride: Stride
    bits: list[int]


def _runs(strides: dict[int, Stride]) -> list[_Run]:
    """Group the bits that move, with the contiguous ones last."""
    runs: list[_Run] = []
    moving = (bit for bit in strides if strides[bit])
    for bit in sorted(moving, key=lambda bit: sum(abs(n) for _, n in strides[bit])):
        for run in runs:
            if strides[bit] == frozenset((key, n << len(run.bits)) for key, n in run.stride):
                run.bits.append(bit)
                break
        else:
            runs.append(_Run(strides[bit], [bit]))
    return sorted(reversed(runs), key=lambda run: run.stride == _UNIT)


def _places(
    op: tile.GatherOp, trees: Sequence[ast.expr], shape: Shape, formulas: Formulas
) -> list[SSAValue]:
    """Build the offsets, and the mask if it has one, for a gather that replaces `op`."""
    types = (tile.block_type(tile.block_tile_of(x).element, shape) for x in op.operands[1:])
    return [formulas.build(tree, own, op) for tree, own in zip(trees, types, strict=True)]


def load_in_memory_order(op: tile.GatherOp, formulas: Formulas) -> None:
    """Replace a gather by one with a longer contiguous axis or fewer repeats, if there is one."""
    shape, place = shape_of(op.result), InsertPoint.before(op)
    if not has_whole_bits(op.result) or not all(map(formulas.is_closed, op.operands[1:])):
        return
    offsets, *masks = map(formulas.tree, op.operands[1:])
    kept = {axis for mask in masks for axis in _axes_in(mask)}
    kept |= {axis for axis, size in enumerate(shape) if size > 1} - _axes_in(offsets)
    if not (strides := _strides(offsets, shape, kept)) or not (runs := _runs(strides)):
        return
    repeats, last = [bit for bit in strides if not strides[bit]], runs[-1]
    needed = last.bits[: bit_count(_WIDE_ROW // tile.block_tile_of(op.result).bits)]
    wide = any(needed == [*axis_bits(shape, n)][: len(needed)] for n in range(len(shape)))
    if last.stride != _UNIT or (wide and not repeats):
        return

    axes = sorted(kept)
    dense = (*(shape[axis] for axis in axes), *(1 << len(run.bits) for run in runs))
    digits = {f"i{axis}": parse("0") for axis in range(len(shape))}
    digits |= {f"i{axis}": parse(f"i{n}") for n, axis in enumerate(axes)}
    offsets, *masks = (substituted(tree, digits) for tree in (offsets, *masks))
    for axis, run in enumerate(runs, len(axes)):
        for scalars, number in sorted(run.stride):
            term = " * ".join([str(number), *(f"({x})" for x in scalars), f"i{axis}"])
            offsets = parse(f"start + {term}", start=offsets)
    operands = _places(op, [offsets, *masks], dense, formulas)
    element = tile.block_tile_of(op.result).element
    new = tile.GatherOp.of(
        [op.buffer, *operands], [tile.block_type(element, dense)], op.fill.data, at=op.at
    )
    Rewriter.insert_op(new, place)
    value = repeated(new.result, 1 << len(repeats), place)
    held = [*repeats, *(bit for run in runs[::-1] for bit in run.bits)]
    held += [bit for axis in axes[::-1] for bit in axis_bits(shape, axis)]
    bits = [held.index(bit) for bit in range(len(held))]
    Rewriter.replace_op(op, [], [reordered(value, bits, shape, place)])


def _conjuncts(tree: ast.expr) -> list[ast.expr]:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitAnd):
        return [*_conjuncts(tree.left), *_conjuncts(tree.right)]
    return [tree]


def _keeps_a_prefix(test: ast.expr, axis: int) -> bool:
    """Return whether a comparison that holds anywhere along an axis holds at its start."""
    match test:
        case ast.Compare(a, [ast.Lt() | ast.LtE()], [b]) | ast.Compare(
            b, [ast.Gt() | ast.GtE()], [a]
        ):
            terms = polynomial(parse("a - b", a=a, b=b))
            others = (x for factors in terms if factors != (f"i{axis}",) for x in factors)
            return terms.get((f"i{axis}",), 0) > 0 and not any(f"i{axis}" in x for x in others)
        case _:
            return False


def load_once(op: tile.GatherOp, formulas: Formulas) -> None:
    """Load one row where only the mask differs between rows, as for a bias under a bounds check."""
    held = tile.block_tile_of(op.result)
    if op.mask is None or held.bits < 16 or not all(map(formulas.is_closed, op.operands[1:])):
        return
    offsets, mask = map(formulas.tree, op.operands[1:])
    axes, tests = _axes_in(mask) - _axes_in(offsets), _conjuncts(mask)
    if not axes or not all(
        isinstance(test, ast.Compare)
        and all(_keeps_a_prefix(test, n) for n in axes & _axes_in(test))
        for test in tests
    ):
        return
    shape = tuple(1 if n in axes else size for n, size in enumerate(held.shape))
    first = substituted(mask, {f"i{axis}": parse("0") for axis in axes})
    operands = [op.buffer, *_places(op, [offsets, first], shape, formulas)]
    row = tile.GatherOp.of(operands, [tile.block_type(held.element, shape)], op.fill.data, at=op.at)
    step = Step(f"selp.b{held.bits}", (Input(0), Constant(op.fill.data.bits), Input(1)), held.bits)
    masked = tile.MapOp.of([row.result, op.mask], [op.result.type], Formula((step,)), at=op.at)
    Rewriter.replace_op(op, [row, masked])


def _joined_constants(numbers: Sequence[int], element: str, place: InsertPoint) -> SSAValue:
    result = tile.block_type(element, (len(numbers),))
    if half := len(numbers) // 2:
        parts = [_joined_constants(x, element, place) for x in (numbers[:half], numbers[half:])]
        op = tile.ConcatOp.of(parts, [result], tile.Axis(0))
    else:
        op = tile.SplatOp.of([], [result], tile.Splat(numbers[0] % (1 << TYPE_BITS[element])))
    Rewriter.insert_op(op, place)
    return op.result


def _from_constants(value: SSAValue, numbers: Sequence[int], place: InsertPoint) -> SSAValue:
    array, count = np.array(numbers), bit_count(len(numbers))
    index = np.arange(len(numbers))
    used = [bit for bit in range(count) if (array != array[index ^ 1 << bit]).any()]
    if len(used) > _MOST_TABLE_BITS:
        return value
    unused = [bit for bit in range(count) if bit not in used]
    table = array[(index & sum(1 << bit for bit in unused)) == 0].tolist()
    joined = _joined_constants(table, tile.block_tile_of(value).element, place)
    bits = [[*unused, *used].index(bit) for bit in range(count)]
    return reordered(repeated(joined, 1 << len(unused), place), bits, shape_of(value), place)


def _loaded_repeatedly(
    op: tile.GatherOp, shape: Shape, threads: int, formulas: Formulas
) -> SSAValue:
    own, held = shape_of(op.result), tile.block_tile_of(op.result)
    times = threads * _NARROWEST_COPY // (math.prod(own) * held.bits)
    axes = [n for n, size in enumerate(own) if size == 1 and shape[n] >= times > 1]
    if not axes or not all(map(formulas.is_closed, op.operands[1:])):
        return op.result
    before, after = own[: axes[0]], own[axes[0] + 1 :]
    wide, rest = (*before, times, *after), shape[axes[0]] // times
    offsets, *masks = map(formulas.tree, op.operands[1:])
    # The term is zero, but gives the pointers their shape and keeps their alignment.
    offsets = parse(f"start + 16 * (i{axes[0]} // {times})", start=offsets)
    operands = _places(op, [offsets, *masks], wide, formulas)
    result = tile.block_type(held.element, wide)
    new = tile.GatherOp.of([op.buffer, *operands], [result], op.fill.data, at=op.at)
    Rewriter.insert_op(new, place := InsertPoint.before(op))
    copies = moved(tile.ReshapeOp, new.result, (*before, times, 1, *after), place)
    copies = moved(tile.BroadcastOp, copies, (*before, times, rest, *after), place)
    return moved(tile.ReshapeOp, copies, (*before, times * rest, *after), place)


def feed_from_registers(op: tile.MapOp, threads: int, formulas: Formulas) -> None:
    """
    Respell the inputs of a map that computes an operand. Triton computes it in the operand's own
    layout only from loads and constants, so a small table of indices is joined from constants. It
    prefetches only four bytes a thread or more, so a row of scales is loaded several times.
    """
    for number, value in enumerate(op.inputs):
        if not has_whole_bits(op.result) or len(shape_of(value)) != len(shape_of(op.result)):
            continue
        if numbers := constant_indices(value):
            op.operands[number] = _from_constants(value, numbers, InsertPoint.before(op))
        elif isinstance(source := value.owner, tile.GatherOp) and source.parent is op.parent:
            op.operands[number] = _loaded_repeatedly(source, shape_of(op.result), threads, formulas)
