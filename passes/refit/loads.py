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
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...analyses.program.indices import constant_indices, evaluate
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Constant, Formula, Input, Step
from ...dialects.tile.shapes import shape_of
from ...dialects.tile.views import Permutation
from .formulas import Formulas, names_in, parse, polynomial, substituted

Shape = tuple[int, ...]
Stride = frozenset[tuple[tuple[str, ...], int]]
"""The coefficient of each product of scalars."""
_UNIT: Stride = frozenset({((), 1)})
_NARROWEST_COPY = 32
"""The bits of the smallest `cp.async`."""
_MOST_TABLE_BITS = 3


def bit_count(size: int) -> int:
    return size.bit_length() - 1


def _moved(kind: type[tile.TileOp], x: SSAValue, shape: Sequence[int], *data: object) -> Operation:
    return kind.of([x], [tile.block_type(tile.block_tile_of(x).element, tuple(shape))], *data)


def reordered(value: SSAValue, bits: Sequence[int], shape: Shape, place: InsertPoint) -> SSAValue:
    """Return a tile whose row-major index has these bits of the value's, from the lowest up."""

    def add(op: Operation) -> SSAValue:
        Rewriter.insert_op(op, place)
        return op.results[0]

    runs: list[list[int]] = []
    for bit in bits:
        if runs and runs[0][-1] == bit - 1:
            runs[0].append(bit)
        else:
            runs.insert(0, [bit])
    if len(runs) > 1:
        source = sorted(runs, reverse=True)
        value = add(_moved(tile.ReshapeOp, value, [1 << len(run) for run in source]))
        axes = Permutation(tuple(map(source.index, runs)))
        value = add(_moved(tile.PermuteOp, value, [1 << len(run) for run in runs], axes))
    return value if shape_of(value) == shape else add(_moved(tile.ReshapeOp, value, shape))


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


def _repeated(value: SSAValue, times: int, place: InsertPoint) -> SSAValue:
    """Add a last axis, along which each element is repeated."""
    if times == 1:
        return value
    shape = shape_of(value)
    Rewriter.insert_op(column := _moved(tile.ReshapeOp, value, (*shape, 1)), place)
    Rewriter.insert_op(wide := _moved(tile.BroadcastOp, column.results[0], (*shape, times)), place)
    return wide.results[0]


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
    whole = any(last.bits == [*axis_bits(shape, n)][: len(last.bits)] for n in range(len(shape)))
    if last.stride != _UNIT or (whole and not repeats):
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
    value = _repeated(new.result, 1 << len(repeats), place)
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
    return reordered(_repeated(joined, 1 << len(unused), place), bits, shape_of(value), place)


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
    ops: list[Operation] = [
        tile.GatherOp.of([op.buffer, *operands], [result], op.fill.data, at=op.at)
    ]
    for kind, sizes in (
        (tile.ReshapeOp, (times, 1)),
        (tile.BroadcastOp, (times, rest)),
        (tile.ReshapeOp, (times * rest,)),
    ):
        ops.append(_moved(kind, ops[-1].results[0], (*before, *sizes, *after)))
    Rewriter.insert_op(ops, InsertPoint.before(op))
    return ops[-1].results[0]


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
