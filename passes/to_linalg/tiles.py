"""The arithmetic of a block program, on tensors that have only the axes along which they vary."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.builtin import AffineMapAttr, DenseArrayBase, IntegerType, TensorType, i64
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.utils.hints import isa

from ...analyses.program.indices import constant_indices
from ...dialects import tile
from ...dialects.fragments import multiply_of
from ...dialects.tile.formula import operator
from ...dialects.tile.shapes import shape_of
from .indices import INDEX, IndexExport, as_condition, as_index
from .scalars import NotExportable, Scalar, Scalars, element_of, scalar_type
from .tensors import Operand, Shape, Tensors

Coordinate: TypeAlias = Callable[[int], SSAValue]
ElementBody: TypeAlias = Callable[[Scalars, Sequence[SSAValue], Coordinate], SSAValue]


def type_of(value: SSAValue) -> Scalar:
    return scalar_type(tile.block_tile_of(value).element)


def is_signed(value: SSAValue) -> bool:
    return not tile.is_block_tile(value) or tile.block_tile_of(value).element[0] == "s"


def long_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if size > 1)


class Tiles:
    """Exports into one block. An index tile stays 64 bits wide until arithmetic reads it."""

    def __init__(self, block: Block, values: dict[SSAValue, Operand]):
        self.code, self.values = Tensors(block), values

    def typed(self, value: SSAValue) -> Operand:
        held, axes = self.values[value]
        if not tile.is_block_tile(value):
            return Operand(held, axes)
        if element_of(held).bitwidth != (kind := type_of(value)).bitwidth:
            held = self.code.converted(held, IntegerType(kind.bitwidth))
        return Operand(self.code.reinterpreted(held, kind), axes)

    def dense(self, value: SSAValue) -> SSAValue:
        """Return a value with its repeats written out, but without its axes of size one."""
        if not tile.is_block_tile(value):
            return self.values[value].value
        (held, axes), kept = self.typed(value), long_axes(shape_of(value))
        shape = tuple(shape_of(value)[axis] for axis in kept)
        return self.code.spread(Operand(held, tuple(map(kept.index, axes))), shape)

    def shaped(self, value: SSAValue, shape: Shape) -> SSAValue:
        """Return all of a tile's elements as a tensor of this shape."""
        if math.prod(shape) == 1:
            return self.code.spread(Operand(self.dense(value), ()), shape)
        return self.code.reshaped(self.dense(value), shape)

    def define(self, value: SSAValue, held: SSAValue) -> None:
        """Take a scalar, or a tensor of any shape with all of a value's elements."""
        axes = long_axes(shape_of(value)) if tile.is_block_tile(value) else ()
        if axes:
            held = self.code.reshaped(held, tuple(shape_of(value)[axis] for axis in axes))
        elif isa(held.type, TensorType):
            corner = [self.code.number(0, INDEX)] * held.type.get_num_dims()
            held = self.code.add(tensor.ExtractOp(held, corner, element_of(held)))
        self.values[value] = Operand(held, axes)

    def generic(
        self, result: SSAValue, inputs: Sequence[SSAValue], along: Iterable[int], body: ElementBody
    ) -> None:
        """Compute each element from those of the inputs, and from the coordinates of `along`."""
        shape = shape_of(result) if tile.is_block_tile(result) else ()
        operands = [self.values[x] for x in inputs]
        axes = sorted(
            {axis for x in operands for axis in x.axes}.union(along) & {*long_axes(shape)}
        )

        def element(code: Scalars, values: Sequence[SSAValue]) -> SSAValue:
            def coordinate(axis: int) -> SSAValue:
                varies = axis in axes
                return (
                    code.add(linalg.IndexOp(axes.index(axis))) if varies else code.number(0, INDEX)
                )

            return body(code, values, coordinate)

        if axes:
            operands = [Operand(x.value, tuple(map(axes.index, x.axes))) for x in operands]
            held = self.code.elementwise(tuple(shape[axis] for axis in axes), operands, element)
        else:
            held = element(self.code, [x.value for x in operands])
        self.values[result] = Operand(held, tuple(axes))

    def index(self, op: tile.IndexOp) -> None:
        def body(code: Scalars, values: Sequence[SSAValue], coordinate: Coordinate) -> SSAValue:
            operands = [
                x if x.type == builtin.i1 else as_index(code, x, is_signed(source))
                for x, source in zip(values, op.inputs, strict=True)
            ]
            found = IndexExport(code, operands, coordinate).value(op.formula.data.tree())
            if (
                type_of(op.result) if tile.is_block_tile(op.result) else op.result.type
            ) == builtin.i1:
                return as_condition(code, found)
            found = as_index(code, found)
            return (
                code.add(arith.IndexCastOp(found, i64)) if tile.is_block_tile(op.result) else found
            )

        self.generic(op.result, op.inputs, op.formula.data.axes, body)

    def map(self, op: tile.MapOp) -> None:
        def body(code: Scalars, values: Sequence[SSAValue], _: Coordinate) -> SSAValue:
            return code.read_as(code.evaluate(op.formula.data, values), type_of(op.result))

        self.generic(op.result, op.inputs, (), body)

    def permute(self, op: tile.PermuteOp) -> None:
        held, axes = self.values[op.source]
        moved = [op.permutation.data.axes.index(axis) for axis in axes]
        if moved != sorted(moved):
            order = DenseArrayBase.from_list(i64, [moved.index(axis) for axis in sorted(moved)])
            shape = tuple(shape_of(op.result)[axis] for axis in sorted(moved))
            output = self.code.empty(shape, element_of(held))
            held = self.code.add(linalg.TransposeOp(held, output, order, output.type))
        self.values[op.result] = Operand(held, tuple(sorted(moved)))

    def take(self, op: tile.TakeOp) -> None:
        shape, axis = shape_of(op.source), op.along.data.axis
        source, known = self.shaped(op.source, shape), constant_indices(op.indices)
        if known is not None:
            wanted = np.arange(math.prod(shape)).reshape(shape).take(known, axis, mode="clip")
            held, axes = self.code.arranged(source, wanted)
            return self.define(op.result, self.code.spread(Operand(held, axes), wanted.shape))
        indices = self.shaped(op.indices, shape_of(op.indices))

        def body(code: Scalars, _: Sequence[SSAValue], coordinate: Coordinate) -> SSAValue:
            place = list(map(coordinate, range(len(shape))))
            picked = code.add(tensor.ExtractOp(indices, [place[axis]], element_of(indices)))
            place[axis] = as_index(code, picked, is_signed(op.indices))
            return code.add(tensor.ExtractOp(source, place, element_of(source)))

        self.generic(op.result, (), range(len(shape)), body)

    def concat(self, op: tile.ConcatOp) -> None:
        parts = [self.shaped(part, shape_of(part)) for part in op.parts]
        joined = TensorType(type_of(op.result), shape_of(op.result))
        self.define(op.result, self.code.add(tensor.ConcatOp(parts, op.along.data.axis, joined)))

    def gemm(self, op: tile.GemmOp) -> None:
        instruction = op.product.data.instruction
        if multiply := multiply_of(instruction):
            if multiply.sparse or multiply.a_type in ("b1", "s4", "u4"):
                raise NotExportable(f"'{instruction}' is not a plain product")
            names = multiply.a_type, multiply.b_type, multiply.c_type
        else:
            names = (operator(instruction).source,) * 3
        result = type_of(op.result)
        wide = builtin.f32 if result == builtin.f16 else result
        a, b, c = (
            self.code.converted(
                self.code.reinterpreted(self.shaped(x, shape_of(x)), scalar_type(name)),
                wide,
                name[0] == "s",
            )
            for x, name in zip((op.a, op.b, op.c), names, strict=True)
        )
        batched = len(shape_of(op.result)) > 2
        product = _batched_matmul(a, b, c, op) if batched else linalg.MatmulOp([a, b], [c])
        self.define(op.result, self.code.converted(self.code.add(product), result))

    def reduce(self, op: tile.ReduceOp) -> None:
        reduction, kind = op.reduction.data, operator(op.formula.data.steps[-1].mnemonic)
        element, code = scalar_type(kind.result), self.code
        integral, adds = isinstance(element, IntegerType), reduction.combiner == "add"
        wide = builtin.f32 if adds and not integral and element.bitwidth < 32 else element
        shape = (1, *shape_of(op.inputs[0]))
        kept = tuple(size for axis, size in enumerate(shape) if axis != reduction.axis + 1)
        factors = [
            code.converted(code.reinterpreted(self.shaped(x, shape), element), wide)
            for x in op.inputs[: len(op.inputs) - reduction.seeds]
        ]
        times, plus = _ring(element)
        terms = factors[0]
        if factors[1:]:
            whole = [Operand(x, tuple(range(len(shape)))) for x in factors]
            terms = code.elementwise(shape, whole, lambda body, x: body.add(times(*x)))

        def combine(body: Scalars, pair: Sequence[SSAValue]) -> SSAValue:
            return body.add(plus(*pair)) if adds else body.evaluate(op.formula.data, pair)

        start = code.spread(Operand(code.number(_neutral(op, element), wide), ()), kept)
        self.define(
            op.result,
            code.converted(code.reduced(terms, start, reduction.axis + 1, combine), element),
        )
        if reduction.seeds:
            chains = (
                math.prod(size for stage in reduction.order[1:] for size in stage[::2])
                if adds
                else 1
            )

            def seeded(body: Scalars, values: Sequence[SSAValue], _: Coordinate) -> SSAValue:
                *factors, total = (body.read_as(x, element) for x in values)
                seed = body.add(times(*factors)) if factors[1:] else factors[0]
                seed = body.add(times(seed, body.number(chains, element))) if chains > 1 else seed
                return combine(body, [seed, total])

            self.generic(op.result, [*op.inputs[-reduction.seeds :], op.result], (), seeded)


def _ring(kind: Scalar) -> tuple[Callable[..., Operation], Callable[..., Operation]]:
    """Return the ops that multiply and add."""
    integral = isinstance(kind, IntegerType)
    return (arith.MuliOp, arith.AddiOp) if integral else (arith.MulfOp, arith.AddfOp)


def _neutral(op: tile.ReduceOp, element: Scalar) -> float:
    combiner = op.reduction.data.combiner
    if combiner == "add":
        return 0
    if not isinstance(element, IntegerType):
        return -math.inf if combiner == "max" else math.inf
    lowest = -(1 << element.bitwidth - 1) * (op.formula.data.element[0] == "s")
    return lowest if combiner == "max" else lowest + (1 << element.bitwidth) - 1


def _batched_matmul(a: SSAValue, b: SSAValue, c: SSAValue, op: tile.GemmOp) -> linalg.GenericOp:
    """Leading axes of size one repeat, which `linalg.batch_matmul` does not allow."""
    rank = len(shape_of(op.result))
    *batch, m, n, k = map(AffineExpr.dimension, range(rank + 1))

    def indexing(value: SSAValue, *last: AffineExpr) -> AffineMapAttr:
        sizes = zip(batch, shape_of(value), shape_of(op.result), strict=False)
        leading = (axis if own == size else AffineExpr.constant(0) for axis, own, size in sizes)
        return AffineMapAttr(AffineMap(rank + 1, 0, (*leading, *last)))

    body = Scalars(block := Block(arg_types=[element_of(c)] * 3))
    times, plus = _ring(element_of(c))
    block.add_op(linalg.YieldOp(body.add(plus(block.args[2], body.add(times(*block.args[:2]))))))
    maps = [indexing(op.a, m, k), indexing(op.b, k, n), indexing(op.c, m, n)]
    iterators = [*[IteratorTypeAttr.parallel()] * rank, IteratorTypeAttr.reduction()]
    return linalg.GenericOp([a, b], [c], Region(block), maps, iterators, [c.type])
