"""The walk that replaces a function's instructions with tile ops, as a plan says."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from ...analyses.cfg.barriers import Boundary, is_boundary
from ...analyses.elements.nodes import Node
from ...analyses.gemm.gemms import Step
from ...analyses.gemm.phases import find_phases
from ...dialects import ptx, tile
from ...dialects.bulk import operands_of
from ...dialects.fragments import Multiply, Role, fragment
from ...dialects.ptx.position import at_statement
from ...dialects.sparsity import Cell, classify
from ...dialects.tile.origin import Site, mark_mma, strides_between
from ...dialects.tile.products import element_name, operand_layout, reads_as
from ..cleanup.dead_code import erase_with_dead_inputs
from .casts import remove_casts
from .families import Families
from .gemm_pieces import GemmPiece, cut_into_pieces, trailing
from .memory import Transfer
from .plan import Plan
from .shapes import fitted


class Rewrite:
    """
    Instructions that stay keep their order. A GEMM stands where its last MMA stood, and all other
    arithmetic just before its first user, or else at the end of its scheduling region.
    """

    def __init__(self, plan: Plan):
        self.plan, self.kernel = plan, plan.kernel
        self.families = Families(plan)
        self.tiles = self.families.tiles
        self.removed = [op for op in self.kernel.position if plan.is_replaced(op)]
        phases = find_phases(self.kernel.function)
        self._phases = {op: phase.index for phase in phases for op in phase.multiplies}
        numbers = {gemm: number for number, gemm in enumerate(self.kernel.gemms, 1)}
        self._origins = {
            gemm: tile.Origin(number, min((numbers[other] for other in gemm.siblings), default=0))
            for gemm, number in numbers.items()
        }
        self._new_operands: dict[Operation, list[SSAValue]] = {}

    def run(self) -> None:
        plan, families, tiles = self.plan, self.families, self.tiles
        pieces = cut_into_pieces(plan)
        issued_at: dict[Operation, GemmPiece] = {piece.steps[-1].op: piece for piece in pieces}
        unissued = dict.fromkeys(pieces)
        runs = tiles.transfers.store_runs()
        stores: dict[Operation, list[Transfer]] = {store.op: run for run in runs for store in run}
        in_region: dict[int, list[Node]] = defaultdict(list)
        for node in plan.family:
            if node in plan.needed:
                in_region[self.kernel.stretch_of(node)].append(node)

        for op, families.now in self.kernel.position.items():
            if op not in plan.kept and op not in issued_at:
                continue
            families.unissued = next(iter(unissued)).start if unissued else families.now
            if operands_of(op):
                tiles.builder.at = at_statement(*ptx.position(op))
            if op in issued_at:
                self._gemm(issued_at[op])
                del unissued[issued_at[op]]
            elif op not in stores:
                self._keep(op)
            elif op is stores[op][-1].op:
                self._store(stores[op])
            if is_boundary(op, Boundary.SCHEDULING):
                # Users first, so that they can say in what layout they want their operands.
                families.compute(in_region.pop(self.kernel.stretch[op], [])[::-1], None)
            if tiles.builder.ops:
                assert op.parent is not None
                op.parent.insert_ops_before(tiles.builder.ops, op)
                tiles.builder.ops = []
            if isinstance(op, ptx.TerminatorOp):
                tiles.enter_block()

        for op, operands in self._new_operands.items():
            op.operands = operands
        removed = set(self.removed)
        casts: dict[Operation, None] = {}
        for old, new in tiles.loaded.items():
            for use in list(old.uses):
                if use.operation not in removed:
                    use.operation.operands[use.index] = new
            casts.update(
                (value.owner, None) for value in (old, new) if isinstance(value.owner, Operation)
            )
        unused = [
            op
            for op in casts
            if not isinstance(op, tile.TileOp) or not any(r.first_use for r in op.results)
        ]
        erase_with_dead_inputs([*self.removed, *unused])
        remove_casts(self.kernel.function, tiles.transfers, plan.graph)
        if any(isinstance(op, tile.TileOp) for op in self.kernel.function.operations()):
            self._mark_unraised_mmas()

    def _mark_unraised_mmas(self) -> None:
        """Record the phases of the MMAs that stay, which adjacency no longer shows."""
        cells: dict[Operation, tuple[tile.Origin, Cell]] = {
            step.op: (origin, step.cell)
            for gemm, origin in self._origins.items()
            for step in gemm.steps
        }
        for op, phase in self._phases.items():
            if op.parent is not None:
                mark_mma(op, phase, *cells.get(op, (tile.Origin(), (0, 0, 0))))

    def _keep(self, op: Operation) -> None:
        if any([self.plan.is_replaced(value.owner) for value in operands_of(op)]):
            self._new_operands[op] = [self.tiles.register(value) for value in op.operands]

    def _store(self, run: Sequence[Transfer]) -> None:
        """Issue a run of stores, in order, where the last of them stood."""
        self.families.compute(self._stored(run), None)
        while run:
            *swizzled, plain = self.tiles.transfers.prefixes(run)
            part = next((part for part in (*swizzled, plain) if self._raise_store(part)), None)
            for store in () if part else plain:
                # It stays an instruction, but goes to the end of the run, where its data now is.
                self._keep(store.op)
                if store is not run[-1]:
                    store.op.detach()
                    self.tiles.add(store.op)
            run = run[len(part or plain) :]

    def _stored(self, run: Sequence[Transfer]) -> list[Node]:
        return [n for store in run for x in store.data for n in self.plan.from_tiles(x) or ()]

    def _raise_store(self, run: Sequence[Transfer]) -> bool:
        nodes = self._stored(run)
        homes = [self.tiles.home[node] for node in nodes]
        source = tile.tile_of(homes[0][0])
        if len({value for value, _ in homes}) > 1 or len(set(nodes)) < len(nodes):
            return False
        layout = fitted(source.layout.lanes, [source.layout.element_offsets[n] for _, n in homes])
        if layout is None or source.bits < 8 or (len(run) == 1 and run[0].op.opcode == "st"):
            return False
        if (addressing := self.tiles.transfers.addressing(run)) is None:
            return False
        data = self.tiles.of_nodes(nodes, layout, source.element)
        if tile.layout_of(data) != layout:
            ordered = tile.Tile(source.element, layout)
            data = self.tiles.make(tile.SliceOp, [data], ordered, tile.Corner())
        addressing.build(self.tiles.builder, data)
        self.removed += [store.op for store in run]
        return True

    def _gemm(self, piece: GemmPiece) -> None:
        first = piece.steps[0].op
        multiply = self.plan.multiplies[first].multiply
        self.tiles.builder.at = ptx.PositionAttr(ptx.position(first))
        rows, columns, ks = (
            {index: rank for rank, index in enumerate(sorted(set(axis)))}
            for axis in zip(*(step.cell for step in piece.steps), strict=True)
        )
        cells = {(rows[s.row], columns[s.column], ks[s.k]): s for s in piece.steps}
        backwards = list(cells.items())[::-1]
        grid = (len(rows), len(columns), len(ks))
        a = self._operand(multiply, "a", {(r, k): s for (r, _, k), s in backwards}, grid[::2])
        b = self._operand(multiply, "b", {(k, c): s for (_, c, k), s in backwards}, grid[:0:-1])
        c = self._operand(multiply, "c", {(r, c): s for (r, c, _), s in backwards}, grid[:2])
        a, b, c = map(self._read_as, (a, b, c), (multiply.a_type, multiply.b_type, multiply.c_type))

        structure = classify(cells, (multiply.m, multiply.n, multiply.k))
        in_issue_order = sorted(cells, key=lambda cell: (cell[2], cell))
        extra = [r for cell in in_issue_order for r in trailing(self.plan, cells[cell].op)[1]]
        product = tile.Product(
            multiply.mnemonic,
            structure.kind,
            structure.bandwidths or (),
            () if structure.kind == "dense" else tuple(sorted(cells)),
            piece.trailing.get("first", ()),
            piece.trailing.get("later", ()),
        )
        result = tile.Tile(multiply.d_type, operand_layout(multiply, "d", *grid[:2]))
        kind = tile.MmaChainOp if grid[:2] == (1, 1) else tile.GemmOp
        value = self.tiles.make(kind, [a, b, c, *map(self.tiles.register, extra)], result, product)
        op = value.owner
        assert isinstance(op, tile.ProductOp)
        op.attributes["phase"] = IntegerAttr(self._phases[first], 64)
        mmas = (first, *(cells[cell].op for cell in in_issue_order))
        strides = strides_between([Site(*ptx.position(mma), self._phases[mma]) for mma in mmas])
        origin = self._origins[piece.gemm].part(rows, columns, ks)
        op.raised_from = tile.OriginAttr(replace(origin, strides=strides))
        nodes: list[Node | None] = []
        for cell in ((row, column) for row in rows for column in columns):
            if cell in piece.last:
                nodes += self.plan.graph.elements(piece.last[cell].op.results, result.bits)
            else:
                nodes += [None] * fragment(multiply, "d").count
        self.tiles.settle(value, nodes)

    def _read_as(self, value: SSAValue, element: str) -> SSAValue:
        """Insert a relayout if an MMA reads the bits of one float type as another."""
        if not tile.is_tile(value) or reads_as(tile.tile_of(value).element, element):
            return value
        element = element if ptx.TYPE_BITS[element] == tile.tile_of(value).bits else "b8"
        return self.tiles.make(tile.RelayoutOp, [value], tile.Tile(element, tile.layout_of(value)))

    def _operand(
        self,
        multiply: Multiply,
        role: Role,
        steps: dict[tuple[int, int], Step],
        grid: Sequence[int],
    ) -> SSAValue:
        layout, element = operand_layout(multiply, role, *grid), element_name(multiply, role)
        users = [steps.get((down, across)) for down in range(grid[0]) for across in range(grid[1])]
        links = self.plan.multiplies
        count = len(links[next(iter(steps.values())).op].registers[role])
        registers: list[ptx.Operand | None] = [
            r for s in users for r in (links[s.op].registers[role] if s else [None] * count)
        ]
        if multiply.family == "wgmma" and count == 1:
            descriptors = [self.tiles.register_for(register, 64) for register in registers]
            shared = [tile.SharedType(layout.shape)]
            op = tile.DescriptorsOp.of(descriptors, shared, at=self.tiles.builder.at)
            return self.tiles.add(op).result
        found = [self.plan.operand_nodes(step.op, role) if step else None for step in users]
        if not any(found):
            return self.tiles.of_registers(registers, tile.Tile(element, layout))
        bits, nodes = multiply.element_bits(role), list[Node]()
        for step, some in zip(users, found, strict=True):
            # Any bits will do for a fragment that is skipped.
            operands = links[step.op].registers[role] if step else [0] * count
            nodes += some or self.plan.graph.elements(operands, bits, max(bits, 32))
        return self.tiles.of_nodes(nodes, layout, element)
