"""
Where, in the tensors of an exported function, each thread's elements are.

A view or cast only picks among a thread's elements, so it changes that table and emits nothing.
An op that computes says in what arrangement it wants its operands, and only the difference from
the arrangement that they have becomes code. A permutation that both operands of a product share,
or that an argument can absorb, so disappears.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from xdsl.dialects.builtin import IntegerType, TensorType
from xdsl.dialects.tensor import ConcatOp
from xdsl.ir import Block, SSAValue

from ...analyses.symbolic.addresses import Addresses
from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW, Digit, Layout, bits_of, fit_digits
from .regions import cast_from, ungrouped
from .scalars import NotExportable, Scalar, element_of, scalar_type
from .tensors import Indices, Operand, Shape, Tensors


@dataclass(frozen=True, eq=False)
class Frame:
    """A position in a matrix for each element (axis 1) of each thread (axis 0)."""

    matrix: tuple[int, int]
    index: Indices

    @property
    def size(self) -> int:
        return math.prod(self.matrix)

    @property
    def shape(self) -> Shape:
        """Of the tensor: a single row or column is a vector."""
        return tuple(size for size in self.matrix if size > 1) or (1,)

    @cached_property
    def layout(self) -> Layout | None:
        rows, columns = np.divmod(self.index, self.matrix[1])
        places = np.stack([rows, columns], axis=-1)
        lanes = fit_digits([(row, column) for row, column in places[:, 0].tolist()])
        elements = fit_digits([(row, column) for row, column in places[0].tolist()])
        if lanes is None or elements is None or self.index[0, 0]:
            return None
        layout = Layout(lanes, elements)
        fits = layout.shape == self.matrix and np.array_equal(layout.coordinates(), places)
        return layout if fits else None

    def taken_from(self, positions: Indices) -> Indices:
        """From something for each element of each thread, the same for each position here."""
        _, first = np.unique(self.index, return_index=True)
        rest = positions.shape[2:]
        return positions.reshape(-1, *rest)[first].reshape(*self.shape, *rest)

    def reorders(self, other: Frame) -> bool:
        """Whether both fill their tensors with the same elements."""
        if (self.size, self.index.shape) != (other.size, other.index.shape):
            return False
        moved = other.taken_from(self.index).ravel()
        return np.array_equal(moved[other.index], self.index) and len(set(moved)) == self.size


@cache
def _frame(layout: Layout, threads: int) -> Frame:
    # Each warp has a matrix of its own, so within a warpgroup they are stacked.
    stacked = Digit(threads // layout.threads, ROW, layout.shape[ROW])
    places = np.array(Layout((*layout.lanes, stacked), layout.elements).coordinates())
    rows, columns = (np.unique(places[..., n], return_inverse=True)[1] for n in range(2))
    matrix = int(rows.max()) + 1, int(columns.max()) + 1
    return Frame(matrix, (rows * matrix[1] + columns).reshape(places.shape[:2]))


@dataclass(eq=False)
class Port:
    """An argument or result, and where the elements of a value of the kernel lie in it."""

    value: SSAValue
    frame: Frame


@dataclass(eq=False)
class Source:
    """A tensor. An argument or splat is made on first use, which may choose its type and order."""

    original: SSAValue
    frame: Frame
    """That of `original`, as the source began."""
    tensor: SSAValue | None = None
    moved: Indices | None = None
    """The position that each position of the frame was given instead."""

    @property
    def is_open(self) -> bool:
        return self.tensor is None and tile.is_tile(self.original)


@dataclass(frozen=True, eq=False)
class Held:
    source: Source
    index: Indices
    """As in a frame."""

    @property
    def frame(self) -> Frame:
        moved = self.source.moved
        return Frame(self.source.frame.matrix, self.index if moved is None else moved[self.index])

    def picking(self, numbers: Sequence[int]) -> Held:
        return Held(self.source, self.index[:, list(numbers)])


class Elements:
    def __init__(self, threads: int, addresses: Addresses):
        self.threads = threads
        self.addresses = addresses
        self.code = Tensors(Block())
        self.arguments: list[Port] = []
        self._numbers = np.arange(threads)
        self._held: dict[SSAValue, Held] = {}
        self._registers: dict[tuple[SSAValue, bytes], Held] = {}

    def frame(self, layout: Layout, *inputs: Indices) -> Frame:
        """
        A layout's own, without the rows and columns that it skips. Lanes that the layout calls
        copies are kept apart if they differ in any of `inputs`, whose first axis is the thread.
        """
        if self.threads % layout.threads:
            raise NotExportable(f"tiles of {layout.threads} and {self.threads} threads are mixed")
        axis = COLUMN if layout.shape[COLUMN] == 1 else ROW
        lanes, stride = bits_of(layout.lanes), layout.shape[axis]
        for bit, digit in enumerate(lanes):
            partners = self._numbers ^ 1 << bit
            if not digit.stride and any((x != x[partners]).any() for x in inputs):
                lanes[bit], stride = Digit(2, axis, stride), 2 * stride
        return _frame(Layout(tuple(lanes), layout.elements), self.threads)

    def plain_frame(self, value: SSAValue, *inputs: Indices) -> Frame:
        """A tile's own; for one that is packed for a multiply, that from before k was permuted."""
        while isinstance(owner := ungrouped(value).owner, tile.ConvertOp):
            value = owner.source
        return self.frame(tile.layout_of(value), *inputs)

    def define(self, value: SSAValue, tensor: SSAValue, frame: Frame) -> None:
        self.alias(value, Held(Source(value, frame, tensor), frame.index))

    def alias(self, value: SSAValue, held: Held) -> None:
        self._held[value] = held

    def of(self, value: SSAValue) -> Held:
        """Of a tile, or of a register that was cast from one."""
        value = ungrouped(value)
        if value not in self._held:
            if isinstance(value.owner, tile.ViewOp):
                self._held[value] = self.of(value.owner.source).picking(value.owner.picks)
            elif parts := cast_from(value):
                self._held[value] = self._joined(value, [self.of(t).picking(n) for t, n in parts])
            else:
                # No op but a broadcast depends on its operand's copies being equal.
                equal = any(isinstance(use.operation, tile.BroadcastOp) for use in value.uses)
                frame = self.plain_frame(value, *([] if equal else [self._numbers]))
                self._held[value] = Held(Source(value, frame), frame.index)
        return self._held[value]

    def in_order(self, value: SSAValue, layout: Layout) -> Held:
        """A tile's elements in the order of a matching layout; a register, for each of them."""
        if tile.is_tile(value):
            slots = tile.layout_of(value).slots
            return self.of(value).picking([slots[slot] for slot in layout.slots])
        if cast_from(value):
            return self.of(value).picking([0] * layout.count)
        if self.addresses.is_uniform(
            self.addresses.value(value), self.addresses.block.everyone, True
        ):
            frame = Frame((1, 1), np.zeros((self.threads, 1), np.int64))
        else:
            frame = self.frame(Layout(layout.lanes, ()), self._numbers)
        held = Held(Source(value, frame), frame.index)
        held = self._registers.setdefault((value, frame.index.tobytes()), held)
        return held.picking([0] * layout.count)

    def _joined(self, value: SSAValue, parts: list[Held]) -> Held:
        sources = list(dict.fromkeys(part.source for part in parts))
        if len(sources) == 1:
            return Held(sources[0], np.hstack([part.index for part in parts]))
        kind = element_of(self.tensor(sources[0]))
        flat = [
            self.code.reshaped(self._whole(source, kind), (source.frame.size,))
            for source in sources
        ]
        *starts, size = np.cumsum([0] + [source.frame.size for source in sources]).tolist()
        index = np.hstack([p.frame.index + starts[sources.index(p.source)] for p in parts])
        joined = self.code.add(ConcatOp(flat, 0, TensorType(kind, [size])))
        return Held(Source(value, Frame((1, size), index), joined), index)

    def _whole(self, source: Source, kind: Scalar) -> SSAValue:
        everything = np.arange(source.frame.size).reshape(source.frame.shape)
        return self.code.spread(self.operand(source, everything, kind), everything.shape)

    def argument(self, value: SSAValue, frame: Frame, kind: Scalar) -> SSAValue:
        self.arguments.append(Port(value, frame))
        block = self.code.block
        typed = TensorType(kind, frame.shape) if frame.size > 1 else kind
        return block.insert_arg(typed, len(block.args))

    def tensor(self, source: Source, use: Scalar | None = None) -> SSAValue:
        """What comes in as plain bits takes the type of its first use."""
        if source.tensor is None:
            value = source.original
            name = tile.tile_of(value).element if tile.is_tile(value) else f"b{ptx.width(value)}"
            kind = scalar_type(name)
            if use and isinstance(kind, IntegerType) and use.bitwidth == kind.bitwidth:
                kind = use
            if isinstance(value.owner, tile.SplatOp):
                source.tensor = self.code.from_bits(value.owner.value.data.bits, kind)
            else:
                source.tensor = self.argument(value, Held(source, source.frame.index).frame, kind)
        return source.tensor

    def operand(self, source: Source, wanted: Indices, kind: Scalar) -> Operand:
        value, axes = self.code.arranged(self.tensor(source, kind), wanted)
        return Operand(self.code.reinterpreted(value, kind), axes)

    def matrix(self, held: Held, frame: Frame, kind: Scalar) -> SSAValue:
        """All of a tile, as a frame arranges it."""
        operand = self.operand(held.source, frame.taken_from(held.frame.index), kind)
        return self.code.spread(operand, frame.shape)
