"""Ops that make tiles from registers, constants and other tiles, without arithmetic."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ..layout import COLUMN, ROW, Layout, Slot, bits_of
from ..ptx import Effect, width
from ..ptx.instruction import TableEffects
from ..records import RecordAttr
from .base import BOTH_LEVELS, TileOp
from .shapes import broadcasts_to, resized, shape_of
from .types import Tile, TileType, block_tile_of, layout_of, tile_of


def check_registers(op: TileOp, tile: Tile, widths: list[int]) -> None:
    if sum(widths) != tile.bits * tile.layout.count or any(w % tile.bits for w in widths):
        op.fail(f"the registers must hold exactly {tile.layout.count} whole elements")


@irdl_op_definition
class FromRegistersOp(TileOp):
    """
    Reads registers, in order and from their low bits, as a thread's elements. It computes nothing.

        %t = tile.from_registers(%a, %b) : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
    """

    name = "tile.from_registers"
    registers = var_operand_def(IntegerType)
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check_registers(self, tile_of(self.result), [width(r) for r in self.registers])


@irdl_op_definition
class ToRegistersOp(TileOp):
    """
    The inverse of `tile.from_registers`; a pair of them lowers to nothing.

        %a, %b = tile.to_registers(%t) : i32, i32
    """

    name = "tile.to_registers"
    tile = operand_def(TileType)
    registers = var_result_def(IntegerType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check_registers(self, tile_of(self.tile), [width(r) for r in self.registers])


@dataclass(frozen=True)
class Splat:
    bits: int


@irdl_attr_definition
class SplatAttr(RecordAttr[Splat]):
    name = "tile.bits"
    record = Splat


@irdl_op_definition
class SplatOp(TileOp):
    """
    A tile whose elements all have these bits.

        %zero = tile.splat <bits = 0> : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">
    """

    name = "tile.splat"
    value = prop_def(SplatAttr)
    result = result_def(TileType)
    traits = traits_def(Pure())
    PRINTED: ClassVar = (("value", SplatAttr),)
    LEVELS: ClassVar = BOTH_LEVELS


class ViewOp(TileOp):
    """Each thread rearranges its own elements, which takes no instruction."""

    source = operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())

    def origin(self, slot: Slot) -> Slot:
        """Return the slot of the source that holds this element of the result."""
        raise NotImplementedError

    @property
    def picks(self) -> list[int]:
        """For each element of the result, its number in the source."""
        source = layout_of(self.source).slots
        return [source[self.origin(slot)] for slot in layout_of(self.result).slots]

    def verify_(self) -> None:
        if tile_of(self.source).bits != tile_of(self.result).bits:
            self.fail("the elements must keep their width")
        try:
            _ = self.picks
        except (KeyError, IndexError):
            self.fail("the source lacks elements of the result")


@irdl_op_definition
class BroadcastOp(ViewOp):
    """
    Repeats a tile along each axis on which a thread holds only one of its elements.

        %wide = tile.broadcast(%sums) : !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">
    """

    name = "tile.broadcast"
    LEVELS: ClassVar = BOTH_LEVELS

    def origin(self, slot: Slot) -> Slot:
        axes = {digit.axis for digit in layout_of(self.source).elements}
        return slot[ROW] * (ROW in axes), slot[COLUMN] * (COLUMN in axes), 0

    def verify_(self) -> None:
        if self.is_block_level:
            same = block_tile_of(self.source).element == block_tile_of(self.result).element
            if not (same and broadcasts_to(self.source, shape_of(self.result))):
                self.fail("it can only repeat a number, or axes of size one")
            return
        super().verify_()
        source, result = layout_of(self.source), layout_of(self.result)
        kept = {digit.axis for digit in source.elements if digit.stride}
        lanes = zip(bits_of(source.lanes), bits_of(result.lanes), strict=False)
        moved = any(old != new and new.stride and new.axis in kept for old, new in lanes)
        if moved or source.threads != result.threads:
            self.fail("it cannot move elements between lanes")


@dataclass(frozen=True)
class Corner:
    row: int = 0
    column: int = 0


@irdl_attr_definition
class CornerAttr(RecordAttr[Corner]):
    name = "tile.corner"
    record = Corner


@irdl_op_definition
class SliceOp(ViewOp):
    """
    The part of a tile that starts at a corner; at the origin, the whole in another register order.

        %low = tile.slice(%t) <row = 16> : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">
    """

    name = "tile.slice"
    corner = prop_def(CornerAttr)
    PRINTED: ClassVar = (("corner", CornerAttr),)

    def origin(self, slot: Slot) -> Slot:
        return slot[ROW] + self.corner.data.row, slot[COLUMN] + self.corner.data.column, slot[2]

    def verify_(self) -> None:
        super().verify_()
        if layout_of(self.source).lanes != layout_of(self.result).lanes:
            self.fail("it cannot move elements between lanes")


@irdl_op_definition
class RelayoutOp(ViewOp):
    """
    Reads the same registers under another layout, and so permutes the matrix: an accumulator is
    its own transpose as a B operand, and packing it to 8 bits permutes k within each 32.

        %b = tile.relayout(%d) : !tile.tile<8x16xf16, "4r2 8c1 | 2r1 2c8">
    """

    name = "tile.relayout"

    @property
    def picks(self) -> list[int]:
        return list(range(layout_of(self.result).count))

    def verify_(self) -> None:
        super().verify_()
        if layout_of(self.source).count != layout_of(self.result).count:
            self.fail("the number of elements must stay the same")


@dataclass(frozen=True)
class Axis:
    axis: int
    """0 puts the operands one below another, and 1 side by side."""


@irdl_attr_definition
class AxisAttr(RecordAttr[Axis]):
    name = "tile.axis"
    record = Axis


@irdl_op_definition
class ConcatOp(TileOp):
    """
    Joins tiles along an axis. Each thread keeps its own elements, so this takes no instruction.

        %a = tile.concat(%left, %right) <axis = 1> : !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">
    """

    name = "tile.concat"
    parts = var_operand_def(TileType)
    along = prop_def(AxisAttr)
    result = result_def(TileType)
    traits = traits_def(Pure())
    PRINTED: ClassVar = (("along", AxisAttr),)
    LEVELS: ClassVar = BOTH_LEVELS

    def _slots(self) -> dict[Slot, tuple[SSAValue, int]]:
        slots: dict[Slot, tuple[SSAValue, int]] = {}
        corner, axis = [0, 0], self.along.data.axis
        for part in self.parts:
            for (row, column, copy), number in layout_of(part).slots.items():
                slots[corner[ROW] + row, corner[COLUMN] + column, copy] = (part, number)
            corner[axis] += layout_of(part).shape[axis]
        return slots

    @property
    def picks(self) -> list[tuple[SSAValue, int]]:
        """For each element of the result, the operand that holds it and its number there."""
        slots = self._slots()
        return [slots[slot] for slot in layout_of(self.result).slots]

    def _verify_shapes(self) -> None:
        axis, result = self.along.data.axis, block_tile_of(self.result)
        if not self.parts or not all(resized(part, axis, 1) for part in self.parts):
            self.fail("it needs operands that have that axis")
        total = sum(shape_of(part)[axis] for part in self.parts)
        if any(resized(part, axis, total) != result.shape for part in self.parts):
            self.fail("the operands must fill the result exactly")
        if any(block_tile_of(part).element != result.element for part in self.parts):
            self.fail("all tiles must have the result's element type")

    def verify_(self) -> None:
        if self.is_block_level:
            return self._verify_shapes()
        result, parts = tile_of(self.result), list(map(tile_of, self.parts))
        if self.along.data.axis not in (ROW, COLUMN):
            self.fail("the axis must be 0 or 1")
        if any((p.element, p.layout.lanes) != (result.element, result.layout.lanes) for p in parts):
            self.fail("all tiles must have the result's element type and lanes")
        if self._slots().keys() != result.layout.slots.keys():
            self.fail("the operands must fill the result exactly")


MATRIX_8X8 = Layout.parse("4c2 8r1 | 2c1")
"""The layout of one register of `movmatrix`, `ldmatrix` and `stmatrix`."""


@irdl_op_definition
class TransposeOp(TileOp):
    """
    Transposes a tile of 16-bit elements across lanes, 8x8 at a time (`movmatrix`, ISA 9.7.14.5).

        %t = tile.transpose(%v) : !tile.tile<32x16xf16, "4c2 8r1 | 2c1 2c8 4r8">
    """

    name = "tile.transpose"
    source = operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(TableEffects())

    @property
    def effects(self) -> Effect:
        return Effect.LANES

    def verify_(self) -> None:
        source, result = tile_of(self.source), tile_of(self.result)
        mirrored = {(c - c % 2, r + c % 2, copy) for r, c, copy in result.layout.slots}
        pairs = result.layout.element_offsets
        if (
            {source.bits, result.bits} != {16}
            or {source.layout.lanes, result.layout.lanes} != {MATRIX_8X8.lanes}
            or pairs[:2] != MATRIX_8X8.element_offsets
            or mirrored != source.layout.slots.keys()
        ):
            self.fail("source and result must be mirrored grids of 8x8 matrices of 16 bits")


@dataclass(frozen=True)
class Route:
    mode: str
    """`up`, `down`, `bfly` or `idx`."""
    lane: int
    """The distance, mask or index of the source lane."""
    clamp: int = 31
    """The last lane of a segment and the mask of segments, as `shfl` takes them."""


@irdl_attr_definition
class RouteAttr(RecordAttr[Route]):
    name = "tile.route"
    record = Route


@irdl_op_definition
class ShuffleOp(TileOp):
    """
    Gives each lane of a warp the 32-bit elements of another (`shfl.sync`, ISA 9.7.9.6). It serves
    reductions that `tile.reduce` cannot express, such as Welford's joint one of mean and variance.

        %next = tile.shuffle(%sums) <mode = "down", lane = 16> : !tile.tile<32x1xf32, "32r1 |">
    """

    name = "tile.shuffle"
    source = operand_def(TileType)
    route = prop_def(RouteAttr)
    result = result_def(TileType)
    traits = traits_def(TableEffects())
    PRINTED: ClassVar = (("route", RouteAttr),)

    @property
    def effects(self) -> Effect:
        return Effect.LANES

    def verify_(self) -> None:
        if self.route.data.mode not in ("up", "down", "bfly", "idx"):
            self.fail("the mode must be up, down, bfly or idx")
        source, result = tile_of(self.source), tile_of(self.result)
        if {source.bits, result.bits} != {32} or source.layout != result.layout:
            self.fail("source and result must have one layout, and elements of 32 bits")
