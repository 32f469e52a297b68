"""
Patterns that remove casts: a `tile.from_registers` becomes the tile that its registers came from.

They run after the arithmetic has been raised, and together with `arguments.py` they follow a GEMM's
operands back across edges, to the loads and constants that they start from.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from ...analyses.elements.graph import ElementGraph
from ...analyses.elements.nodes import Kind
from ...analyses.gemm.chains import uncopied
from ...analyses.union_find import grouped
from ...dialects import ptx, tile
from ...dialects.bulk import operations
from ...dialects.fragments import access_fragment
from ...dialects.layout import COLUMN, ROW, Coordinate, Layout
from ..cleanup.dead_code import erase_with_dead_inputs
from ..lowering.pieces import pieces_of
from .arguments import bundle_arguments, merge_twin_arguments
from .memory import Transfer, Transfers
from .shapes import fitted, view_of

_CASTS = tile.FromRegistersOp | tile.ToRegistersOp
_MATRIX_ACCESSES = ptx.LdmatrixOp | ptx.StmatrixOp | ptx.WmmaOp
_MATCHED = tile.FromRegistersOp | tile.SliceOp | _MATRIX_ACCESSES
_BY_COORDINATES = tile.ProductOp | tile.MapOp | tile.ReduceOp | tile.ConcatOp | tile.SliceOp
"""The ops to which the order of an operand's registers makes no difference."""


def _replace(op: tile.FromRegistersOp, value: SSAValue, rewriter: PatternRewriter) -> None:
    """Replace the cast by a tile that holds the same matrix, perhaps in another order."""
    any_order = all(isinstance(use.operation, _BY_COORDINATES) for use in op.result.uses)
    alike = any_order and tile.tile_of(value).element == tile.tile_of(op.result).element
    if value.type != op.result.type and not alike:
        exact = tile.SliceOp.of([value], op.result_types, tile.Corner(), at=op.at)
        value = rewriter.insert(exact).result
    rewriter.replace_all_uses_with(op.result, value)


def _registers(op: tile.FromRegistersOp) -> list[SSAValue]:
    """Return the registers behind any copies, or none if the cast is no longer used."""
    found = zip(map(uncopied, op.registers), op.registers, strict=True)
    return [x if isinstance(x, SSAValue) else own for x, own in found if op.result.first_use]


def _cast_of(register: SSAValue, bits: int) -> tile.ToRegistersOp | None:
    op = register.owner
    return op if isinstance(op, tile.ToRegistersOp) and tile.tile_of(op.tile).bits == bits else None


class FoldRoundTrip(RewritePattern):
    """Turns a cast of the registers of one tile into a view of that tile."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.FromRegistersOp, rewriter: PatternRewriter) -> None:
        wanted, sources, numbers = tile.tile_of(op.result), set[SSAValue](), list[int]()
        for register in _registers(op):
            if (cast := _cast_of(register, wanted.bits)) is None:
                return
            assert isinstance(register, OpResult)
            count = ptx.width(register) // wanted.bits
            numbers += range(register.index * count, (register.index + 1) * count)
            sources.add(cast.tile)
        if len(sources) != 1 or len(set(numbers)) < len(numbers):
            return
        builder = ptx.Builder(op.at.data)
        if (value := view_of(sources.pop(), numbers, wanted.layout, builder)) is not None:
            rewriter.insert(builder.ops)
            _replace(op, value, rewriter)


class FoldSlices(RewritePattern):
    """Takes a slice of a slice directly from the whole."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.SliceOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.source.owner, tile.SliceOp) and op.result.first_use:
            row, column, _ = inner.origin(op.origin((0, 0, 0)))
            corner = tile.Corner(row, column)
            direct = tile.SliceOp.of([inner.source], op.result_types, corner, at=op.at)
            rewriter.replace(op, direct)
            if not inner.result.first_use:
                rewriter.erase(inner)


@dataclass
class FoldConstants(RewritePattern):
    """Turns a cast of equal constants into a splat."""

    graph: ElementGraph

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.FromRegistersOp, rewriter: PatternRewriter) -> None:
        registers, bits = _registers(op), tile.tile_of(op.result).bits
        if registers and all(register.owner in self.graph.understood for register in registers):
            first, *others = set(self.graph.elements(registers, bits))
            if first.kind is Kind.CONSTANT and not others:
                splat = tile.SplatOp.of([], op.result_types, tile.Splat(first.bits), at=op.at)
                _replace(op, rewriter.insert(splat).result, rewriter)


@dataclass
class _LoadPattern(RewritePattern):
    transfers: Transfers
    replaced: dict[Operation, None] = field(default_factory=dict[Operation, None])
    """The loads whose results have lost their uses. They are erased when the walk is over."""

    def load(
        self, registers: Sequence[SSAValue], wanted: tile.Tile, rewriter: PatternRewriter
    ) -> SSAValue | None:
        spots = [(r, piece.offset) for r in registers for piece in pieces_of(r, wanted.bits)]
        loaded = self.transfers.load(spots, wanted) or {}
        cast = None
        for old, new in loaded.items():
            assert isinstance(old, OpResult)
            self.replaced[old.op], cast = None, new.owner
            rewriter.replace_all_uses_with(old, new)
        return cast.tile if isinstance(cast, tile.ToRegistersOp) else None


class RaiseLoads(_LoadPattern):
    """Turns the loads that give exactly a cast's registers into a `tile.load`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.FromRegistersOp, rewriter: PatternRewriter) -> None:
        registers = _registers(op)
        if registers and (value := self.load(registers, tile.tile_of(op.result), rewriter)):
            _replace(op, value, rewriter)


@dataclass
class SplitBySource(RewritePattern):
    """Turns a cast of registers from several sources into a concatenation of smaller casts."""

    transfers: Transfers

    def _source(self, register: SSAValue, bits: int) -> Hashable:
        """Return a key that is equal for registers that may become one tile, or else None."""
        if isinstance(register, BlockArgument):
            return register.block
        if cast := _cast_of(register, bits):
            return cast.tile
        load = self.transfers.of(register.owner, ptx.Effect.READ)
        return self.transfers.load_family(load) if load and load.op.opcode != "ld" else None

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.FromRegistersOp, rewriter: PatternRewriter) -> None:
        held, registers = tile.tile_of(op.result), _registers(op)
        sources = {register: self._source(register, held.bits) for register in registers}
        if len(set(sources.values())) < 2 or len({r.type for r in registers}) > 1:
            return
        opens = any(not isinstance(source, SSAValue | None) for source in sources.values())
        if None in sources.values() and not opens:
            return
        count, offsets = held.layout.count // len(registers), held.layout.element_offsets
        located = [(r, offsets[n * count : (n + 1) * count]) for n, r in enumerate(registers)]
        splits: list[tuple[int, list[tuple[list[SSAValue], Layout]]]] = []
        for axis in (ROW, COLUMN):
            along = {entry: entry[1][0][axis] for entry in located}
            lines = grouped(sorted(located, key=along.__getitem__), along.__getitem__)
            runs = groupby(lines, lambda line: [sources[register] for register, _ in line])
            parts = [{entry for line in run for entry in line} for _, run in runs]
            ordered = [[entry for entry in located if entry in part] for part in parts]
            # Without a load or an argument to raise, many small casts are no better than one.
            useful = opens or all(len({sources[r] for r, _ in part}) == 1 for part in parts)
            if len(parts) > 1 and useful and (found := _side_by_side(ordered, held.layout, axis)):
                splits.append((axis, found))
        if splits:
            axis, found = min(splits, key=lambda split: len(split[1]))
            casts = [
                tile.FromRegistersOp.of(some, [tile.tile_type(held.element, layout)], at=op.at)
                for some, layout in found
            ]
            operands = [cast.result for cast in rewriter.insert(casts)]
            whole = tile.ConcatOp.of(operands, op.result_types, tile.Axis(axis), at=op.at)
            _replace(op, rewriter.insert(whole).result, rewriter)


def _side_by_side(
    parts: Sequence[Sequence[tuple[SSAValue, Sequence[Coordinate]]]], whole: Layout, axis: int
) -> list[tuple[list[SSAValue], Layout]] | None:
    """Return each part's registers and layout, if the parts lie end to end along the axis."""
    found: list[tuple[list[SSAValue], Layout]] = []
    corner = [0, 0]
    for part in parts:
        offsets = [offset for _, some in part for offset in some]
        if (layout := fitted(whole.lanes, offsets)) is None or offsets[0] != tuple(corner):
            return None
        corner[axis] += layout.shape[axis]
        found.append(([register for register, _ in part], layout))
    return found


class RaiseMatrixAccesses(_LoadPattern):
    """
    Raises the `ldmatrix`, `stmatrix`, `wmma.load` and `wmma.store` to which nothing else has given
    a layout. Their own fragments are then the tile, one below another.
    """

    def _neighbours(self, load: Transfer) -> list[Transfer]:
        """Return the load and the later ones of its family."""
        found, op = [load], load.op.next_op
        while op is not None and (not isinstance(op, ptx.InstructionOp) or _only_reads(op)):
            other = None if op in self.replaced else self.transfers.of(op, ptx.Effect.READ)
            if other and self.transfers.load_family(other) == self.transfers.load_family(load):
                found.append(other)
            op = op.next_op
        return found

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, _MATRIX_ACCESSES) or op in self.replaced:
            return
        transfer = self.transfers.of(op, ptx.Effect.READ if op.results else ptx.Effect.WRITE)
        if transfer is None or (fragment := access_fragment(op.mnemonic)) is None:
            return
        element, layout = fragment
        if ptx.TYPE_BITS[element] * layout.count != sum(map(ptx.width, transfer.data)):
            return
        if not op.results:
            self._store(transfer, tile.Tile(element, layout), rewriter)
        elif any(result.first_use for result in op.results):
            for loads in (self._neighbours(transfer), [transfer]):
                held = tile.Tile(element, layout.repeated(ROW, len(loads)))
                if self.load([r for load in loads for r in load.data], held, rewriter):
                    return

    def _store(self, store: Transfer, held: tile.Tile, rewriter: PatternRewriter) -> None:
        if addressing := self.transfers.addressing([store]):
            builder = ptx.Builder(ptx.position(store.op))
            cast = tile.FromRegistersOp.of(store.data, [tile.TileType(held)], at=builder.at)
            addressing.build(builder, cast.result)
            rewriter.insert([cast, *builder.ops])
            self.replaced[store.op] = None


def _only_reads(op: ptx.InstructionOp) -> bool:
    return not op.effects & ~(ptx.Effect.READ | ptx.Effect.LANES)


class _CastWalker(PatternRewriteWalker):
    """Starts only from the ops that these patterns match, which are few among the instructions."""

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        assert isinstance(op, Region)
        for candidate in reversed([x for x in operations(op.blocks) if isinstance(x, _MATCHED)]):
            self._worklist.push(candidate)


def remove_casts(function: ptx.FuncOp, transfers: Transfers, graph: ElementGraph) -> None:
    """Join the function's tile ops directly, wherever registers only pass from one to another."""
    loads = RaiseLoads(transfers)
    patterns = [
        FoldRoundTrip(),
        FoldSlices(),
        FoldConstants(graph),
        loads,
        SplitBySource(transfers),
    ]

    def walk(*patterns: RewritePattern) -> None:
        applier = GreedyRewritePatternApplier(list(patterns), dce_enabled=False)
        _CastWalker(applier).rewrite_region(function.body)

    merge_twin_arguments(function)
    bundle_arguments(function)
    walk(*patterns)
    while bundle_arguments(function):
        walk(*patterns)
    if any(isinstance(op, _MATRIX_ACCESSES) for op in function.operations()):
        walk(*patterns, RaiseMatrixAccesses(transfers, loads.replaced))
    casts = (op for op in function.operations() if isinstance(op, _CASTS))
    unused = [op for op in casts if not any(result.first_use for result in op.results)]
    erase_with_dead_inputs([*loads.replaced, *unused])
