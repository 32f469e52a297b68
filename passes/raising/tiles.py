"""Finds or builds the tile, or the register, that holds given elements."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from ...analyses.elements.nodes import Kind, Node
from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW, Layout
from ..lowering.pieces import Packer, Piece, pieces_of
from .divergence import Divergence
from .memory import Spot, Transfers
from .plan import Plan
from .shapes import narrowed, view_of

Demand = tuple[Sequence[Node], Layout]
"""Elements, and where they are wanted."""

_Op = TypeVar("_Op", bound=Operation)


class Tiles:
    """New ops collect in `builder.ops`, to go in before the instruction that needed them."""

    def __init__(self, plan: Plan, compute: Callable[[Sequence[Node], Demand | None], None]):
        self.plan = plan
        self.compute = compute
        """Raises what has not been raised of these nodes."""
        self.transfers = Transfers(plan)
        self.divergence = Divergence(plan.kernel)
        self.builder = ptx.Builder()
        self.home: dict[Node, tuple[SSAValue, int]] = {}
        self.loaded: dict[SSAValue, SSAValue] = {}
        """For each result of a load that was raised, what replaces it."""
        self._loads: dict[Hashable, SSAValue] = {}
        self.enter_block()

    def enter_block(self) -> None:
        self.packer = Packer(self.builder)
        self._made: dict[Hashable, SSAValue] = {}
        self._casts: dict[tuple[SSAValue, int], Sequence[SSAValue]] = {}

    def add(self, op: _Op) -> _Op:
        self.builder.ops.append(op)
        return op

    def make(
        self,
        kind: type[tile.TileOp],
        operands: Sequence[SSAValue],
        result: tile.Tile,
        *data: object,
    ) -> SSAValue:
        op = kind.of(operands, [tile.TileType(result)], *data, at=self.builder.at)
        return self.add(op).results[0]

    def settle(self, value: SSAValue, nodes: Sequence[Node | None]) -> None:
        self.home.update((node, (value, n)) for n, node in enumerate(nodes) if node is not None)

    def _piece(self, node: Node, width: int) -> Piece:
        """Return a node's bits, in a register of `width` bits if it comes from a tile."""
        if node.kind is Kind.CONSTANT:
            return Piece(node.bits, 0, node.width)
        if not self.plan.is_in_tile(node):
            assert node.value is not None
            return Piece(self.register(node.value), node.offset, node.width)
        source, number = self.home[node]
        bits = node.width * tile.layout_of(source).count
        width = width if bits % width == 0 and node.width > 1 else node.width
        if (source, width) not in self._casts:
            types = [ptx.REGISTER_TYPES[width]] * (bits // width)
            cast = tile.ToRegistersOp.of([source], types, at=self.builder.at)
            self._casts[source, width] = self.add(cast).results
        index, offset = divmod(number * node.width, width)
        return Piece(self._casts[source, width][index], offset, node.width)

    def register(self, value: SSAValue) -> SSAValue:
        """Return the value that replaces a register whose instruction is raised."""
        parts = self.plan.from_tiles(value) if value.owner not in self.plan.kept else None
        if parts is None:
            return value
        self.compute(parts, None)
        return self.packer.register([self._piece(node, ptx.width(value)) for node in parts])

    def scalar(self, node: Node) -> SSAValue:
        return self.packer.register([self._piece(node, node.width)])

    def of_nodes(self, nodes: Sequence[Node], layout: Layout, element: str) -> SSAValue:
        """Return a tile with these nodes at the layout's offsets, in any register order."""
        key = (tuple(nodes), layout)
        if key not in self._made:
            self._made[key] = self._find(nodes, tile.Tile(element, layout))
        return self._made[key]

    def _find(self, nodes: Sequence[Node], wanted: tile.Tile) -> SSAValue:
        distinct = set(nodes)
        if len(distinct) == 1 and nodes[0].kind is Kind.CONSTANT:
            return self.make(tile.SplatOp, [], wanted, tile.Splat(nodes[0].bits))
        if len(distinct) < len(nodes) and (narrow := self._unrepeated(nodes, wanted.layout)):
            source = self.of_nodes(*narrow, wanted.element)
            return self.make(tile.BroadcastOp, [source], _like(source, wanted.layout))
        self.compute(nodes, (nodes, wanted.layout))
        if len(distinct) == len(nodes) and (found := self._view(nodes, wanted.layout)):
            return found
        spots = [(n.value, n.offset) for n in nodes if n.kind is Kind.LEAF and n.value is not None]
        if len(spots) == len(nodes) and (found := self._load(spots, wanted)):
            return found
        needed_at = self.builder.at
        if (first := next((node.op for node in nodes if node.op), None)) is not None:
            self.builder.at = ptx.PositionAttr(ptx.position(first))
        pieces = [self._piece(node, max(node.width, 32)) for node in nodes]
        sizes = [ptx.width(p.source) for p in pieces if isinstance(p.source, SSAValue)]
        width = min(*sizes, max(wanted.bits, 32), 64) if sizes else wanted.bits
        width = width if len(nodes) * wanted.bits % width == 0 else wanted.bits
        found = self.make(tile.FromRegistersOp, self.packer.registers(pieces, width), wanted)
        self.builder.at = needed_at
        return found

    def of_registers(self, registers: Sequence[ptx.Operand | None], wanted: tile.Tile) -> SSAValue:
        """Return a tile of these registers. None stands for one that nothing will read."""
        key = (tuple(registers), wanted.layout)
        if key in self._made:
            return self._made[key]
        values = [register for register in registers if isinstance(register, SSAValue)]
        spots = [(v, p.offset) for v in values for p in pieces_of(v, wanted.bits)]
        found = self._load(spots, wanted) if len(values) == len(registers) else None
        if found is None:
            width = max(wanted.bits, 32)
            operands = [self.register_for(register, width) for register in registers]
            found = self.make(tile.FromRegistersOp, operands, wanted)
        return self._made.setdefault(key, found)

    def register_for(self, operand: ptx.Operand | None, width: int) -> SSAValue:
        if isinstance(operand, SSAValue):
            return self.register(operand)
        if operand is not None:
            return self.scalar(self.plan.graph.elements([operand], width, width)[0])
        if ("unread", width) not in self._made:
            self._made["unread", width] = self.add(ptx.UndefOp.of(ptx.REGISTER_TYPES[width])).result
        return self._made["unread", width]

    def _unrepeated(self, nodes: Sequence[Node], layout: Layout) -> Demand | None:
        """Return the demand without an axis along which it repeats, if there is such an axis."""
        at = dict(zip(layout.element_offsets, nodes, strict=True))
        for axis in (COLUMN, ROW):
            digits = tuple(digit for digit in layout.elements if digit.axis != axis)
            firsts = ((r, 0) if axis == COLUMN else (0, c) for r, c in layout.element_offsets)
            if digits != layout.elements and list(map(at.get, firsts)) == list(nodes):
                varying = self.divergence.of_all(set(nodes))
                narrow = Layout(narrowed(layout.lanes, axis, ~varying), digits)
                return [at[offset] for offset in narrow.element_offsets], narrow
        return None

    def _view(self, nodes: Sequence[Node], layout: Layout) -> SSAValue | None:
        homes = [self.home[node] for node in nodes if node in self.home]
        if len(homes) < len(nodes) or len({source for source, _ in homes}) > 1:
            return None
        return view_of(homes[0][0], [number for _, number in homes], layout, self.builder)

    def _load(self, spots: Sequence[Spot], wanted: tile.Tile) -> SSAValue | None:
        """Raise the loads that give exactly these parts of registers."""
        key = (tuple(spots), wanted.layout)
        if key not in self._loads and self.loaded.keys().isdisjoint(r for r, _ in spots):
            loaded = self.transfers.load(spots, wanted) or {}
            self.loaded |= loaded
            if loaded and isinstance(cast := loaded[spots[0][0]].owner, tile.ToRegistersOp):
                self._loads[key] = cast.tile
        return self._loads.get(key)


def _like(source: SSAValue, layout: Layout) -> tile.Tile:
    return tile.Tile(tile.tile_of(source).element, layout)
