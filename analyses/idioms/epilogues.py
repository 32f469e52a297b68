"""
Describes the raised arithmetic between GEMMs.

Compilers cut one epilogue into pieces, with a barrier or a store after each few rows. Pieces that
do the same to like inputs are described once, and what dataflow connects is one epilogue.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Operation, SSAValue

from ...dialects import ptx, tile
from ...dialects.layout import COLUMN, ROW
from ...dialects.tile.formula import Constant, Input, Term, operator, spell_constant
from ..cfg.control_flow import ControlFlow
from ..elements.nodes import COMMUTATIVE
from ..union_find import UnionFind, grouped
from .effects import Effects
from .notation import notation
from .results import Epilogue, Port
from .tile_flow import ARITHMETIC, TileFlow, View, element_count, is_dense, line_range


@dataclass(eq=False)
class _Piece:
    """Connected ops. In pieces with equal keys, `ops` correspond in order, and so do `inputs`."""

    key: Hashable
    ops: list[tile.TileOp]
    inputs: list[View]


def _kind_of(op: Operation) -> str:
    """Return the name of the idiom that an op is part of, if any."""
    parent = op.parent_op()
    return parent.meaning.data.kind if isinstance(parent, tile.IdiomOp) else ""


class _Region:
    """The arithmetic of one loop body, or of code outside loops, between two GEMMs."""

    def __init__(self, flow: TileFlow, ops: Sequence[tile.TileOp]):
        self.flow, self.ops = flow, ops
        self.views = {op: [View.of(value) for value in op.operands] for op in ops}
        self._numbers: dict[Hashable, int] = {}
        self.first: dict[SSAValue, SSAValue] = {}
        """For the result of each op, its counterpart in the first of the pieces that are alike."""
        self.copies: dict[Hashable, list[_Piece]] = {}
        self.piece: dict[Operation, _Piece] = {}
        for members in self._connected():
            piece = self._piece(members)
            alike = self.copies.setdefault(piece.key, [])
            alike.append(piece)
            self.piece.update(dict.fromkeys(members, piece))
            for op, other in zip(piece.ops, alike[0].ops, strict=True):
                self.first[op.results[0]] = other.results[0]

    def _connected(self) -> list[list[tile.TileOp]]:
        """Group the ops by dataflow, which a slice or a vector that many pieces share cuts."""
        pieces, reduced = UnionFind[object](), set[object]()
        for op, views in self.views.items():
            if isinstance(op, tile.ReduceOp) or any(v.base.owner in reduced for v in views):
                reduced.add(op)
            for view in views:
                shared = view.repetition and view.base.owner not in reduced
                if view.base.owner in self.views and not view.slices and not shared:
                    pieces.join(op, view.base.owner)
        return grouped(self.ops, pieces.find)

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _tensor(self, view: View) -> Hashable:
        """Return a key that is equal for parts of one tensor, as far as that can be told."""
        end = self.flow.source(view.base)
        if end.kind == "epilogue" and end.op and not tile.is_tile(view.base):
            return end.op
        if view.slices or end.kind in ("epilogue", "constant"):
            return self.first.get(view.base, view.base)
        if not tile.is_tile(view.base) and end.kind != "gemm":
            if isinstance(end.op, ptx.LdOp) and end.op.space == "param":
                return end.op.address
            return end.op.mnemonic if isinstance(end.op, ptx.InstructionOp) else view.base
        number = tile.origin_of(end.op).gemm or end.op if end.op and end.kind == "gemm" else None
        return end.kind, number, _element(view.base)

    def _piece(self, ops: Sequence[tile.TileOp]) -> _Piece:
        inside = set(ops)
        outer = [v for op in ops for v in self.views[op] if v.base.owner not in inside]
        uses = Counter(view.key for view in outer)
        numbers: dict[Hashable, int] = {
            v.key: self._number(self._tensor(v), v.repetition, uses[v.key]) for v in outer
        }
        for op in ops:
            operands = [
                numbers[view.base.owner if view.base.owner in inside else view.key]
                for view in self.views[op]
            ]
            numbers[op] = self._number(_kind_of(op), self._computation(op, operands))
        inputs = sorted({view.key: view for view in outer}.values(), key=lambda v: numbers[v.key])
        key = tuple(sorted(numbers.values()))
        return _Piece(key, sorted(ops, key=numbers.__getitem__), inputs)

    def _computation(self, op: tile.TileOp, operands: Sequence[int]) -> Hashable:
        """Return a key for what an op computes, whatever the order of commutative operands."""
        if not isinstance(op, tile.MapOp | tile.ConvertOp):
            return op.name, *(op.properties[name] for name, _ in op.PRINTED), *operands
        numbers: dict[Term, int] = {Input(n): number for n, number in enumerate(operands)}
        for index, step in enumerate(op.formula.data.steps):
            args = [numbers[arg] if arg in numbers else self._number(arg) for arg in step.args]
            if operator(step.mnemonic).opcode in COMMUTATIVE:
                args[:2] = sorted(args[:2])
            numbers[index] = self._number(step.mnemonic, *args)
        return numbers[len(op.formula.data.steps) - 1]

    def epilogues(self, runs: Mapping[Operation, int]) -> list[list[tile.TileOp]]:
        """Group the ops that are adjacent, connected by dataflow, or copies of one another."""
        together = UnionFind[object]()
        for op, views in self.views.items():
            makers = (view.base.owner for view in views if view.base.owner in self.views)
            together.join(op, runs[op], self.first[op.results[0]].owner, *makers)
        return grouped(self.ops, together.find)

    def counterparts(self, op: tile.TileOp) -> list[tile.TileOp]:
        """Return an op and its copies in the other pieces."""
        piece = self.piece[op]
        index = piece.ops.index(op)
        return [copy.ops[index] for copy in self.copies[piece.key]]

    def operand_parts(self, op: tile.TileOp, view: View) -> list[View]:
        """Return an operand of an op, and what stands for it in the other pieces."""
        piece, maker = self.piece[op], view.base.owner
        if isinstance(maker, tile.TileOp) and self.piece.get(maker) is piece:
            return [View(other.results[0], view.slices) for other in self.counterparts(maker)]
        index = [other.key for other in piece.inputs].index(view.key)
        parts = (copy.inputs[index] for copy in self.copies[piece.key])
        return list({part.key: part for part in parts}.values())


class _Description:
    """Names an epilogue's values, so that no name stands for two, and writes its formulas."""

    def __init__(self, region: _Region, ops: Sequence[tile.TileOp], effects: Effects):
        self.region, self.flow, self.inside = region, region.flow, set(ops)
        self._names: dict[frozenset[SSAValue], str] = {}
        self._computed: dict[SSAValue, frozenset[SSAValue]] = {}
        self._parts: dict[str, dict[Hashable, int]] = {}
        self._shapes: dict[SSAValue, tuple[int, int] | None] = {}
        self._inputs = 0
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.formulas: list[str] = []
        self.effects: list[str] = []
        self.constants: list[str] = []
        for op in ops:
            if op.results[0] in self._computed:
                continue
            name, copies = f"y{len(self.formulas)}", region.counterparts(op)
            temporary = "t" if not any("where" in text for text in self.formulas) else f"{name}_t"
            self.formulas.append(f"{name} = {notation(op, self._operands(op), temporary)}")
            results = frozenset(copy.results[0] for copy in copies)
            self._names[results] = name
            self._computed.update(dict.fromkeys(results, results))
            self._shapes.update(dict.fromkeys(results, self._result_shape(op, len(copies))))
            self.outputs += _distinct(p for c in copies for p in self._outputs(name, c.results[0]))
            if kind := _kind_of(op):
                self.effects.append(kind)
                # A compiler may have merged a residual into an activation's last step.
                if isinstance(op.parent_op(), tile.ActivationOp) and isinstance(op, tile.MapOp):
                    self.effects += (e for e in effects.of(op) if e.endswith("residual"))
            elif isinstance(op, tile.FormulaOp):
                self.effects += effects.of(op)
            elif isinstance(op, tile.TransposeOp):
                self.effects.append("transpose")
            self.constants += _constants(op)

    def _operands(self, op: tile.TileOp) -> list[str]:
        names: list[str] = []
        for value, view in zip(op.operands, self.region.views[op], strict=True):
            name = self._name(self.region.operand_parts(op, view), view.repetition)
            # One value may be read under two layouts, as a tile and its transpose are.
            while name in names and op.operands[names.index(name)] is not value:
                name = f"rearranged({name})"
            names.append(name)
        return names

    def _name(self, parts: Sequence[View], repetition: str) -> str:
        bases = [*dict.fromkeys(part.base for part in parts)]
        whole = self._computed.get(bases[0]) or frozenset(bases)
        if whole not in self._names:
            self._names[whole] = f"x{self._inputs}"
            self._inputs += 1
            shape = self.flow.shape(bases[0]) if len(bases) == 1 else None
            if shape and repetition and shape[COLUMN if repetition == "per row" else ROW] > 1:
                shape = None
            self._shapes.update(dict.fromkeys(bases, shape))
            self.inputs += _distinct(self._input(self._names[whole], b, repetition) for b in bases)
        name = self._names[whole]
        if sum(part.count for part in parts) == sum(map(element_count, whole)):
            return name
        if len(parts) == len(whole) == len(parts[0].slices) == 1 and self._shapes[bases[0]]:
            piece = parts[0].slices[0]
            if is_dense(layout := tile.layout_of(piece.result)):
                starts = (piece.corner.data.row, piece.corner.data.column)
                ranges = zip(starts, layout.shape, tile.layout_of(bases[0]).shape, strict=True)
                bounds = (":" if n == size else f"{a}:{a + n}" for a, n, size in ranges)
                return f"{name}[{','.join(bounds)}]"
        numbers = self._parts.setdefault(name, {})
        key = frozenset(part.key for part in parts)
        return f"{name}.part{numbers.setdefault(key, len(numbers) + 1)}"

    def _result_shape(self, op: tile.TileOp, copies: int) -> tuple[int, int] | None:
        """Return the shape of all pieces together, which is that of an operand that they cover."""
        layout = tile.layout_of(op.results[0])
        if copies == 1:
            return self.flow.shape(op.results[0])
        for value, view in zip(op.operands, self.region.views[op], strict=True):
            same = tile.is_tile(value) and tile.layout_of(value).shape == layout.shape
            shape = self._shapes.get(view.base) if same and not view.repetition else None
            whole = self._computed.get(view.base, (view.base,))
            if shape and sum(map(element_count, whole)) == copies * layout.count:
                return shape
        return None

    def _input(self, name: str, value: SSAValue, repetition: str) -> Port:
        end = self.flow.source(value)
        role = repetition or "d" * (end.kind == "gemm")
        return Port(name, self._shapes[value], _element(value), end.kind, role, end.line)

    def _outputs(self, name: str, value: SSAValue) -> Iterator[Port]:
        for end, use in self.flow.targets(value):
            if use.operation in self.inside:
                continue
            shape, role = self._shapes[value], ""
            if end.kind == "gemm" and use.index < 3:
                shape, role = self.flow.shape(use.operation.operands[use.index]), "abc"[use.index]
            yield Port(name, shape, _element(value), end.kind, role, end.line)


def _distinct(ports: Iterable[Port]) -> list[Port]:
    """Sort ports by line. Of many alike loads or stores, the first stands for all."""
    found: dict[Port, Port] = {}
    for port in sorted(ports, key=lambda port: port.line):
        found.setdefault(port if port.kind == "gemm" else replace(port, line=0), port)
    return list(found.values())


def _element(value: SSAValue) -> str:
    if tile.is_tile(value):
        return tile.tile_of(value).element
    if isinstance(cast := value.owner, tile.ToRegistersOp):
        whole = tile.tile_of(cast.operands[0])
        if whole.bits == ptx.width(value):
            return whole.element
    return f"b{ptx.width(value)}"


def _constants(op: tile.TileOp) -> Iterator[str]:
    for step in op.formula.data.steps if isinstance(op, tile.MapOp | tile.ConvertOp) else ():
        for place, arg in enumerate(step.args):
            element = operator(step.mnemonic).operand(place)
            if isinstance(arg, Constant) and ptx.is_float(element):
                yield spell_constant(arg.bits, element)


def read_epilogues(function: ptx.FuncOp) -> list[Epilogue]:
    """Describe all raised arithmetic of a function, in order."""
    flow, control = TileFlow(function), ControlFlow(function)
    regions: dict[Hashable, list[tile.TileOp]] = {}
    runs: dict[Operation, int] = {}
    gemms = run = 0
    for block in function.body.blocks:
        for top in block.ops:
            gemms += isinstance(top, tile.ProductOp)
            run += not isinstance(top, tile.TileOp) or isinstance(top, tile.LoadOp | tile.StoreOp)
            for op in top.walk() if isinstance(top, tile.TileOp) else ():
                if isinstance(op, ARITHMETIC):
                    regions.setdefault((gemms, control.loop_of(block)), []).append(op)
                    runs[op] = run
    order = {op: number for number, op in enumerate(runs)}
    found: dict[int, Epilogue] = {}
    effects = Effects(flow)
    for members in regions.values():
        region = _Region(flow, members)
        for ops in region.epilogues(runs):
            described = _Description(region, ops, effects)
            lines = [line for op in ops for line in line_range(op)]
            found[order[ops[0]]] = Epilogue(
                (min(lines), max(lines)),
                tuple(described.formulas),
                tuple(dict.fromkeys(described.effects)),
                tuple(dict.fromkeys(described.constants)),
                tuple(described.inputs),
                tuple(described.outputs),
            )
    return [found[number] for number in sorted(found)]
