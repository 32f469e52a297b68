"""Follows raised values to where they come from and go, through groups, views and branches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue, Use

from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW, Layout
from ..cfg.control_flow import incoming
from ..gemm.chains import uncopied
from ..union_find import UnionFind

ARITHMETIC = (tile.FormulaOp, tile.TransposeOp, tile.ShuffleOp)
"""The ops that compute something and are no GEMM."""


def tile_ops(function: ptx.FuncOp) -> list[tile.TileOp]:
    """List a function's tile ops in order, each group before those in it."""
    tops = (op for op in function.operations() if isinstance(op, tile.TileOp))
    return [op for top in tops for op in top.walk() if isinstance(op, tile.TileOp)]


def line_range(op: Operation) -> tuple[int, int]:
    """Return the first and last source line of the instructions that an op replaced."""
    first = ptx.position(op).line
    return first, max(first, tile.origin_of(op).last_line)


def yielded(value: SSAValue) -> SSAValue:
    """Return the value inside any groups that this is a result of."""
    while isinstance(value, OpResult) and isinstance(group := value.op, tile.GroupOp):
        assert group.body.block.last_op is not None
        value = group.body.block.last_op.operands[value.index]
    return value


def uses_of(value: SSAValue) -> Iterator[Use]:
    """Yield the uses of a value, and of the results of groups that yield it."""
    for use in value.uses:
        if isinstance(use.operation, tile.YieldOp) and (group := use.operation.parent_op()):
            yield from uses_of(group.results[use.index])
        else:
            yield use


@dataclass(frozen=True)
class View:
    """An operand as a part or a repetition of `base`, which is itself no view."""

    base: SSAValue
    slices: tuple[tile.SliceOp, ...] = ()
    repetition: str = ""
    """`per row` or `per column`, if it is broadcast."""

    @staticmethod
    def of(value: SSAValue) -> View:
        slices, repetition = list[tile.SliceOp](), ""
        while isinstance(op := (value := yielded(value)).owner, tile.ViewOp):
            source, result = tile.layout_of(op.source), tile.layout_of(op.result)
            if isinstance(op, tile.SliceOp) and result.count < source.count:
                slices.append(op)
            elif isinstance(op, tile.BroadcastOp) and not repetition:
                new = axes_of(result) - axes_of(source)
                repetition = "per row" if COLUMN in new else "per column" * (ROW in new)
            value = op.source
        return View(value, tuple(slices), repetition)

    @property
    def count(self) -> int:
        """How many elements of the base a thread takes."""
        return element_count(self.slices[0].result if self.slices else self.base)

    @property
    def key(self) -> Hashable:
        """Equal for views of the same elements."""
        return self.base, *((op.corner.data, tile.layout_of(op.result)) for op in self.slices)


def axes_of(layout: Layout) -> set[int]:
    """Return the axes along which one thread has several elements."""
    return {digit.axis for digit in layout.elements}


def element_count(value: SSAValue) -> int:
    return tile.layout_of(value).count if tile.is_tile(value) else 1


def is_dense(layout: Layout) -> bool:
    """Return whether a layout has an element at every coordinate of its shape."""
    reach = [1, 1]
    for size, axis, stride in sorted(layout.lanes + layout.elements, key=lambda d: d.stride):
        if stride > reach[axis]:
            return False
        reach[axis] += (size - 1) * stride
    return True


@dataclass(frozen=True)
class End:
    """What is at the other end of a value: `kind` is as in `Port`."""

    kind: str
    op: Operation | None = None
    staged: bool = False
    """Whether a GEMM's result has passed through shared memory, and so changed its layout."""

    @property
    def line(self) -> int:
        return ptx.position(self.op).line if self.op else 0


def _makers(value: SSAValue) -> list[Operation]:
    """Return the ops that may have made a value, other than constants."""
    work, seen, found = [value], {value}, list[Operation]()
    for value in work:
        value, passed = View.of(value).base, list[ptx.Operand]()
        if isinstance(value, BlockArgument):
            passed += (source for _, source in incoming(value))
        elif isinstance(op := value.owner, tile.FromRegistersOp | tile.ToRegistersOp):
            passed += op.operands[:1]
        elif isinstance(op, tile.ConcatOp):
            passed += op.parts
        elif (source := uncopied(value)) is not value:
            passed.append(source)
        elif isinstance(op, Operation) and not isinstance(op, tile.SplatOp | ptx.UndefOp):
            found.append(op)
        fresh = [x for x in dict.fromkeys(passed) if isinstance(x, SSAValue) and x not in seen]
        seen.update(fresh)
        work += fresh
    return found


class TileFlow:
    """Answers questions on one raised function, while that stays unchanged."""

    def __init__(self, function: ptx.FuncOp):
        self.ops = tile_ops(function)
        products = [op for op in self.ops if isinstance(op, tile.ProductOp)]
        self._gemms = {tile.origin_of(op).gemm: op for op in products}
        self._sources: dict[SSAValue, End] = {}
        self._related = UnionFind[object]()
        for op in self.ops:
            if isinstance(op, (*ARITHMETIC, tile.ViewOp, tile.ConcatOp, tile.ProductOp)):
                tiles = [yielded(value) for value in op.operands if tile.is_tile(value)]
                self._related.join(*op.results, *tiles)
                for value in tiles:
                    if (end := self.source(value)).kind == "gemm" and not end.staged:
                        self._related.join("gemm", value)
        self._related.join("gemm", *(op.result for op in products))

    def source(self, value: SSAValue) -> End:
        """Return what makes a value. A loop or a branch between the two makes no difference."""
        if (base := View.of(value).base) not in self._sources:
            self._sources[base] = self._find_source(base)
        return self._sources[base]

    def _find_source(self, value: SSAValue) -> End:
        owner = value.owner
        if isinstance(owner, tile.SplatOp):
            return End("constant", owner)
        if isinstance(owner, tile.FromRegistersOp | tile.LoadOp):
            number = tile.origin_of(owner).result_of
            if number and number in self._gemms:
                return End("gemm", self._gemms[number], staged=True)
        makers = _makers(value)
        loads = (tile.LoadOp, ptx.MemoryOp) if tile.is_tile(value) else ()
        for kind, ops in (("gemm", tile.ProductOp), ("load", loads), ("epilogue", ARITHMETIC)):
            if makers and all(isinstance(op, ops) for op in makers):
                return End(kind, max(makers, key=ptx.position))
        return End("registers", makers[0] if len(makers) == 1 else None)

    def targets(self, value: SSAValue) -> Iterator[tuple[End, Use]]:
        """Yield what uses a value or a view of it."""
        for use in uses_of(value):
            op = use.operation
            if isinstance(op, tile.ViewOp | tile.ConcatOp):
                yield from self.targets(op.result)
            elif isinstance(op, tile.ToRegistersOp):
                users = (use.operation for result in op.results for use in uses_of(result))
                stores = [user for user in users if isinstance(user, ptx.StOp)]
                first = min(stores, key=ptx.position, default=op)
                yield End("store" if stores else "registers", first), use
            else:
                kinds = {"gemm": tile.ProductOp, "store": tile.StoreOp, "epilogue": ARITHMETIC}
                kind = next((word for word, ops in kinds.items() if isinstance(op, ops)), None)
                yield End(kind or "registers", op), use

    def shape(self, value: SSAValue) -> tuple[int, int] | None:
        """
        Return a tile's rows and columns, if a GEMM fixes them. Other layouts only order a thread's
        elements, and one with gaps has no shape worth stating.
        """
        if not tile.is_tile(value):
            return None
        layout = tile.layout_of(value)
        from_gemm = self._related.find(yielded(value)) == self._related.find("gemm")
        return layout.shape if from_gemm and len(layout.lanes) > 1 and is_dense(layout) else None
