"""Elementwise ops, reductions, and the ops that name groups of them."""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

from xdsl.dialects.builtin import IntegerType
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from ..layout import COLUMN, ROW
from ..ptx import Effect, width
from ..ptx.instruction import TableEffects
from ..records import RecordAttr
from .base import BOTH_LEVELS, TileOp
from .formula import FormulaAttr, Input
from .meaning import MeaningAttr
from .shapes import broadcasts_to, order_fault, resized, shape_of
from .types import TileType, block_tile_of, is_block_tile, is_tile, layout_of, tile_of


class FormulaOp(TileOp):
    formula = prop_def(FormulaAttr)
    result = result_def(TileType)
    traits = traits_def(TableEffects())
    PRINTED: ClassVar = (("formula", FormulaAttr),)

    @property
    def effects(self) -> Effect:
        shuffles = any(step.mnemonic.startswith("bfly") for step in self.formula.data.steps)
        return Effect.LANES if shuffles else Effect.NONE

    def check_widths(self, inputs: list[int]) -> None:
        formula = self.formula.data
        if any(inputs[index : index + 1] != [n] for index, n in formula.input_widths.items()):
            self.fail("the formula's inputs must be operands of the right width")
        if formula.steps[-1].width != self.result.type.data.bits:
            self.fail(f"the formula gives {formula.element}")


@irdl_op_definition
class MapOp(FormulaOp):
    """
    Applies a formula to the elements at each coordinate. Input `xn` is operand n: a tile with the
    result's coordinates, or a register that is the same for all of a thread's elements. In a block
    program, an operand may be one number or have axes of size one, and no two steps are fused.

        %y = tile.map(%x, %bias, %scale) <"fma.rn.f32(x0, x2, x1)"> : !tile.tile<…>
    """

    name = "tile.map"
    inputs = var_operand_def(TileType | IntegerType)
    LEVELS: ClassVar = BOTH_LEVELS

    def verify_(self) -> None:
        if self.is_block_level:
            shape = shape_of(self.result)
            if not all(is_block_tile(x) and broadcasts_to(x, shape) for x in self.inputs):
                self.fail("its operands must be tiles that broadcast to the result's shape")
            return self.check_widths([block_tile_of(x).bits for x in self.inputs])
        layout = layout_of(self.result)
        if not all(layout_of(x).matches(layout) for x in self.inputs if is_tile(x)):
            self.fail("all tiles must have the result's layout, in some order")
        self.check_widths([tile_of(x).bits if is_tile(x) else width(x) for x in self.inputs])


class ConvertOp(FormulaOp):
    """Element n of the result comes from element n of the source, as in `tile.relayout`."""

    source = operand_def(TileType)

    def verify_(self) -> None:
        if layout_of(self.source).count != layout_of(self.result).count:
            self.fail("the number of elements must stay the same")
        self.check_widths([tile_of(self.source).bits])


@irdl_op_definition
class PackOp(ConvertOp):
    """
    Converts to a narrower type, and reads the registers under the result's layout.

        %a = tile.pack(%d) <"cvt.rn.satfinite.e4m3x2.f16x2(x0)">
            : !tile.tile<16x32xe4m3, "4c4 8r1 | 4c1 2c16 2r8">
    """

    name = "tile.pack"


@irdl_op_definition
class UnpackOp(ConvertOp):
    """
    Converts to a wider type.

        %x = tile.unpack(%q) <"cvt.rn.f16x2.e4m3x2(x0)"> : !tile.tile<16x32xf16, "…">
    """

    name = "tile.unpack"


@dataclass(frozen=True)
class Reduction:
    combiner: str
    """`add`, `max` or `min`."""
    axis: int
    """The one that shrinks: 1 gives a value for each row."""
    order: tuple[tuple[int, ...], ...] = ()
    """
    In a block program, the stages of the reduction, or none if its order is free. A stage is pairs
    of a size and a stride, the first of which counts fastest. It folds the elements, or the earlier
    stage's results, that it counts through, from left to right.
    """
    seeds: int = 0
    """
    In a block program, how many of the last operands start each fold of the first stage: a number,
    or two whose product is fused into the first sum.
    """
    swaps: int = 0
    """In a block program, 1 if each fold of the first stage takes its second product first."""


@irdl_attr_definition
class ReductionAttr(RecordAttr[Reduction]):
    name = "tile.reduction"
    record = Reduction


@irdl_op_definition
class ReduceOp(FormulaOp):
    """
    Reduces along an axis, in the order of its formula. The inputs are a thread's elements of one
    row (or column), operand by operand in rising order; `bfly` steps join lanes. Lanes that are not
    joined leave partial results side by side.

        %sums = tile.reduce(%x) <combiner = "add", axis = 1>
            <"t0 = add.f32(x0, x1); add.f32(t0, bfly.b32(t0, 1))">
            : !tile.tile<16x2xf32, "2x 2c1 8r1 | 2r8">

    In a block program the formula is the step that combines two terms, and the axis stays with size
    one. The terms are a tile's elements, or the products of two tiles', which are fused into the
    sums of the first stage.

        %sums = tile.reduce(%x) <combiner = "add", axis = 1, order = [[4, 2], [2, 1]]>
            <"add.f32(x0, x1)"> : !tile.tile<16x1xf32>
    """

    name = "tile.reduce"
    inputs = var_operand_def(TileType)
    reduction = prop_def(ReductionAttr)
    PRINTED: ClassVar = (
        ("reduction", ReductionAttr),
        ("formula", FormulaAttr),
    )
    LEVELS: ClassVar = BOTH_LEVELS

    def lines(self) -> list[list[tuple[int, int]]]:
        """List the inputs of each element of the result, as operand and element number."""
        kept = 1 - self.reduction.data.axis
        lines: dict[int, list[tuple[int, int]]] = {}
        for operand, value in enumerate(self.inputs):
            for slot, number in sorted(layout_of(value).slots.items()):
                lines.setdefault(slot[kept], []).append((operand, number))
        return [lines.get(offset[kept], []) for offset in layout_of(self.result).element_offsets]

    def terms(self) -> list[tuple[int, ...]]:
        """List the kinds of term that are combined, each as the operands that are its factors."""
        line, found = self.lines()[0], set[tuple[int, ...]]()
        for step in self.formula.data.steps:
            inputs = [line[arg.index][0] if isinstance(arg, Input) else -1 for arg in step.args]
            if step.mnemonic.startswith(("mul", "fma", "mad")):
                found.add(tuple(sorted(operand for operand in inputs[:2] if operand >= 0)))
                del inputs[:2]
            found.update((operand,) for operand in inputs if operand >= 0)
        return sorted(found)

    def _verify_shapes(self) -> None:
        reduction = self.reduction.data
        factors = self.inputs[: len(self.inputs) - reduction.seeds]
        if reduction.seeds not in (0, 1, 2) or len(factors) not in (1, 2):
            self.fail("it takes one tile or two, and a seed or the two factors of one")
        shape, result = shape_of(factors[0]), shape_of(self.result)
        if resized(factors[0], reduction.axis, 1) != result or shape_of(factors[-1]) != shape:
            self.fail("the result must have its operands' shape, with size one on the axis")
        if not all(broadcasts_to(seed, result) for seed in self.inputs[len(factors) :]):
            self.fail("the seed must broadcast to the result's shape")
        if reduction.order and (fault := order_fault(reduction.order, shape[reduction.axis])):
            self.fail(fault)
        for value in self.inputs:
            self.check_widths([block_tile_of(value).bits] * 2)

    def verify_(self) -> None:
        if self.is_block_level:
            return self._verify_shapes()
        if self.reduction.data.axis not in (ROW, COLUMN):
            self.fail("the axis must be 0 or 1")
        for line in self.lines():
            self.check_widths([tile_of(self.inputs[operand]).bits for operand, _ in line])


@irdl_op_definition
class YieldOp(TileOp):
    """Ends a group and gives its results: `tile.yield(%y)`."""

    name = "tile.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())
    LEVELS: ClassVar = BOTH_LEVELS


class GroupOp(TileOp):
    """Runs the tile ops of its body, which may use values from above."""

    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())
    LEVELS: ClassVar = BOTH_LEVELS

    @property
    def effects(self) -> Effect:
        inner = (op.effects for op in self.body.ops if isinstance(op, TileOp))
        return reduce(Effect.__or__, inner, Effect.NONE)

    def verify_(self) -> None:
        last = self.body.block.last_op
        if not isinstance(last, YieldOp) or last.operand_types != self.result_types:
            self.fail("its body must yield its results")
        if not all(isinstance(op, TileOp) for op in self.body.ops):
            self.fail("its body must hold only tile ops")


@irdl_op_definition
class EpilogueOp(GroupOp):
    """
    The arithmetic between a GEMM's result and the next GEMM or store.

        %a = tile.epilogue : !tile.tile<…> { … tile.yield(%packed) }
    """

    name = "tile.epilogue"


class IdiomOp(GroupOp):
    """The body says exactly how this kernel does it; the properties say what it is."""

    meaning = prop_def(MeaningAttr)
    PRINTED: ClassVar = (("meaning", MeaningAttr),)


@irdl_op_definition
class SoftmaxOp(IdiomOp):
    """
    f(x) over the row sum of that same f(x), for a positive increasing f. Where it spans loops or
    barriers, each part that is raised has an op.

        %p = tile.softmax <kind = "softmax", axis = 1, width = 96> : !tile.tile<…> { … }
    """

    name = "tile.softmax"


@irdl_op_definition
class NormOp(IdiomOp):
    """
    An RMS norm or a LayerNorm.

        %y = tile.norm <kind = "rms_norm", axis = 1, width = 160> : !tile.tile<…> { … }
    """

    name = "tile.norm"


@irdl_op_definition
class ActivationOp(IdiomOp):
    """
    An elementwise function that has a name.

        %y = tile.activation <kind = "silu"> : !tile.tile<…> { … }
    """

    name = "tile.activation"
