"""Coordinates for elements. GEMMs fix them, and they flow along elementwise steps."""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, OpResult, SSAValue

from ...dialects import ptx
from ...dialects.fragments import Role, fragment
from ...dialects.layout import Coordinate, Digit
from ...dialects.tile.movement import MATRIX_8X8
from ..cfg.control_flow import passed_to
from ..gemm.chains import Chains, uncopied
from ..gemm.gemms import Gemm
from .graph import ElementGraph
from .nodes import Kind, Node

_ELEMENTWISE = (Kind.STEP, Kind.MERGE)


class Place(NamedTuple):
    """An element is at `row, column` plus what `lanes` gives for its thread."""

    matrix: Hashable
    lanes: tuple[Digit, ...]
    row: int
    column: int

    @property
    def offset(self) -> Coordinate:
        return self.row, self.column


class Places(dict[Node, Place]):
    """An element that stands at several places, as a row's sum does, has none."""

    def spread(
        self, nodes: Sequence[Node], wanted: Sequence[tuple[Node, Place]], folded: Container[Node]
    ) -> None:
        """Propagate coordinates forward to users, and then backward from those and `wanted`."""
        for node in nodes:
            open_to_it = node.args and node not in self and node not in folded
            if open_to_it and (place := self._inherited(node)):
                self[node] = place
        claims: dict[Node, Place | None] = {}

        def claim(node: Node, place: Place) -> None:
            first = claims.setdefault(node, place)
            if first and first.matrix == place.matrix and first != place:
                claims[node] = None

        for node, place in wanted:
            claim(node, place)
        for node in reversed(nodes):
            if node in folded or node.kind is Kind.CONSTANT:
                continue
            if node not in self and (place := claims.get(node)):
                self[node] = place
            if node.kind in _ELEMENTWISE:
                if place := self.get(node):
                    for arg in node.args:
                        claim(arg, place)
                elif node in claims:
                    claims.update(dict.fromkeys(node.args))

    def _inherited(self, node: Node) -> Place | None:
        places = [self[arg] for arg in node.args if arg in self]
        if node.kind is Kind.TRANSPOSE and len(places) == 2:
            low, high = places if node.offset == 0 else places[::-1]
            if low.lanes == MATRIX_8X8.lanes and high == low._replace(column=low.column + 1):
                half = node.offset // 16
                return Place(("transposed", low.matrix), low.lanes, low.column, low.row + half)
        if not places or node.kind not in _ELEMENTWISE:
            return None
        if len(places) == 1:
            return places[0]
        # The order of a sum's operands must not decide.
        return min(places, key=lambda place: (str(place.matrix), place.row, place.column))


def _carriers(register: SSAValue) -> list[SSAValue]:
    """Return the block arguments that a register is passed to."""
    found = [register]
    for value in found:
        for use in value.uses:
            user = use.operation
            copy = user.results[0] if isinstance(user, ptx.MovOp) and user.copied else None
            if (onward := copy or passed_to(user, use.index)) and onward not in found:
                found.append(onward)
    return [value for value in found if isinstance(value, BlockArgument)]


def gemm_places(
    graph: ElementGraph, chains: Chains, gemms: Sequence[Gemm]
) -> tuple[Places, list[tuple[Node, Place]]]:
    """Return the coordinates of MMA results, and those that computed operands should have."""
    places, wanted = Places(), list[tuple[Node, Place]]()
    for number, gemm in enumerate(gemms):
        finals = {(step.row, step.column): step for step in gemm.steps}
        seen: set[tuple[Role, int, int]] = set()
        for step in gemm.steps:
            link = chains.links[step.op]
            multiply = link.multiply
            operands: list[tuple[Role, Sequence[ptx.Operand], int, int]] = [
                ("a", link.registers["a"], step.row, step.k),
                ("b", link.registers["b"], step.k, step.column),
                ("c", link.registers["c"], step.row, step.column),
            ]
            if finals[step.row, step.column] is step:
                operands.append(("d", step.op.results, step.row, step.column))
            for role, registers, down, across in operands:
                bits = multiply.element_bits(role)
                if (role, down, across) in seen or bits < 8:
                    continue
                seen.add((role, down, across))
                if role != "d" and not any(_is_computed(graph, r) for r in registers):
                    continue
                layout = fragment(multiply, role)
                top, left = down * layout.shape[0], across * layout.shape[1]
                matrix = (number, "d" if role == "c" else role)
                spots = [
                    Place(matrix, layout.lanes, top + r, left + c)
                    for r, c in layout.element_offsets
                ]
                nodes = graph.elements(registers, bits, max(bits, 32))
                if len(nodes) != len(spots):
                    continue
                if role != "d":
                    wanted += zip(nodes, spots, strict=True)
                    continue
                places.update(zip(nodes, spots, strict=True))
                for node, spot in zip(nodes, spots, strict=True):
                    for argument in _carriers(node.value) if node.value else ():
                        places.setdefault(graph.element(argument, node.offset, bits), spot)
    return places, wanted


def _is_computed(graph: ElementGraph, register: ptx.Operand) -> bool:
    source = uncopied(register)
    return isinstance(source, OpResult) and source.op in graph.understood
