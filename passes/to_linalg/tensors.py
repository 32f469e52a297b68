"""Ops on whole tensors, and the fewest of them that put given elements in a given arrangement."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntegerAttr, TensorType, i64
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.utils.hints import isa

from ...dialects.layout import fit_digits
from .scalars import Scalar, Scalars, element_of

Indices: TypeAlias = NDArray[np.int64]
"""Positions in a tensor, counted in row-major order."""
Shape: TypeAlias = tuple[int, ...]
Body: TypeAlias = Callable[[Scalars, Sequence[SSAValue]], SSAValue]


class Operand(NamedTuple):
    """A tensor that spans these axes of a larger shape and repeats along the rest; or a scalar."""

    value: SSAValue
    axes: tuple[int, ...]


def shape_of(value: SSAValue) -> Shape:
    return value.type.get_shape() if isa(value.type, TensorType) else ()


def whole(value: SSAValue) -> Operand:
    return Operand(value, tuple(range(len(shape_of(value)))))


def _axes(numbers: Sequence[int]) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, numbers)


class Tensors(Scalars):
    """Appends ops to a function's body."""

    def __init__(self, block: Block):
        super().__init__(block)
        self._empty: dict[tuple[Shape, Scalar], SSAValue] = {}
        self._arranged: dict[tuple[SSAValue, Shape, bytes], Operand] = {}
        self._converted: dict[tuple[SSAValue, Scalar], SSAValue] = {}

    def empty(self, shape: Shape, kind: Scalar) -> SSAValue:
        if (shape, kind) not in self._empty:
            self._empty[shape, kind] = self.add(tensor.EmptyOp([], TensorType(kind, shape)))
        return self._empty[shape, kind]

    def table(self, values: Indices) -> SSAValue:
        kind = TensorType(builtin.i32, values.shape)
        data = builtin.DenseIntOrFPElementsAttr.from_list(kind, values.ravel().tolist())
        return self.add(arith.ConstantOp(data))

    def elementwise(self, shape: Shape, operands: Sequence[Operand], body: Body) -> SSAValue:
        """A `linalg.generic`. Its body takes scalars from above."""
        tensors = [operand for operand in operands if operand.axes]
        block = Block(arg_types=[element_of(operand.value) for operand in tensors])
        elements = iter(block.args)
        result = body(Scalars(block), [next(elements) if o.axes else o.value for o in operands])
        for op in reversed(block.ops):
            if isinstance(op, arith.ConstantOp) and not op.result.uses and op.result is not result:
                block.erase_op(op)
        block.add_op(linalg.YieldOp(result))
        block.insert_arg(result.type, len(block.args))
        output = whole(self.empty(shape, element_of(result)))
        maps = [
            builtin.AffineMapAttr(AffineMap(len(shape), 0, tuple(map(AffineExpr.dimension, axes))))
            for _, axes in (*tensors, output)
        ]
        parallel = [IteratorTypeAttr.parallel()] * len(shape)
        inputs, kind = [operand.value for operand in tensors], output.value.type
        return self.add(
            linalg.GenericOp(inputs, [output.value], Region(block), maps, parallel, [kind])
        )

    def reduced(self, terms: SSAValue, start: SSAValue, axis: int, body: Body) -> SSAValue:
        block = Block(arg_types=[element_of(terms)] * 2)
        block.add_op(linalg.YieldOp(body(Scalars(block), block.args)))
        return self.add(linalg.ReduceOp(terms, start, _axes([axis]), Region(block)))

    def converted(self, value: SSAValue, kind: Scalar, signed: bool = True) -> SSAValue:
        """`resized`, for a tensor too."""
        shape, have = shape_of(value), element_of(value)
        if have == kind or not shape:
            return value if have == kind else self.resized(value, kind, signed)
        if isinstance(kind, builtin.IntegerType):
            # xDSL's integer extensions take only scalars.
            return self.elementwise(
                shape, [whole(value)], lambda body, x: body.resized(x[0], kind, signed)
            )
        if (value, kind) not in self._converted:
            build = arith.ExtFOp if have.bitwidth < kind.bitwidth else arith.TruncFOp
            self._converted[value, kind] = self.add(build(value, TensorType(kind, shape)))
        return self._converted[value, kind]

    def reinterpreted(self, value: SSAValue, kind: Scalar) -> SSAValue:
        """`read_as`, for a tensor too."""
        if element_of(value) == kind:
            return value
        shape = shape_of(value)
        return self.add(arith.BitcastOp(value, TensorType(kind, shape) if shape else kind))

    def spread(self, operand: Operand, shape: Shape) -> SSAValue:
        """With its repeats written out."""
        if len(operand.axes) == len(shape):
            return operand.value
        output = self.empty(shape, element_of(operand.value))
        if not operand.axes:
            return self.add(linalg.FillOp([operand.value], [output]))
        added = _axes([axis for axis in range(len(shape)) if axis not in operand.axes])
        return self.add(linalg.BroadcastOp(operand.value, output, added, output.type))

    def reshaped(self, value: SSAValue, shape: Shape) -> SSAValue:
        have, kind = shape_of(value), TensorType(element_of(value), shape)
        if have == shape:
            return value
        if groups := _groups(have, shape):
            return self.add(tensor.ExpandShapeOp(value, [], groups, shape, kind))
        if groups := _groups(shape, have):
            properties = {"reassociation": groups}
            return self.add(
                tensor.CollapseShapeOp(operands=[value], result_types=[kind], properties=properties)
            )
        return self.reshaped(self.reshaped(value, (math.prod(shape),)), shape)

    def arranged(self, source: SSAValue, wanted: Indices) -> Operand:
        """What has, at each position of `wanted`, the element of `source` that is named there."""
        key = source, wanted.shape, wanted.tobytes()
        if key not in self._arranged:
            self._arranged[key] = self._arrange(source, wanted)
        return self._arranged[key]

    def _arrange(self, source: SSAValue, wanted: Indices) -> Operand:
        if not (shape := shape_of(source)):
            return Operand(source, ())
        if np.array_equal(wanted, np.arange(math.prod(shape)).reshape(shape)):
            return whole(source)
        axes = tuple(n for n in range(wanted.ndim) if np.diff(wanted, axis=n).any())
        wanted = wanted[tuple(slice(None) if n in axes else 0 for n in range(wanted.ndim))]
        if not axes:
            place = [
                self.number(int(n), builtin.IndexType()) for n in np.unravel_index(wanted, shape)
            ]
            return Operand(self.add(tensor.ExtractOp(source, place, element_of(source))), ())
        return Operand(self._strided(source, wanted) or self._gathered(source, wanted), axes)

    def _strided(self, source: SSAValue, wanted: Indices) -> SSAValue | None:
        """If the positions count through digits: a slice, a transpose and a broadcast of those."""
        start, total = int(wanted.flat[0]), math.prod(shape_of(source))
        digits = _digits(wanted - start)
        if digits is None:
            return None
        moving = [n for n, (_, stride) in enumerate(digits) if stride]
        stored = sorted(moving, key=lambda n: -digits[n][1])
        strides = [total, *(digits[n][1] for n in stored)]
        sizes = [digits[n][0] for n in stored]
        if strides[-1] != 1:
            strides, sizes = [*strides, 1], [*sizes, 1]
        if any(outer % inner for outer, inner in pairwise(strides)):
            return None
        view = tuple(outer // inner for outer, inner in pairwise(strides))
        corner = [int(n) for n in np.unravel_index(start, view)]
        if any(n + size > limit for n, size, limit in zip(corner, sizes, view, strict=True)):
            return None

        value = source
        if tuple(sizes) != view:
            value = self.reshaped(value, view)
            value = self.add(tensor.ExtractSliceOp.from_static_parameters(value, corner, sizes))
        if stored != moving:
            value = self.reshaped(value, tuple(digits[n][0] for n in stored))
            output = self.empty(tuple(digits[n][0] for n in moving), element_of(value))
            order = _axes([stored.index(n) for n in moving])
            value = self.add(linalg.TransposeOp(value, output, order, output.type))
        if len(moving) < len(digits):
            value = self.reshaped(value, tuple(digits[n][0] for n in moving))
            value = self.spread(Operand(value, tuple(moving)), tuple(size for size, _ in digits))
        return self.reshaped(value, wanted.shape)

    def _gathered(self, source: SSAValue, wanted: Indices) -> SSAValue:
        flat = self.reshaped(source, (math.prod(shape_of(source)),))

        def look_up(body: Scalars, places: Sequence[SSAValue]) -> SSAValue:
            place = body.add(arith.IndexCastOp(places[0], builtin.IndexType()))
            return body.add(tensor.ExtractOp(flat, place, element_of(flat)))

        return self.elementwise(wanted.shape, [whole(self.table(wanted))], look_up)


def _digits(offsets: Indices) -> list[tuple[int, int]] | None:
    """Sizes and strides, outermost first, that count through the offsets axis by axis."""
    found: list[tuple[int, int]] = []
    rebuilt = np.zeros((), np.int64)
    for axis in range(offsets.ndim):
        line = offsets[tuple(slice(None) if n == axis else 0 for n in range(offsets.ndim))]
        if (digits := fit_digits([(offset, 0) for offset in line.tolist()])) is None:
            return None
        found += [(digit.size, digit.stride) for digit in reversed(digits)]
        rebuilt = np.add.outer(rebuilt, line)
    return found if np.array_equal(rebuilt, offsets) else None


def _groups(coarse: Shape, fine: Shape) -> ArrayAttr[ArrayAttr[IntegerAttr]] | None:
    """The axes of `fine` that make up each axis of `coarse`, if it is so divided."""
    products, ends = [math.prod(fine[: n + 1]) for n in range(len(fine))], [0]
    for product in (math.prod(coarse[: n + 1]) for n in range(len(coarse))):
        if product not in products[ends[-1] :]:
            return None
        ends.append(products.index(product, ends[-1]) + 1)
    ends[-1] = len(fine)
    return ArrayAttr(
        ArrayAttr(IntegerAttr(axis, i64) for axis in range(*span)) for span in pairwise(ends)
    )
