"""
The tile dialect: what a kernel means, as matrices with layouts.

A raised op replaces its instructions. Its operands and properties say everything, rounding and
order included, so it is lowered from those alone, with the same bits. Casts join tiles to the
registers of the ptx dialect, so any part of a kernel may be raised and the rest left. Control flow,
barriers and asynchronous copies stay in the ptx dialect.
"""

from xdsl.ir import Dialect

from .arithmetic import (
    ActivationOp,
    ConvertOp,
    EpilogueOp,
    FormulaOp,
    GroupOp,
    IdiomOp,
    MapOp,
    Meaning,
    MeaningAttr,
    NormOp,
    PackOp,
    ReduceOp,
    Reduction,
    ReductionAttr,
    SoftmaxOp,
    UnpackOp,
    YieldOp,
)
from .base import TileOp
from .formula import Formula, FormulaAttr
from .memory import Access, AccessAttr, LoadOp, StoreOp
from .movement import (
    Axis,
    AxisAttr,
    BroadcastOp,
    ConcatOp,
    Corner,
    CornerAttr,
    FromRegistersOp,
    RelayoutOp,
    SliceOp,
    Splat,
    SplatAttr,
    SplatOp,
    ToRegistersOp,
    TransposeOp,
    ViewOp,
)
from .origin import Origin, OriginAttr
from .products import DescriptorsOp, GemmOp, MmaChainOp, Product, ProductAttr, ProductOp
from .types import SharedType, Tile, TileType, is_tile, layout_of, tile_of, tile_type

TILE = Dialect(
    "tile",
    [
        *(FromRegistersOp, ToRegistersOp, SplatOp, LoadOp, StoreOp),
        *(BroadcastOp, SliceOp, ConcatOp, RelayoutOp, TransposeOp),
        *(GemmOp, MmaChainOp, DescriptorsOp),
        *(MapOp, PackOp, UnpackOp, ReduceOp),
        *(EpilogueOp, SoftmaxOp, NormOp, ActivationOp, YieldOp),
    ],
    [
        *(TileType, SharedType),
        *(AccessAttr, CornerAttr, FormulaAttr, MeaningAttr, ProductAttr, ReductionAttr, SplatAttr),
        *(AxisAttr, OriginAttr),
    ],
)

__all__ = [
    "TILE",
    "Access",
    "AccessAttr",
    "ActivationOp",
    "Axis",
    "AxisAttr",
    "BroadcastOp",
    "ConcatOp",
    "ConvertOp",
    "Corner",
    "CornerAttr",
    "DescriptorsOp",
    "EpilogueOp",
    "Formula",
    "FormulaAttr",
    "FormulaOp",
    "FromRegistersOp",
    "GemmOp",
    "GroupOp",
    "IdiomOp",
    "LoadOp",
    "MapOp",
    "Meaning",
    "MeaningAttr",
    "MmaChainOp",
    "NormOp",
    "Origin",
    "OriginAttr",
    "PackOp",
    "Product",
    "ProductAttr",
    "ProductOp",
    "ReduceOp",
    "Reduction",
    "ReductionAttr",
    "RelayoutOp",
    "SharedType",
    "SliceOp",
    "SoftmaxOp",
    "Splat",
    "SplatAttr",
    "SplatOp",
    "StoreOp",
    "Tile",
    "TileOp",
    "TileType",
    "ToRegistersOp",
    "TransposeOp",
    "UnpackOp",
    "ViewOp",
    "YieldOp",
    "is_tile",
    "layout_of",
    "tile_of",
    "tile_type",
]
