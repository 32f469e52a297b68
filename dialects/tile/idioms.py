"""The idioms that only a block program names. As in `tile.softmax`, their bodies are exact."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from .arithmetic import IdiomOp


class BlockIdiomOp(IdiomOp):
    LEVELS: ClassVar = ("block",)


@irdl_op_definition
class BiasOp(BlockIdiomOp):
    """
    Adds a row or a column from memory to a matrix product.

        %y = tile.bias <kind = "bias", axis = 1> : !tile.tile<128x128xf32> { … }
    """

    name = "tile.bias"


@irdl_op_definition
class RopeOp(BlockIdiomOp):
    """
    Turns pairs of elements by angles: (x, y) becomes (x cos - y sin, y cos + x sin).

        %x, %y = tile.rope <kind = "rope"> : !tile.tile<8x64xf32>, !tile.tile<8x64xf32> { … }
    """

    name = "tile.rope"


@irdl_op_definition
class DequantiseOp(BlockIdiomOp):
    """
    Turns narrow codes from memory into the floats that they stand for, with a scale from memory.

        %w = tile.dequantise <kind = "dequantise"> : !tile.tile<64x128xf16> { … }
    """

    name = "tile.dequantise"


@irdl_op_definition
class MaskOp(BlockIdiomOp):
    """
    Replaces the scores above a diagonal (`causal_mask`) or outside a band (`window_mask`).

        %s = tile.mask <kind = "causal_mask"> : !tile.tile<128x64xf32> { … }
    """

    name = "tile.mask"


@irdl_op_definition
class FunctionOp(BlockIdiomOp):
    """
    A function of the math library, such as `erf`, which a compiler has expanded into many steps.

        %y = tile.function <kind = "erf"> : !tile.tile<128x128xf32> { … }
    """

    name = "tile.function"
