"""
Names the axes of a block program's tiles, as in an einsum.

Axes get one name if arithmetic pairs their elements, or if they are the same axis of one array.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import count, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import tile
from ...dialects.tile.shapes import shape_of
from ..union_find import UnionFind
from .accesses import Access, AccessOp, Window, access_of
from .samples import Samples


class _Digit(NamedTuple):
    axis: int
    weight: int = 0
    """Where a reshape has split the axis, what one step of this part counts; otherwise zero."""


_Digits: TypeAlias = list[_Digit | None]
"""None is an axis along which the tile does not vary."""


class Axes:
    def __init__(self, samples: Samples):
        self.accesses: dict[Operation, Access] = {}
        self.shuffles: set[Operation] = set()
        """The ops whose results have new axes, because they mix or reorder their operand's."""
        self._samples, self._names, self._numbers = samples, UnionFind[int](), count()
        self._digits: dict[SSAValue, _Digits] = {}
        self._block(samples.program.body.block)
        self._windows: dict[int, list[tuple[Access, Window]]] = {}
        """By the names that arithmetic alone gives, so that all should lie at one place."""
        for access in self.accesses.values():
            for axis, window in zip(self.of(access.value), access.windows, strict=True):
                if axis is not None and window and window.stride:
                    self._windows.setdefault(axis, []).append((access, window))
        self._local = {x: self.of(x) for x in self._digits}
        self._join_arrays()

    def of(self, value: SSAValue) -> tuple[int | None, ...]:
        """Return the name of each axis, or None if the tile does not vary along it."""
        return tuple(digit and self._names.find(digit.axis) for digit in self._digits[value])

    def is_part(self, value: SSAValue, place: int) -> bool:
        """Return whether an axis is one of several that a reshape has made of one."""
        return bool((digit := self._digits[value][place]) and digit.weight)

    def window(self, value: SSAValue, place: int) -> tuple[Access, Window] | None:
        """Return where an axis lies in the arrays that it runs along, if they agree."""
        axis = self._local[value][place]
        found = self._windows.get(axis, []) if axis is not None else []
        for (access, window), (other, second) in pairwise(found):
            if ((window.starts != second.starts) & access.active & other.active).any():
                return None
        return min(found, key=lambda pair: (not pair[1].loops, pair[1].extent), default=None)

    def extent(self, axis: int | None) -> int | None:
        """Return an axis's length in the whole problem, where some array shows it."""
        digits = (digit for own in self._digits.values() for digit in own if digit and digit.weight)
        if any(self._names.find(digit.axis) == axis for digit in digits):
            return None  # An array may show the length of only one of its parts.
        groups = (
            found for local, found in self._windows.items() if self._names.find(local) == axis
        )
        return max((min(w.extent for _, w in found) for found in groups), default=None)

    def displaced(self, access: Access) -> list[Window]:
        """Return an access's windows that lie elsewhere than others on the same axis."""
        windows = enumerate(access.windows)
        return [w for n, w in windows if w and w.stride and not self.window(access.value, n)]

    def array(self, access: Access) -> Hashable:
        """Return something that is equal for the accesses that see the same array."""
        if not access.is_plain:
            return access.op
        displaced = [int(window.starts.min()) for window in self.displaced(access)]
        strides = sorted(window.stride for window in access.windows if window)
        indirect = access.op if access.indirect else None
        return (
            access.buffer,
            access.element,
            access.offsets.tobytes(),
            indirect,
            *strides,
            *displaced,
        )

    def alias(self, new: SSAValue, old: SSAValue) -> None:
        self._digits[new], self._local[new] = self._digits[old], self._local[old]

    def _join_arrays(self) -> None:
        """An axis that a loop or a reduction sweeps is one axis, in whatever pieces it is read."""
        reduced = {
            self._local[op.operands[0]][
                op.reduction.data.axis if isinstance(op, tile.ReduceOp) else -1
            ]
            for op in self._samples.program.walk()
            if isinstance(op, tile.ReduceOp | tile.GemmOp)
        }
        swept: set[Hashable] = set()
        members: dict[Hashable, list[tuple[int, Window]]] = {}
        for access in self.accesses.values():
            for axis, window in zip(self._local[access.value], access.windows, strict=True):
                if axis is not None and window and window.stride and not access.writes:
                    key = self.array(access), window.stride
                    members.setdefault(key, []).append((axis, window))
                    if axis in reduced or window.loops:
                        swept.add(key)
        for key, found in members.items():
            for axis, window in found:
                if key in swept or np.array_equal(window.starts, found[0][1].starts):
                    self._names.join(found[0][0], axis)

    def _fresh(self, shape: Iterable[int]) -> _Digits:
        return [_Digit(next(self._numbers)) if size > 1 else None for size in shape]

    def _met(self, digits: Iterable[_Digit | None], size: int) -> _Digit | None:
        known = [digit for digit in digits if digit] or self._fresh([size])
        if known[0]:
            self._names.join(*(digit.axis for digit in known if digit))
        return known[0]

    def _meet(self, result: SSAValue, operands: Iterable[SSAValue]) -> None:
        """Pair the elements of tiles at equal coordinates."""
        if tile.is_block_tile(result):
            shaped = [self._digits[x] for x in operands if self._digits.get(x)]
            sizes = enumerate(shape_of(result))
            self._digits[result] = [self._met((x[n] for x in shaped), size) for n, size in sizes]

    def _block(self, block: Block) -> Sequence[SSAValue]:
        """Name the axes of a block's values, and return what it yields."""
        for arg in block.args:
            if tile.is_block_tile(arg):
                self._digits.setdefault(arg, [])
        for op in block.ops:
            if isinstance(op, scf.YieldOp | tile.YieldOp):
                return op.operands
            self._operation(op)
        return ()

    def _operation(self, op: Operation) -> None:
        if isinstance(op, AccessOp):
            self.accesses[op] = access = access_of(self._samples, op)
            if not access.writes:
                sizes = zip(access.shape, access.windows, strict=True)
                self._digits[access.value] = self._fresh(
                    1 if w and not w.stride else n for n, w in sizes
                )
            return
        match op:
            case scf.ForOp():
                carried = op.body.block.args[1:]
                for arg, initial in zip(carried, op.iter_args, strict=True):
                    self._meet(arg, [initial])
                yielded = self._block(op.body.block)
                for result, *values in zip(op.results, yielded, carried, strict=True):
                    self._meet(result, values)
            case scf.IfOp() | tile.GroupOp():
                arms = [self._block(region.block) for region in op.regions if region.blocks]
                for result, *values in zip(op.results, *arms, strict=False):
                    self._meet(result, values)
            case tile.MapOp():
                self._meet(op.result, op.inputs)
            case tile.GemmOp():
                self._gemm(op)
            case tile.ReduceOp():
                factors = op.inputs[: len(op.inputs) - op.reduction.data.seeds]
                self._meet(factors[0], factors)
                self._digits[op.result] = list(self._digits[factors[0]])
                self._digits[op.result][op.reduction.data.axis] = None
                self._meet(op.result, [op.result, *op.inputs[len(factors) :]])
            case tile.BroadcastOp() if self._digits[op.source]:
                self._digits[op.result] = self._digits[op.source]
            case tile.PermuteOp():
                self._digits[op.result] = [
                    self._digits[op.source][n] for n in op.permutation.data.axes
                ]
            case tile.ReshapeOp():
                self._reshape(op)
            case tile.TakeOp() | tile.ConcatOp():
                axis, sizes = op.along.data.axis, enumerate(shape_of(op.result))
                parts = [
                    self._digits[x]
                    for x in (op.parts if isinstance(op, tile.ConcatOp) else [op.source])
                ]
                self._digits[op.result] = [
                    self._met([x[n] for x in parts if n != axis], size) for n, size in sizes
                ]
                self.shuffles.add(op)
            case _:
                for result in filter(tile.is_block_tile, op.results):
                    self._digits[result] = [None] * len(shape_of(result))

    def _gemm(self, op: tile.GemmOp) -> None:
        a, b, c = (self._digits[x] for x in (op.a, op.b, op.c))
        inner = self._met((a[-1], b[-2]), shape_of(op.a)[-1])
        self._digits[op.a] = [*a[:-1], a[-1] or inner]
        sides = [*a[:-1], None], [*b[:-2], None, b[-1]], c
        sizes = enumerate(shape_of(op.result))
        self._digits[op.result] = [self._met((x[n] for x in sides), size) for n, size in sizes]

    def _reshape(self, op: tile.ReshapeOp) -> None:
        pairs = zip(shape_of(op.source), self._digits[op.source], strict=True)
        old = [(size, digit) for size, digit in pairs if size > 1]
        new, result = list(shape_of(op.result)), list[_Digit | None]()
        while new:
            # Take the fewest axes from each side that hold equally many elements.
            sizes, taken = [new.pop(0)], old[:0]
            while (have := math.prod(size for size, _ in taken)) != math.prod(sizes):
                if have < math.prod(sizes):
                    taken.append(old.pop(0))
                else:
                    sizes.append(new.pop(0))
            result += self._regrouped(op, [digit for _, digit in taken], sizes)
        self._digits[op.result] = result

    def _regrouped(self, op: Operation, old: _Digits, sizes: Sequence[int]) -> _Digits:
        if len(old) == len(sizes) == 1 or not any(old):
            return (old or [None])[:1] * len(sizes)
        digits = [digit for digit in old if digit]
        weights = [digit.weight for digit in digits]
        one_axis = len({self._names.find(digit.axis) for digit in digits}) == 1
        if not one_axis or len(digits) < len(old) or weights != sorted(set(weights), reverse=True):
            self.shuffles.add(op)
            return self._fresh(sizes)
        least = max(weights[-1], 1)
        whole = len(sizes) == 1 and least == 1
        return [
            _Digit(digits[0].axis, 0 if whole else least * math.prod(sizes[n + 1 :]))
            if size > 1
            else None
            for n, size in enumerate(sizes)
        ]
