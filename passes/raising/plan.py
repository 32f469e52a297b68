"""Decides which nodes become which tile op, and which instructions stay."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from ...analyses.elements.coordinates import Place, Places
from ...analyses.elements.graph import is_floating
from ...analyses.elements.kernel import Kernel
from ...analyses.elements.nodes import Kind, Node, may_swap
from ...analyses.elements.reduction_trees import Fold
from ...analyses.gemm.chains import Link
from ...analyses.idioms.idiom import Idiom
from ...analyses.union_find import grouped
from ...dialects import ptx, tile
from ...dialects.bulk import operands_of
from ...dialects.fragments import Multiply, Role, fragment
from ...dialects.layout import COLUMN, ROW, Digit


@dataclass(eq=False)
class Family:
    """
    An isomorphic group: nodes that apply one step to like arguments in one scheduling region. It
    becomes a map, a reduction or a transpose.
    """

    idiom: Idiom | None
    members: list[Node] = field(default_factory=list[Node])
    """The members that are needed and not yet raised."""
    size: int = 0
    on_tiles: bool = False


def free_lanes(joined: int, run: int = 1) -> tuple[tuple[Digit, ...], int]:
    """Return lane digits for a matrix that only a reduction shapes, and their row count."""
    digits: list[Digit] = []
    strides = [1, run]
    for bit in range(5):
        axis = COLUMN if joined >> bit & 1 else ROW
        digits.append(Digit(2, axis, strides[axis]))
        strides[axis] *= 2
    return tuple(digits), strides[ROW]


def is_raisable(link: Link) -> bool:
    """Whether an MMA is unguarded and has the operands that its shape calls for."""
    op, multiply = link.op, link.multiply
    if op.guard:
        return False
    operands: dict[Role, Sequence[ptx.Operand]] = {**link.registers, "d": op.results}
    for role, registers in operands.items():
        bits = multiply.element_bits(role)
        widths = [ptx.width(r) if isinstance(r, SSAValue) else max(bits, 32) for r in registers]
        if not all(isinstance(r, SSAValue | int | ptx.Float) for r in registers):
            return False
        if multiply.family == "wgmma" and role in "ab" and len(registers) == 1:
            continue
        if sum(widths) != bits * fragment(multiply, role).count or set(widths) != {max(bits, 32)}:
            return False
    extra = [member for operand in op.extra for member in ptx.items(operand)]
    tied_once = multiply.family != "wgmma" or len(ptx.items(op.args[0])) == len(op.results)
    return tied_once and all(isinstance(member, SSAValue | int) for member in extra)


class Plan:
    def __init__(self, kernel: Kernel, idioms: Sequence[Idiom]):
        self.kernel, self.graph = kernel, kernel.graph
        self.multiplies = {
            op: link for op, link in kernel.chains.links.items() if is_raisable(link)
        }
        self._idiom = {node: idiom for idiom in idioms for node in idiom.nodes}
        self.places = self._with_free_places()
        self.family: dict[Node, Family] = {}
        self.args: dict[Node, tuple[Node, ...]] = {}
        """Each node's arguments, in an order that is the same throughout its family."""
        self.latest_mma: dict[Node, int] = {}
        self.ready: dict[Node, int] = {}
        """The position of the last instruction that a node needs and that stays where it is."""
        self._operand_nodes: dict[tuple[Operation, Role], list[Node] | None] = {}
        self._kinds: dict[Node, int] = {}
        self._form_families()
        self.needed: set[Node] = set()
        self.kept: set[Operation] = set()
        self._marked: set[ptx.Operand] = set()
        self._mark()
        for node in self.graph.live:
            if node in self.needed and node in self.family:
                self.family[node].members.append(node)

    def _with_free_places(self) -> Places:
        """Add coordinates where no GEMM gives any: what is reduced together is a row."""
        kernel, places = self.kernel, Places(self.kernel.places)
        wanted: list[tuple[Node, Place]] = []
        rows = Counter[Hashable]()
        for root in (node for node in self.graph.live if node in kernel.folds):
            fold = kernel.folds[root]
            terms = max(grouped(fold.inputs, kernel.sort), key=len, default=list[Node]())
            if not any(term in places or term in kernel.folds for term in terms):
                lanes, height = free_lanes(fold.lanes, len(terms))
                matrix = ("free", kernel.sort(root), kernel.stretch_of(root), lanes)
                row, rows[matrix] = rows[matrix] * height, rows[matrix] + 1
                wanted += [(term, Place(matrix, lanes, row, n)) for n, term in enumerate(terms)]
        if wanted:
            places.spread(self.graph.live, wanted, kernel.folded)
            places.spread(self.graph.live, (), kernel.folded)
        return places

    def kind(self, node: Node) -> int:
        """Return a number that is equal within a family, and for the leaves of one tensor."""
        return self._kinds[node]

    def _form_families(self) -> None:
        kernel = self.kernel
        stores = [
            kernel.position[op]
            for op in kernel.with_effects
            if isinstance(op, ptx.InstructionOp) and op.form.writes_memory
        ]
        families: dict[int, Family] = {}
        for node in self.graph.live:
            fold, op = kernel.folds.get(node), node.op
            computed = node.kind in (Kind.STEP, Kind.TRANSPOSE) or node in kernel.folded
            route = self.route(node) if not computed and node in self._idiom else None
            if node in kernel.folded and fold is None:
                continue
            if not (computed or route) or node.fixed or node.is_penalty:
                self.ready[node] = kernel.position.get(op, -1) if op else -1
                self.latest_mma[node] = self.ready[node] if op in self.multiplies else -1
                if node.value is not None and op in self.graph.understood:
                    self.latest_mma[node] = self.waits_for(self.graph.parts(node.value))
                key = (kernel.sort(node), node.width, node.kind, op in self.multiplies)
                self._kinds[node] = kernel.number(key)
                continue
            args = list(fold.inputs if fold else node.args)
            if not fold and may_swap(node.mnemonic, node.width, args):
                args[:2] = sorted(args[:2], key=lambda a: (a.kind is Kind.CONSTANT, self._kinds[a]))
            self.args[node] = tuple(args)
            self.ready[node] = max([-1, *[self.ready[arg] for arg in args]])
            self.latest_mma[node] = self.waits_for(args)
            kinds = [self._kinds[arg] for arg in args]
            step = _fold_key(fold, kinds) if fold else (node.mnemonic, node.width, route, *kinds)
            place, idiom = self.places.get(node), self._idiom.get(node)
            # What is loaded after a store cannot join what that store needed.
            stage = bisect_left(stores, max(self.ready[node] + 1, self._start(node)))
            where = (kernel.stretch_of(node), stage, place and place[:2], idiom)
            self._kinds[node] = kernel.number((step, where))
            family = families.setdefault(self._kinds[node], Family(idiom))
            family.size += 1
            self.family[node] = family
        varying: set[Node] = set()
        """The steps that depend on more than parameters and indices."""
        # Stores between the elements of an epilogue leave each in a family of its own.
        alike = Counter((kernel.sort(node), kernel.stretch_of(node)) for node in self.family)
        for node, family in self.family.items():
            if any(arg in varying or arg.is_loaded for arg in self.args[node]):
                varying.add(node)
            family.on_tiles = (
                family.on_tiles
                or family.size > 1
                or alike[kernel.sort(node), kernel.stretch_of(node)] > 3
                or family.idiom is not None
                or node in kernel.folds
                or any(
                    self.is_in_tile(arg) or self._is_carried_result(arg) for arg in self.args[node]
                )
            )
        # A step on a lone element, as in a remainder loop, is raised with what it feeds.
        for node, family in reversed(self.family.items()):
            for arg in self.args[node] if family.on_tiles else ():
                is_element = arg in varying or (arg in self.family and arg in kernel.places)
                if is_element and (arg.is_conversion or (arg.op and is_floating(arg.op))):
                    self.family[arg].on_tiles = True
        self.family = {node: family for node, family in self.family.items() if family.on_tiles}

    def route(self, node: Node) -> tile.Route | None:
        """Return where a node comes from, if it is a whole register that a whole warp shuffles."""
        op = node.op
        if not isinstance(op, ptx.ShflOp) or op not in self.graph.understood or node.width != 32:
            return None
        lane, clamp, *members = map(self.graph.integer, op.sources[1:])
        everyone = len(members) == 1 and (members[0] or 0) & 0xFFFFFFFF == 0xFFFFFFFF
        known = everyone and node.args and op.mode and lane is not None and clamp is not None
        return tile.Route(op.mode or "", lane or 0, clamp or 0) if known else None

    def waits_for(self, nodes: Iterable[Node]) -> int:
        """Return the position of the last MMA that these nodes are computed from."""
        return max([-1, *[self.latest_mma.get(node, -1) for node in nodes]])

    def _start(self, node: Node) -> int:
        block = self.kernel.block_of(node)
        return self.kernel.position[block.first_op] if block and block.first_op else 0

    def is_in_tile(self, node: Node) -> bool:
        if node in self.family:
            return self.family[node].on_tiles
        link = self.multiplies.get(op) if node.kind is Kind.LEAF and (op := node.op) else None
        return link is not None and node.width == link.multiply.element_bits("d")

    def _is_carried_result(self, node: Node) -> bool:
        """Return whether a node is a GEMM's result that has crossed an edge, as after a k loop."""
        return node.op is None and node in self.kernel.results

    def is_replaced(self, op: object) -> bool:
        return op not in self.kept and (op in self.graph.understood or op in self.multiplies)

    def from_tiles(self, value: SSAValue) -> list[Node] | None:
        """Return a register's elements if tiles will hold them all, or else None."""
        if value.owner not in self.graph.understood and value.owner not in self.multiplies:
            return None
        parts = self.graph.parts(value)
        return parts if all(map(self.is_in_tile, parts)) else None

    def operand_nodes(self, op: ptx.MatrixOp, role: Role) -> list[Node] | None:
        """Return the elements of an MMA's operand, or None if it is raised as whole registers."""
        if (op, role) not in self._operand_nodes:
            link = self.multiplies[op]
            self._operand_nodes[op, role] = self._elements(
                link.multiply, role, link.registers[role]
            )
        return self._operand_nodes[op, role]

    def _elements(
        self, multiply: Multiply, role: Role, registers: Sequence[ptx.Operand]
    ) -> list[Node] | None:
        bits = multiply.element_bits(role)
        if bits < 8 or (multiply.family == "wgmma" and role != "c" and len(registers) == 1):
            return None
        loaded = {r for r in registers if isinstance(getattr(r, "op", None), ptx.MemoryOp)}
        if len(loaded) == len(registers):
            return None
        return self.graph.elements(registers, bits, max(bits, 32))

    def _mark(self) -> None:
        values: list[ptx.Operand] = []
        nodes: list[Node] = []
        for op in self.kernel.position:
            if isinstance(op, ptx.MatrixOp) and op in self.multiplies:
                values += ptx.leaves(*op.extra)
                for role, registers in self.multiplies[op].registers.items():
                    found = self.operand_nodes(op, role)
                    nodes += found or ()
                    values += () if found else registers
            elif op not in self.graph.understood or not any([r.first_use for r in op.results]):
                self.kept.add(op)
                values += operands_of(op)
        while values or nodes:
            if nodes:
                if (node := nodes.pop()) not in self.needed:
                    self.needed.add(node)
                    if node in self.family:
                        nodes += self.args[node]
                    elif node.value is not None and not self.is_in_tile(node):
                        values.append(node.value)
            elif (value := values.pop()) not in self._marked and isinstance(value, SSAValue):
                self._marked.add(value)
                if (parts := self.from_tiles(value)) is not None:
                    nodes += parts
                elif isinstance(op := value.owner, Operation) and op in self.graph.understood:
                    self.kept.add(op)
                    values += operands_of(op)


def _fold_key(fold: Fold, kinds: list[int]) -> Hashable:
    return fold.combiner, fold.lanes, fold.root.width, frozenset(Counter(kinds).items())
