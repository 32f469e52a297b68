"""
Block programs: what one thread block computes from its buffers.

A program uses the same `gemm`, `map`, `reduce`, `broadcast` and idiom ops as a warp, on tiles
without layouts, and `scf.for` and `scf.if` for control flow.
"""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, IntegerType, i1
from xdsl.ir import BlockArgument, Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from ..records import RecordAttr
from .base import TileOp
from .index import IndexFormulaAttr
from .movement import AxisAttr
from .shapes import broadcasts_to
from .types import TileType, block_tile_of, is_block_tile, parse_element

INDEX = IndexType()


@irdl_attr_definition
class BufferType(Data[str], TypeAttribute):
    """`!tile.buffer<f16>`: an array in global memory, a texture or a surface, read as flat."""

    name = "tile.buffer"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parse_element(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@dataclass(frozen=True)
class Signature:
    kernel: str
    names: tuple[str, ...]
    """The launch file's name for each argument."""
    grid: tuple[int, ...] = (1, 1, 1)
    """The grid of the launch that was traced. It is an example; only `tile.assume` binds."""
    examples: tuple[tuple[int, ...], ...] = ()
    """For each argument in that launch: a buffer's shape, an index, or the bits of a float."""
    exact: bool = True
    """Whether the program keeps every rounding and the order of every sum."""


@irdl_attr_definition
class SignatureAttr(RecordAttr[Signature]):
    name = "tile.signature"
    record = Signature


@irdl_op_definition
class ProgramOp(TileOp):
    """
    Runs its body once for each block of the grid, in any order. An argument is a buffer, an
    `index` for a size or stride, or a tile of one number.

        tile.program <kernel = "scale", names = ["x", "n", "factor"]> {
        ^bb0(%x: !tile.buffer<f32>, %n: index, %factor: !tile.tile<f32>): …
        }
    """

    name = "tile.program"
    signature = prop_def(SignatureAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())
    PRINTED: ClassVar = (("signature", SignatureAttr),)

    @property
    def arguments(self) -> dict[str, BlockArgument]:
        return dict(zip(self.signature.data.names, self.body.block.args, strict=True))

    def verify_(self) -> None:
        signature, args = self.signature.data, self.body.block.args
        if not len(set(signature.names)) == len(signature.names) == len(args):
            self.fail("each argument needs a name of its own")
        if len(signature.grid) != 3 or len(signature.examples) not in (0, len(args)):
            self.fail("it needs three sizes for the grid, and an example for each argument or none")
        for arg in args:
            number = is_block_tile(arg) and not block_tile_of(arg).shape
            if not (number or isinstance(arg.type, BufferType | IndexType)):
                self.fail("an argument must be a buffer, an index or a tile of one number")


class GridOp(TileOp):
    """Axes 0, 1 and 2 are CUDA's x, y and z."""

    along = prop_def(AxisAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())
    PRINTED: ClassVar = (("along", AxisAttr),)

    def verify_(self) -> None:
        if not 0 <= self.along.data.axis < 3:
            self.fail("the axis must be 0, 1 or 2")


@irdl_op_definition
class BlockIdOp(GridOp):
    """The block's place in the grid: `%x = tile.block_id <axis = 0> : index`."""

    name = "tile.block_id"


@irdl_op_definition
class GridSizeOp(GridOp):
    """The number of blocks along an axis: `%n = tile.grid_size <axis = 0> : index`."""

    name = "tile.grid_size"


def is_integer(value: SSAValue) -> bool:
    """Return whether the value is an index, a condition, or a block's tile of either."""
    if is_block_tile(value):
        return block_tile_of(value).element[0] in "sup"
    return value.type in (INDEX, i1)


@irdl_op_definition
class IndexOp(TileOp):
    """
    Computes an `index`, an `i1`, or a tile of integers or predicates from its coordinates. An
    operand that is a tile gives its element at the same coordinates, broadcast as in `tile.map`.

        %steps = tile.index(%k) <"(x0 + 63) // 64"> : index
        %inside = tile.index(%row, %m) <"x0 + i0 < x1"> : !tile.tile<128x1xpred>
    """

    name = "tile.index"
    inputs = var_operand_def(IndexType | IntegerType | TileType)
    formula = prop_def(IndexFormulaAttr)
    result = result_def(IndexType | IntegerType | TileType)
    traits = traits_def(Pure())
    PRINTED: ClassVar = (("formula", IndexFormulaAttr),)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        if not all(map(is_integer, (*self.inputs, self.result))):
            self.fail("its operands and result must be integers without a layout")
        shape = block_tile_of(self.result).shape if is_block_tile(self.result) else ()
        formula = self.formula.data
        if max(formula.inputs, default=-1) >= len(self.inputs):
            self.fail("the formula names an operand that it lacks")
        if max(formula.axes, default=-1) >= len(shape):
            self.fail("the formula names an axis that the result lacks")
        if not all(broadcasts_to(x, shape) for x in self.inputs if is_block_tile(x)):
            self.fail("its operands must broadcast to the result's shape")


@irdl_op_definition
class AssumeOp(TileOp):
    """
    States a condition without which the program is not the kernel: `tile.assume(%even)`. It is an
    `i1`, or a tile of predicates that must all hold.
    """

    name = "tile.assume"
    condition = operand_def(IntegerType | TileType)
    LEVELS: ClassVar = ("block",)

    def verify_(self) -> None:
        tiled = is_block_tile(self.condition) and block_tile_of(self.condition).element == "pred"
        if not tiled and self.condition.type != i1:
            self.fail("its operand must be a condition")
