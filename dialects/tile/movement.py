"""Ops that bring data into tiles, out of them, and from one to another."""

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
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from ..layout import COLUMN, ROW, Layout, Slot
from ..ptx import width
from ..records import RecordAttr
from .base import TileOp
from .types import Tile, TileType, layout_of, tile_of


def _check_registers(op: TileOp, tile: Tile, widths: list[int]) -> None:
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
        _check_registers(self, tile_of(self.result), [width(r) for r in self.registers])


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
        _check_registers(self, tile_of(self.tile), [width(r) for r in self.registers])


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


@dataclass(frozen=True)
class Access:
    """One instruction at each offset from a base, moving the thread's elements in order."""

    instruction: str
    offsets: tuple[int, ...]
    registers: int = 1
    """To an instruction."""
    stride: int = 0
    """Of `wmma.load` and `wmma.store`, if it is a constant; else it may be the last operand."""

    def register_bits(self, tile: Tile) -> int:
        return tile.bits * tile.layout.count // max(len(self.offsets) * self.registers, 1)


@irdl_attr_definition
class AccessAttr(RecordAttr[Access]):
    name = "tile.access"
    record = Access


class AccessOp(TileOp):
    access = prop_def(AccessAttr)
    PRINTED: ClassVar = (("access", AccessAttr),)

    def check(self, tile: Tile, address: tuple[SSAValue, ...]) -> None:
        access = self.access.data
        bits = access.register_bits(tile)
        if len(address) not in (1, 2) or bits not in (8, 16, 32, 64):
            self.fail("it needs an address, and elements that fill its registers")
        _check_registers(self, tile, [bits] * (len(access.offsets) * access.registers))


@irdl_op_definition
class LoadOp(AccessOp):
    """
    Loads a tile with `ld`, `ldmatrix` or `wmma.load`, from each thread's own base address.

        %b = tile.load(%base) <instruction = "ld.global.v2.u32", offsets = [0, 256], registers = 2>
            : !tile.tile<16x16xf16, "4r2 8c1 | 2r1 2r8 2c8">
    """

    name = "tile.load"
    address = var_operand_def(IntegerType)
    result = result_def(TileType)
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        self.check(tile_of(self.result), self.address)


@irdl_op_definition
class StoreOp(AccessOp):
    """
    Stores a tile with `st`, `stmatrix` or `wmma.store`.

        tile.store(%t, %base) <instruction = "st.global.v2.f32", offsets = [0, 256], registers = 2>
    """

    name = "tile.store"
    tile = operand_def(TileType)
    address = var_operand_def(IntegerType)
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        self.check(tile_of(self.tile), self.address)


class ViewOp(TileOp):
    """Each thread rearranges its own elements, which takes no instruction."""

    source = operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())

    def origin(self, slot: Slot) -> Slot:
        """Where in the source an element of the result is."""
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

    def origin(self, slot: Slot) -> Slot:
        axes = {digit.axis for digit in layout_of(self.source).elements}
        return slot[ROW] * (ROW in axes), slot[COLUMN] * (COLUMN in axes), 0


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


MATRIX_8X8 = Layout.parse("4c2 8r1 | 2c1")
"""What `movmatrix` takes and gives."""


@irdl_op_definition
class TransposeOp(TileOp):
    """
    Transposes a tile of 16-bit elements across lanes, 8x8 at a time (`movmatrix`, ISA 9.7.14.5).

        %t = tile.transpose(%v) : !tile.tile<32x16xf16, "4c2 8r1 | 2c1 2c8 4r8">
    """

    name = "tile.transpose"
    source = operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())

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
