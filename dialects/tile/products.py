"""Matrix products on tensor cores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, get_args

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
)
from xdsl.traits import Pure

from ..fragments import Multiply, Role, fragment, multiply_of
from ..layout import COLUMN, ROW, Layout
from ..ptx import TYPE_BITS, Effect, is_float
from ..ptx.instruction import TableEffects
from ..ptx.table import rule_for
from ..records import RecordAttr
from ..sparsity import Cell
from .base import BOTH_LEVELS, TileOp
from .shapes import product_fault
from .types import SharedType, TileType, block_tile_of, is_block_tile, layout_of, tile_of

SCALAR_PRODUCTS = ("fma.rn.f32", "fma.rn.ftz.f32", "fma.rn.f64", "fma.rn.f16")
"""The steps with which a block program may multiply matrices without tensor cores."""


def operand_layout(multiply: Multiply, role: Role, down: int, across: int) -> Layout:
    """Return the layout of a grid of fragments, which a thread holds row by row."""
    return fragment(multiply, role).repeated(COLUMN, across).repeated(ROW, down)


def element_name(multiply: Multiply, role: Role) -> str:
    """Return the operand's element type, or `b8` for one that is padded to a byte."""
    name = multiply.element_type(role)
    return "b8" if name == "e2m1" and multiply.element_bits(role) == 8 else name


@dataclass(frozen=True)
class Product:
    instruction: str
    structure: str = "dense"
    bandwidths: tuple[int, ...] = ()
    cells: tuple[Cell, ...] = ()
    """Unless it is dense, the row, column and k-step of each MMA."""
    first: tuple[int | str, ...] = ()
    """
    What follows the matrices in the first MMA of each chain: immediates, and `%` for each
    register, which comes from the op's `extra` operands. `{` and `}` enclose a vector.
    """
    later: tuple[int | str, ...] = ()
    """The same for the other MMAs."""

    def __post_init__(self) -> None:
        if multiply_of(self.instruction) is None and self.instruction not in SCALAR_PRODUCTS:
            raise ValueError(f"'{self.instruction}' is not a multiply")


@irdl_attr_definition
class ProductAttr(RecordAttr[Product]):
    name = "tile.product"
    record = Product


class ProductOp(TileOp):
    """
    D = A * B + C; each tile of D takes its k-steps in rising order. The attribute `phase` is the
    source phase of its first MMA, and its origin names the logical GEMM that it is part of.
    """

    a = operand_def(TileType | SharedType)
    b = operand_def(TileType | SharedType)
    c = operand_def(TileType)
    extra = var_operand_def(IntegerType)
    product = prop_def(ProductAttr)
    result = result_def(TileType)
    traits = traits_def(TableEffects())
    PRINTED: ClassVar = (("product", ProductAttr),)

    @property
    def multiply(self) -> Multiply:
        multiply = multiply_of(self.product.data.instruction)
        assert multiply is not None
        return multiply

    @property
    def effects(self) -> Effect:
        instruction = self.product.data.instruction
        return Effect.NONE if self.is_block_level else rule_for(instruction).effects

    @property
    def grid(self) -> Cell:
        """The numbers of rows, columns and k-steps, counted in MMAs."""
        b, multiply = self.b.type, self.multiply
        rows, columns = layout_of(self.result).shape
        k = b.data[ROW] if isinstance(b, SharedType) else layout_of(self.b).shape[ROW]
        return rows // multiply.m, columns // multiply.n, k // multiply.k

    def multiplies(self) -> Iterator[tuple[Cell, Sequence[int | str]]]:
        """Yield each MMA's cell and trailing operands, in issue order: k-step by k-step."""
        fields, (rows, columns, depth) = self.product.data, self.grid
        cells = fields.cells or product(range(rows), range(columns), range(depth))
        begun: set[tuple[int, int]] = set()
        for row, column, k in sorted(cells, key=lambda cell: (cell[2], cell)):
            yield (row, column, k), fields.later if (row, column) in begun else fields.first
            begun.add((row, column))

    def _verify_shapes(self) -> None:
        instruction, operands = self.product.data.instruction, (self.a, self.b, self.c, self.result)
        if self.extra or not all(map(is_block_tile, operands)):
            self.fail("in a block program it takes three tiles")
        multiply, roles = multiply_of(instruction), get_args(Role)
        if fault := product_fault(*operands, multiply.k if multiply else 1):
            self.fail(fault)
        for role, value in zip(roles, operands, strict=True):
            wanted = multiply.element_type(role) if multiply else instruction.rpartition(".")[2]
            held = block_tile_of(value)
            if held.bits != max(TYPE_BITS[wanted], 8) or not reads_as(held.element, wanted):
                self.fail(f"{role.upper()} holds {held.element}, not {wanted}")

    def verify_(self) -> None:
        if self.is_block_level:
            return self._verify_shapes()
        if self.product.data.instruction in SCALAR_PRODUCTS:
            self.fail("a warp's product needs a tensor-core instruction")
        multiply, (rows, columns, depth) = self.multiply, self.grid
        operands: tuple[tuple[Role, SSAValue, int, int], ...] = (
            ("a", self.a, rows, depth),
            ("b", self.b, depth, columns),
            ("c", self.c, rows, columns),
            ("d", self.result, rows, columns),
        )
        for role, value, down, across in operands:
            wanted = operand_layout(multiply, role, down, across)
            if isinstance(value.type, SharedType):
                fits = multiply.family == "wgmma" and value.type.data == wanted.shape
                fits = fits and len(descriptors_of(value)) == down * across
            else:
                tile = tile_of(value)
                fits = tile.layout.matches(wanted) and tile.bits == multiply.element_bits(role)
            if not fits or not down * across:
                self.fail(f'{role.upper()} must have the layout "{wanted}" in some order')
            if role != "d" and not _may_read(value, multiply.element_type(role)):
                element = multiply.element_type(role)
                self.fail(f"{role.upper()} holds {tile_of(value).element}, not {element}")
        if not all(
            0 <= x < n
            for cell in self.product.data.cells
            for x, n in zip(cell, self.grid, strict=True)
        ):
            self.fail("a cell is outside the grid")
        if sum(trailing.count("%") for _, trailing in self.multiplies()) != len(self.extra):
            self.fail("there must be one extra operand for each '%' of each multiply")


def reads_as(held: str, wanted: str) -> bool:
    """Whether elements of one type may stand for another of their width: floats must agree."""
    return not (is_float(held) and is_float(wanted)) or held == wanted or "tf32" in (held, wanted)


def _may_read(value: SSAValue, element: str) -> bool:
    if not isinstance(value.type, TileType) or reads_as(held := value.type.data.element, element):
        return True
    # Version 1 shares one tile between MMAs that read the same registers as different types.
    users = [use.operation for use in value.uses]
    return any(
        isinstance(user, ProductOp) and held in (user.multiply.a_type, user.multiply.b_type)
        for user in users
    )


@irdl_op_definition
class GemmOp(ProductOp):
    """
    A grid of mma, wmma or wgmma instructions that no effect separates. Tiles of the result that
    `cells` leaves out are undefined. A wgmma's result is in flight until the next wait.

        %d = tile.gemm(%a, %b, %c)
            <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32">
            : !tile.tile<32x16xf32, "4c2 8r1 | 2c1 2r8 2c8 2r16">

    In a block program the tiles may have leading axes, which broadcast, and the instruction may be
    a scalar `fma`.
    """

    name = "tile.gemm"
    LEVELS: ClassVar = BOTH_LEVELS


@irdl_op_definition
class MmaChainOp(ProductOp):
    """
    The MMAs that continue one accumulator fragment: a `tile.gemm` of one row and column.

        %d = tile.mma_chain(%a, %b, %c)
            <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32">
            : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">
    """

    name = "tile.mma_chain"

    def verify_(self) -> None:
        super().verify_()
        if self.grid[:2] != (1, 1):
            self.fail("its result must be one fragment")


@irdl_op_definition
class DescriptorsOp(TileOp):
    """
    An operand of wgmma in shared memory: a descriptor for each fragment, row by row (ISA 9.7.15.5).

        %b = tile.descriptors(%k0, %k1) : !tile.shared<32, 128>
    """

    name = "tile.descriptors"
    descriptors = var_operand_def(IntegerType)
    result = result_def(SharedType)
    traits = traits_def(Pure())


def descriptors_of(value: SSAValue) -> Sequence[SSAValue]:
    return value.owner.descriptors if isinstance(value.owner, DescriptorsOp) else ()
