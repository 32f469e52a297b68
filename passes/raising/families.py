"""Turns families of nodes into `tile.map`, `tile.reduce` and `tile.transpose` ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ...analyses.elements.nodes import Kind, Node, may_swap
from ...analyses.elements.reduction_trees import Fold
from ...analyses.idioms.idiom import Idiom
from ...analyses.union_find import grouped
from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW, Coordinate, Digit, Layout, bits_of
from ...dialects.tile.formula import Constant, Formula, Input, Step, Term
from ...dialects.tile.movement import MATRIX_8X8
from .grouping import record_last_line
from .plan import Family, Plan, free_lanes
from .shapes import fitted, grids, narrowed, unshaped, without_false_copies
from .tiles import Demand, Tiles

_DEEPEST = 40
"""How deeply families wait for their arguments. Deeper ones are raised from the bottom up."""


class Families:
    def __init__(self, plan: Plan):
        self.plan, self.kernel = plan, plan.kernel
        self.tiles = Tiles(plan, self.compute)
        self.now = 0
        """The position of the instruction before which new ops go."""
        self.unissued = 1 << 62
        """The position of the first MMA whose GEMM piece is still to come."""
        self.idiom: dict[Operation, Idiom] = {}
        self._depth = 0

    def compute(self, nodes: Sequence[Node], demand: Demand | None) -> None:
        if self._depth == _DEEPEST:
            nodes, demand = self._missing_below(nodes), None
        self._depth += 1
        for node in nodes:
            if node not in self.tiles.home and node in self.plan.family:
                self._raise(self.plan.family[node], demand)
        self._depth -= 1

    def _missing_below(self, nodes: Sequence[Node]) -> list[Node]:
        work, found = list(nodes), set[Node]()
        while work:
            node = work.pop()
            if node not in found and node in self.plan.family and node not in self.tiles.home:
                found.add(node)
                work += self.plan.args[node]
        return sorted(found, key=lambda node: node.number)

    def _raise(self, family: Family, demand: Demand | None) -> None:
        plan = self.plan
        members = [
            node
            for node in family.members
            if plan.ready[node] < self.now and plan.latest_mma[node] < self.unissued
        ]
        if members[0] in self.kernel.folds:
            made = self._reductions([self.kernel.folds[node] for node in members])
        elif members[0].kind is Kind.TRANSPOSE:
            made = self._transposes(members)
        elif route := plan.route(members[0]):
            made = [self._shuffle(members, route)]
        else:
            made = (self._map(*part) for part in self._arrange(members, demand))
        for value, nodes in made:
            op = value.owner
            assert isinstance(op, tile.TileOp)
            self.tiles.settle(value, nodes)
            steps = [s for n in nodes for s in getattr(self.kernel.folds.get(n), "steps", (n,))]
            positions = [ptx.position(step.op) for step in steps if step.op]
            op.at = ptx.PositionAttr(min(positions))
            record_last_line(op, max(positions).line)
            if family.idiom:
                self.idiom[op] = family.idiom
        family.members = [node for node in family.members if node not in self.tiles.home]

    def _placed(self, nodes: Sequence[Node]) -> list[tuple[list[Node], Layout]] | None:
        places = [place for node in nodes if (place := self.plan.places.get(node))]
        if len(places) < len(nodes):
            return None
        return grids(places[0].lanes, [(n, p.offset) for n, p in zip(nodes, places, strict=True)])

    def _arrange(self, members: list[Node], demand: Demand | None) -> Sequence[Demand]:
        """Lay nodes out by their own coordinates, else by the demand's or their arguments'."""
        if placed := self._placed(members):
            return placed
        if demand and len(set(members).intersection(demand[0])) == len(demand[0]):
            return [demand]
        home = self.tiles.home
        for column in zip(*(self.plan.args[node] for node in members), strict=True):
            if len(set(column)) == len(members) and all(map(self.plan.is_in_tile, column)):
                self.compute(column, None)
                parts: list[Demand] = []
                for pairs in grouped(zip(members, column, strict=True), lambda p: home[p[1]][0]):
                    layout = tile.layout_of(home[pairs[0][1]][0])
                    located = [(node, layout.element_offsets[home[arg][1]]) for node, arg in pairs]
                    varying = self.tiles.divergence.of_all(node for node, _ in pairs)
                    parts += grids(without_false_copies(layout, varying), located)
                return parts
        return [(members, unshaped(len(members)))]

    def _map(self, nodes: Sequence[Node], layout: Layout) -> tuple[SSAValue, Sequence[Node]]:
        kind, operands, terms = nodes[0].operator, list[SSAValue](), list[Term]()
        for place, column in enumerate(zip(*(self.plan.args[n] for n in nodes), strict=True)):
            uniform = len(set(column)) == 1
            if uniform and column[0].kind is Kind.CONSTANT:
                terms.append(Constant(column[0].bits))
                continue
            is_element = len(nodes) == 1 and column[0].is_loaded
            if uniform and not is_element and not self.plan.is_in_tile(column[0]):
                operand = self.tiles.scalar(column[0])
            else:
                operand = self.tiles.of_nodes(column, layout, kind.operand(place))
            operands += [operand] * (operand not in operands)
            terms.append(Input(operands.index(operand)))
        formula = Formula((Step(kind.mnemonic, tuple(terms), nodes[0].width),))
        element = formula.element
        inputs = [tile.tile_of(operand) for operand in operands if tile.is_tile(operand)]
        if inputs and inputs[0].layout.elements[:1] != layout.elements[:1]:
            adopts = [d.axis for d in inputs[0].layout.elements[:1]] == [layout.elements[0].axis]
        else:
            adopts = bool(inputs)
        if adopts:
            # In its operand's register order, a conversion can be a pack.
            nodes = [nodes[layout.slots[slot]] for slot in inputs[0].layout.slots]
            layout = inputs[0].layout
        if inputs and element in ("b16", "b32", "b64") and inputs[0].bits == nodes[0].width:
            element = inputs[0].element
        return self.tiles.make(tile.MapOp, operands, tile.Tile(element, layout), formula), nodes

    def _shuffle(self, nodes: list[Node], route: tile.Route) -> tuple[SSAValue, Sequence[Node]]:
        layout, sources = unshaped(len(nodes)), [node.args[0] for node in nodes]
        source = self.tiles.of_nodes(sources, layout, "f32")
        # The source may hold them in another order.
        have = tile.layout_of(source)
        nodes = (
            [nodes[layout.slots[slot]] for slot in have.slots] if have.matches(layout) else nodes
        )
        return self.tiles.make(tile.ShuffleOp, [source], tile.tile_of(source), route), nodes

    def _transposes(self, members: list[Node]) -> Iterator[tuple[SSAValue, Sequence[Node]]]:
        registers = dict.fromkeys(node.value for node in members if node.value)
        nodes = self.plan.graph.elements(list(registers), 16)
        placed = self._placed(nodes)
        if placed and len(placed) == 1 and placed[0][1].lanes == MATRIX_8X8.lanes:
            nodes, layout = placed[0]
        else:
            layout = MATRIX_8X8.repeated(COLUMN, len(registers))
        located = [
            (node.args[0], (column - column % 2, row + column % 2))
            for node, (row, column) in zip(nodes, layout.element_offsets, strict=True)
        ]
        source = self.tiles.of_nodes(*grids(layout.lanes, located)[0], "b16")
        result = tile.Tile(tile.tile_of(source).element, layout)
        yield self.tiles.make(tile.TransposeOp, [source], result), nodes

    def _operands_of(self, fold: Fold) -> list[list[Node]]:
        """Group a reduction's inputs by tensor, largest first, each sorted by coordinates."""
        plan = self.plan
        groups = grouped(fold.inputs, plan.kind)
        for group in groups:
            if all(node in plan.places for node in group):
                group.sort(key=lambda node: plan.places[node].offset)
        return sorted(groups, key=lambda group: (-len(group), plan.kind(group[0])))

    def _line_of(self, fold: Fold, terms: list[Node]) -> tuple[tuple[Digit, ...], int, int] | None:
        """Return the lanes, axis and row or column, if a reduction runs along one of its tile."""
        places = [self.plan.places.get(term) for term in terms]
        for axis in (COLUMN, ROW) if places and places[0] else ():
            lines = {place and (place.lanes, place.offset[1 - axis]) for place in places}
            if len(lines) == 1 and (line := lines.pop()):
                joined = [d for n, d in enumerate(bits_of(line[0])) if fold.lanes >> n & 1]
                if all(digit.axis == axis and digit.stride for digit in joined):
                    return line[0], axis, line[1]
        return None

    def _reductions(self, folds: list[Fold]) -> Iterator[tuple[SSAValue, Sequence[Node]]]:
        inputs = {fold: self._operands_of(fold) for fold in folds}
        formulas = {
            fold: _order(fold, [n for group in inputs[fold] for n in group]) for fold in folds
        }
        lines = {fold: self._line_of(fold, (inputs[fold] or [[]])[0]) for fold in folds}
        for alike in grouped(folds, lambda fold: (formulas[fold], (lines[fold] or ())[:2])):
            known = [line for fold in alike if (line := lines[fold])]
            rows = sorted(row for _, _, row in known)
            if known and len(set(rows)) == len(rows) and fitted((), [(r, 0) for r in rows]):
                alike.sort(key=lambda fold: (lines[fold] or (0, 0, 0))[2])
                lanes, axis, _ = known[0]
            else:
                (lanes, height), axis = free_lanes(alike[0].lanes), COLUMN
                rows = [number * height for number in range(len(alike))]
            operands = [
                self._reduced(groups, lanes, axis, rows)
                for groups in zip(*(inputs[fold] for fold in alike), strict=True)
            ]
            fold, formula = alike[0], formulas[alike[0]]
            layout = fitted(narrowed(lanes, axis, fold.lanes), [_at(axis, row, 0) for row in rows])
            assert layout is not None
            result, reduction = (
                tile.Tile(formula.element, layout),
                tile.Reduction(fold.combiner, axis),
            )
            value = self.tiles.make(tile.ReduceOp, operands, result, reduction, formula)
            yield value, [fold.root for fold in alike]

    def _reduced(
        self, lines: Sequence[list[Node]], lanes: tuple[Digit, ...], axis: int, rows: list[int]
    ) -> SSAValue:
        """Return one operand of a reduction, with `lines` as its rows or columns."""
        nodes = [node for line in lines for node in line]
        places = [place for node in lines[0] if (place := self.plan.places.get(node))]
        along = [place.offset[axis] for place in places if place.lanes == lanes]
        layout = None
        if len(set(along)) == len(lines[0]) and along == sorted(along):
            layout = fitted(lanes, [_at(axis, row, n) for row in rows for n in along])
        if layout is None:
            offsets = [_at(axis, row, n) for row in rows for n in range(len(lines[0]))]
            layout = fitted(narrowed(lanes, axis, 0, len(lines[0])), offsets)
        assert layout is not None
        user = next(user for user in nodes[0].users if user in self.kernel.folded)
        return self.tiles.of_nodes(nodes, layout, user.operator.source)


def _at(axis: int, line: int, along: int) -> Coordinate:
    return (line, along) if axis == COLUMN else (along, line)


def _order(fold: Fold, inputs: list[Node]) -> Formula:
    terms: dict[Node, Term] = {node: Input(number) for number, node in enumerate(inputs)}
    rank = {node: 2 * number for number, node in enumerate(inputs)}
    steps: list[Step] = []
    for node in fold.steps:
        args = list(node.args)
        if may_swap(node.mnemonic, node.width, args):
            args[:2] = sorted(args[:2], key=lambda arg: rank.get(arg, 2 * len(inputs)))
        rank[node] = min((rank[a] for a in node.variables), default=0) | (node.opcode == "bfly")
        terms[node] = len(steps)
        step_args = tuple(terms[arg] if arg in terms else Constant(arg.bits) for arg in args)
        steps.append(Step(node.mnemonic, step_args, node.width))
    return Formula.of(steps)
