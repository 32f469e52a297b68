"""Tiles: matrices in the registers of a warp or warpgroup, or arrays that belong to a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..layout import Layout
from ..ptx import TYPE_BITS

MOST_ELEMENTS = 1 << 20
"""In one thread."""
MOST_BLOCK_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Tile:
    element: str
    """A PTX type. Ops check only its width, as instructions do with registers."""
    layout: Layout

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.element]


@dataclass(frozen=True)
class BlockTile:
    """An array of any rank that belongs to a whole thread block, and so has no layout."""

    element: str
    shape: tuple[int, ...]

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.element]


def parse_element(parser: AttrParser) -> str:
    element = parser.parse_identifier()
    if element not in TYPE_BITS:
        parser.raise_error(f"'{element}' is not a PTX type")
    return element


@irdl_attr_definition
class TileType(Data[Tile | BlockTile], TypeAttribute):
    """
    `!tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">`: shape, element type and layout. The layout's
    digits are those of the lane number and, after the bar, of the element number within a thread;
    `4c2` is four columns two apart, `8r1` eight adjacent rows, and `4x` four copies.

    A tile without a layout belongs to a block program and may have any rank:
    `!tile.tile<128x64xf16>`, or `!tile.tile<f32>` for a single number.
    """

    name = "tile.tile"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tile | BlockTile:
        with parser.in_angle_brackets():
            shape: list[int] = []
            while (size := parser.parse_optional_integer(False, False)) is not None:
                shape.append(size)
                parser.parse_shape_delimiter()
            element = parse_element(parser)
            if not parser.parse_optional_punctuation(","):
                if not 0 < math.prod(shape) <= MOST_BLOCK_ELEMENTS:
                    parser.raise_error(f"a tile has 1 to {MOST_BLOCK_ELEMENTS} elements")
                return BlockTile(element, tuple(shape))
            try:
                layout = Layout.parse(parser.parse_str_literal())
            except ValueError as error:
                parser.raise_error(str(error))
            if layout.count > MOST_ELEMENTS or layout.threads > 1024:
                parser.raise_error("the layout is larger than a block's registers")
            if layout.shape != tuple(shape):
                parser.raise_error("the layout's shape is {}x{}".format(*layout.shape))
        return Tile(element, layout)

    def print_parameter(self, printer: Printer) -> None:
        tile = self.data
        shape = tile.layout.shape if isinstance(tile, Tile) else tile.shape
        layout = f', "{tile.layout}"' if isinstance(tile, Tile) else ""
        printer.print_string(f"<{'x'.join([*map(str, shape), tile.element])}{layout}>")


@irdl_attr_definition
class SharedType(Data[tuple[int, int]], TypeAttribute):
    """`!tile.shared<64, 128>`: a matrix of that shape that wgmma reads from shared memory."""

    name = "tile.shared"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, int]:
        with parser.in_angle_brackets():
            rows = parser.parse_integer()
            parser.parse_punctuation(",")
            return rows, parser.parse_integer()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<{}, {}>".format(*self.data))


def tile_type(element: str, layout: Layout) -> TileType:
    return TileType(Tile(element, layout))


def block_type(element: str, shape: Sequence[int] = ()) -> TileType:
    return TileType(BlockTile(element, tuple(shape)))


def is_tile(value: SSAValue) -> bool:
    """Return whether the value is a tile with a layout."""
    return isinstance(value.type, TileType) and isinstance(value.type.data, Tile)


def is_block_tile(value: SSAValue) -> bool:
    return isinstance(value.type, TileType) and isinstance(value.type.data, BlockTile)


def tile_of(value: SSAValue) -> Tile:
    assert isinstance(value.type, TileType) and isinstance(value.type.data, Tile)
    return value.type.data


def block_tile_of(value: SSAValue) -> BlockTile:
    assert isinstance(value.type, TileType) and isinstance(value.type.data, BlockTile)
    return value.type.data


def layout_of(value: SSAValue) -> Layout:
    return tile_of(value).layout
