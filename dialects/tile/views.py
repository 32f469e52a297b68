"""Ops that move a block's tiles from and to buffers, and that rearrange them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from ..records import RecordAttr
from .base import TileOp
from .movement import AxisAttr, SplatAttr
from .program import BufferType, is_integer
from .shapes import broadcasts_to, resized, shape_of
from .types import TileType, block_tile_of, parse_element


@irdl_attr_definition
class StridedType(Data[tuple[int, str]], TypeAttribute):
    """`!tile.strided<2, f16>`: a buffer seen as an array of that rank and element type."""

    name = "tile.strided"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, str]:
        with parser.in_angle_brackets():
            rank = parser.parse_integer(allow_negative=False)
            parser.parse_punctuation(",")
            return rank, parse_element(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<{}, {}>".format(*self.data))


@irdl_op_definition
class StridedViewOp(TileOp):
    """
    Sees a buffer as an array, by an offset, then a size for each axis, then a stride for each. They
    count elements of the view's type, which may differ from the buffer's.

        %matrix = tile.view(%a, %zero, %m, %k, %lda, %one) : !tile.strided<2, f16>
    """

    name = "tile.view"
    buffer = operand_def(BufferType)
    offset = operand_def(IndexType)
    extents = var_operand_def(IndexType)
    result = result_def(StridedType)
    traits = traits_def(Pure())

    @property
    def sizes(self) -> Sequence[SSAValue]:
        return self.extents[: len(self.extents) // 2]

    @property
    def strides(self) -> Sequence[SSAValue]:
        return self.extents[len(self.extents) // 2 :]

    def verify_(self) -> None:
        if len(self.extents) != 2 * self.result.type.data[0]:
            self.fail("it needs a size and a stride for each axis")


def _check_window(op: TileOp, tile: SSAValue, view: SSAValue, corner: Sequence[SSAValue]) -> None:
    seen = block_tile_of(tile)
    if view.type != StridedType((len(seen.shape), seen.element)) or len(corner) != len(seen.shape):
        op.fail("the tile, the view and the corner must agree in rank and element type")


@irdl_op_definition
class ReadOp(TileOp):
    """
    Reads the window of a view that starts at a corner, which is not negative. An element beyond
    the view's sizes is not read, and has the given bits.

        %x = tile.read(%matrix, %row, %column) <bits = 0> : !tile.tile<128x64xf16>
    """

    name = "tile.read"
    view = operand_def(StridedType)
    corner = var_operand_def(IndexType)
    fill = prop_def(SplatAttr)
    result = result_def(TileType)
    traits = traits_def(MemoryReadEffect())
    PRINTED: ClassVar = (("fill", SplatAttr),)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        _check_window(self, self.result, self.view, self.corner)


@dataclass(frozen=True)
class Update:
    combiner: str = ""
    """Empty for a plain store, or `add`, `min` or `max` for an atomic update."""

    def __post_init__(self) -> None:
        if self.combiner not in ("", "add", "min", "max"):
            raise ValueError(f"'{self.combiner}' is not a combiner")


@irdl_attr_definition
class UpdateAttr(RecordAttr[Update]):
    name = "tile.update"
    record = Update


@irdl_op_definition
class WriteOp(TileOp):
    """
    Writes the window of a view that starts at a corner, less what lies beyond the view's sizes.

        tile.write(%y, %matrix, %row, %column) <>
    """

    name = "tile.write"
    tile = operand_def(TileType)
    view = operand_def(StridedType)
    corner = var_operand_def(IndexType)
    update = prop_def(UpdateAttr)
    traits = traits_def(MemoryWriteEffect())
    PRINTED: ClassVar = (("update", UpdateAttr),)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        _check_window(self, self.tile, self.view, self.corner)


def _check_offsets(op: TileOp, tile: SSAValue, offsets: SSAValue, mask: SSAValue | None) -> None:
    shape = shape_of(tile)
    if not is_integer(offsets) or not broadcasts_to(offsets, shape):
        op.fail("the offsets must be integers that broadcast to the tile's shape")
    if mask and not (block_tile_of(mask).element == "pred" and broadcasts_to(mask, shape)):
        op.fail("the mask must be predicates that broadcast to the tile's shape")


@irdl_op_definition
class GatherOp(TileOp):
    """
    Reads the elements at the given offsets, counted in the result's type. Where the mask is false
    nothing is read, and the element has the given bits.

        %x = tile.gather(%a, %offsets, %inside) <bits = 0> : !tile.tile<128x32xf16>
    """

    name = "tile.gather"
    buffer = operand_def(BufferType)
    offsets = operand_def(TileType)
    mask = opt_operand_def(TileType)
    fill = prop_def(SplatAttr)
    result = result_def(TileType)
    traits = traits_def(MemoryReadEffect())
    PRINTED: ClassVar = (("fill", SplatAttr),)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        _check_offsets(self, self.result, self.offsets, self.mask)


@irdl_op_definition
class ScatterOp(TileOp):
    """
    Writes elements at the given offsets, counted in the tile's type, where the mask is true.

        tile.scatter(%y, %c, %offsets, %inside) <combiner = "add">
    """

    name = "tile.scatter"
    tile = operand_def(TileType)
    buffer = operand_def(BufferType)
    offsets = operand_def(TileType)
    mask = opt_operand_def(TileType)
    update = prop_def(UpdateAttr)
    traits = traits_def(MemoryWriteEffect())
    PRINTED: ClassVar = (("update", UpdateAttr),)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        _check_offsets(self, self.tile, self.offsets, self.mask)


class RearrangeOp(TileOp):
    """Gives the elements of a block's tiles new coordinates."""

    result = result_def(TileType)
    traits = traits_def(Pure())
    LEVELS: ClassVar = ("block",)

    def require(self, source: SSAValue, shape: Sequence[int] | None) -> None:
        result = block_tile_of(self.result)
        if shape is None or result.shape != tuple(shape):
            self.fail("the result's shape does not follow from the operands'")
        if result.element != block_tile_of(source).element:
            self.fail("the element type must stay the same")


@irdl_op_definition
class ReshapeOp(RearrangeOp):
    """Keeps the elements in row-major order: `%y = tile.reshape(%x) : !tile.tile<64x8x32xf16>`."""

    name = "tile.reshape"
    source = operand_def(TileType)

    def verify_(self) -> None:
        shape = shape_of(self.result)
        self.require(
            self.source, shape if math.prod(shape) == math.prod(shape_of(self.source)) else None
        )


@dataclass(frozen=True)
class Permutation:
    axes: tuple[int, ...]
    """For each axis of the result, the source's axis."""


@irdl_attr_definition
class PermutationAttr(RecordAttr[Permutation]):
    name = "tile.permutation"
    record = Permutation


@irdl_op_definition
class PermuteOp(RearrangeOp):
    """Reorders the axes: `%t = tile.permute(%k) <axes = [1, 0]> : !tile.tile<64x128xf16>`."""

    name = "tile.permute"
    source = operand_def(TileType)
    permutation = prop_def(PermutationAttr)
    PRINTED: ClassVar = (("permutation", PermutationAttr),)

    def verify_(self) -> None:
        shape, axes = shape_of(self.source), self.permutation.data.axes
        valid = sorted(axes) == list(range(len(shape)))
        self.require(self.source, [shape[axis] for axis in axes] if valid else None)


@irdl_op_definition
class TakeOp(RearrangeOp):
    """
    Picks along an axis by a tile of indices that has one axis: a slice, a repeat or a permutation.

        %queries = tile.take(%keys, %first_64) <axis = 0> : !tile.tile<64x32xf16>
    """

    name = "tile.take"
    source = operand_def(TileType)
    indices = operand_def(TileType)
    along = prop_def(AxisAttr)
    PRINTED: ClassVar = (("along", AxisAttr),)

    def verify_(self) -> None:
        if not is_integer(self.indices) or len(shape_of(self.indices)) != 1:
            self.fail("the indices must be integers with one axis")
        self.require(
            self.source, resized(self.source, self.along.data.axis, *shape_of(self.indices))
        )
