"""Tiles: matrices spread over the registers of a warp or warpgroup."""

from dataclasses import dataclass

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..layout import Layout
from ..ptx import TYPE_BITS

MOST_ELEMENTS = 1 << 20
"""In one thread."""


@dataclass(frozen=True)
class Tile:
    element: str
    """A PTX type. Ops check only its width, as instructions do with registers."""
    layout: Layout

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.element]


@irdl_attr_definition
class TileType(Data[Tile], TypeAttribute):
    """
    `!tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">`: shape, element type and layout. The layout's
    digits are those of the lane number and, after the bar, of the element number within a thread;
    `4c2` is four columns two apart, `8r1` eight adjacent rows, and `4x` four copies.
    """

    name = "tile.tile"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tile:
        with parser.in_angle_brackets():
            shape: list[int] = []
            for _ in range(2):
                shape.append(parser.parse_shape_dimension())
                parser.parse_shape_delimiter()
            element = parser.parse_identifier()
            parser.parse_punctuation(",")
            try:
                layout = Layout.parse(parser.parse_str_literal())
            except ValueError as error:
                parser.raise_error(str(error))
            if element not in TYPE_BITS:
                parser.raise_error(f"'{element}' is not a PTX type")
            if layout.count > MOST_ELEMENTS or layout.threads > 1024:
                parser.raise_error("the layout is larger than a block's registers")
            if layout.shape != tuple(shape):
                parser.raise_error("the layout's shape is {}x{}".format(*layout.shape))
        return Tile(element, layout)

    def print_parameter(self, printer: Printer) -> None:
        rows, columns = self.data.layout.shape
        printer.print_string(f'<{rows}x{columns}x{self.data.element}, "{self.data.layout}">')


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


def is_tile(value: SSAValue) -> bool:
    return isinstance(value.type, TileType)


def tile_of(value: SSAValue) -> Tile:
    assert isinstance(value.type, TileType)
    return value.type.data


def layout_of(value: SSAValue) -> Layout:
    return tile_of(value).layout
