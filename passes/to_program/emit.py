"""Writes the values that the builder found as ops, each in the outermost loop that can hold it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import ptx, tile
from ...dialects.tile.index import IndexFormula
from .loops import Rolled
from .polynomials import ONE, ZERO, Atom, Poly, is_flag
from .spelling import spell
from .values import Carried, Effect, Value, splat

_Item: TypeAlias = Value | Poly | Rolled
INDEX = IndexType()


def _is_tile(atom: Atom) -> bool:
    return any(x.op in ("coordinate", "value") for x in atom.leaves)


def _inputs(formula: Poly) -> list[Value | Poly]:
    """Return what a formula takes as operands: every number that it need not compute itself."""
    found: dict[Value | Poly, None] = {}
    work = [arg for arg in formula.atom.args] if formula.atom and formula.atom.args else [formula]
    for p in work:
        for atom in p.atoms():
            if atom.op == "value":
                found[atom.label] = None
            elif _is_tile(atom) or atom.is_condition:
                work += atom.args
            else:
                found[atom.poly] = None
    return list(found)


def is_condition(p: Poly) -> bool:
    return len(p.items) == 1 and p.items[0][1] == 1 and is_flag(p.items[0][0]) and p != ONE


class Emitter:
    def __init__(
        self,
        block: Block,
        arguments: Mapping[str, SSAValue],
        carried: Iterable[Carried] = (),
        effects: Sequence[Effect] = (),
    ):
        self._root, self._arguments, self._effects = block, arguments, effects
        self._carried = list(carried)
        self._roles = {x: c for c in self._carried for x in (c.current, c.result)}
        self._bodies: dict[Rolled, Block] = {}
        self._depths: dict[Block, int] = {}
        self._made: dict[object, Sequence[SSAValue]] = {}

    def emit_effects(self, loop: Rolled | None = None) -> None:
        for item in self._steps(loop):
            self.emit(item)

    def _steps(self, loop: Rolled | None) -> list[_Item]:
        """Return the writes of a body and the loops in it that write, in their order."""
        scope = loop.scope if loop else ()
        inside = [x for x in self._effects if x.scope[: len(scope)] == scope]
        own = [x.write for x in inside if x.scope == scope]
        # Every read is of what the buffer held at the start, so all come before the writes.
        first = [operand for write in own for operand in write.operands] if self.in_place else []
        return [*first, *(x.write if x.scope == scope else x.scope[len(scope)] for x in inside)]

    in_place = False

    def _variables(self, loop: Rolled) -> list[Carried]:
        return [x for x in self._carried if x.loop is loop]

    def _needs(self, item: _Item) -> Sequence[_Item]:
        if isinstance(item, Poly):
            return (
                ()
                if item.atom and item.atom.op != "value" and not item.atom.args
                else _inputs(item)
            )
        if isinstance(item, Rolled):
            for x in self._variables(item):
                x.start = x.start or splat(0, x.following.element, x.following.shape)
            ends = [v for x in self._variables(item) for v in (x.start, x.following) if v]
            return [ZERO, item.bound, ONE, *ends[::2], *ends[1::2], *self._steps(item)]
        if carried := self._roles.get(item):
            return [carried.loop] if item is carried.result else []
        if item.op is tile.IndexOp and isinstance(formula := item.operands[0], Poly):
            return _inputs(formula)
        return [item.same] if item.same else item.operands

    def emit(self, wanted: _Item) -> Sequence[SSAValue]:
        work, entered = [wanted], set[_Item]()
        while work:
            if (item := work[-1]) in self._made:
                work.pop()
            elif item in entered:
                self._made[work.pop()] = self._make(item)
            else:
                entered.add(item)
                work += reversed(self._needs(item))
        return self._made[wanted]

    def _body(self, loop: Rolled) -> Block:
        if loop not in self._bodies:
            types = (_type_of(x.following) for x in self._variables(loop))
            self._bodies[loop] = Block(arg_types=(INDEX, *types))
            self._depths[self._bodies[loop]] = len(loop.scope)
        return self._bodies[loop]

    def _place(self, op: Operation, scope: Sequence[Rolled] | None = None) -> Sequence[SSAValue]:
        if scope is None:
            owners = (
                x.owner if isinstance(x.owner, Block) else x.owner.parent for x in op.operands
            )
            inner = [block for block in owners if block and block in self._depths]
            max(inner, key=self._depths.__getitem__, default=self._root).add_op(op)
        else:
            (self._body(scope[-1]) if scope else self._root).add_op(op)
        return op.results

    def _formula(self, formula: Poly, result: Attribute) -> Sequence[SSAValue]:
        inputs = _inputs(formula)
        names = {x: f"x{n}" for n, x in enumerate(inputs)}

        def name(atom: Atom) -> str | None:
            if atom.op == "coordinate":
                return f"i{atom.label}"
            return names.get(atom.label if atom.op == "value" else atom.poly)

        text, operands = (
            IndexFormula.parse(spell(formula, name)),
            [self._made[x][0] for x in inputs],
        )
        return self._place(tile.IndexOp.of(operands, [result], text))

    def _number(self, p: Poly) -> Sequence[SSAValue]:
        if not p.terms:
            return self._place(arith.ConstantOp(IntegerAttr(p.constant, INDEX)))
        if (atom := p.atom) is None or atom.args or atom.op == "value":
            return self._formula(p, INDEX)
        if atom.op == "counter":
            return self._body(atom.label).args[:1]
        if atom.op == "argument":
            return [self._arguments[atom.label]]
        op = tile.BlockIdOp if atom.op == "block" else tile.GridSizeOp
        return self._place(op.of((), [INDEX], tile.Axis("xyz".index(atom.label[-1]))))

    def condition(self, p: Poly) -> SSAValue:
        for item in _inputs(p):
            self.emit(item)
        return self._formula(p, i1)[0]

    def _loop(self, loop: Rolled) -> Sequence[SSAValue]:
        variables, body, made = self._variables(loop), self._body(loop), self._made
        body.add_op(scf.YieldOp(*(made[x.following][0] for x in variables)))
        bounds = made[ZERO][0], made[loop.bound][0], made[ONE][0]
        op = scf.ForOp(*bounds, [made[x.start][0] for x in variables], body)
        return self._place(op, loop.parent)

    def _make(self, item: _Item) -> Sequence[SSAValue]:
        if isinstance(item, Poly):
            return self._number(item)
        if isinstance(item, Rolled):
            return self._loop(item)
        if carried := self._roles.get(item):
            place, loop = self._variables(carried.loop).index(carried), carried.loop
            values = self._made[loop] if item is carried.result else self._body(loop).args[1:]
            return [values[place]]
        if item.same:
            return self._made[item.same]
        if item.op is None:
            return [self._arguments[item.name]]
        if item.op is tile.IndexOp and isinstance(formula := item.operands[0], Poly):
            return self._formula(formula, _type_of(item))
        operands = [self._made[x][0] for x in item.operands]
        at = ptx.PositionAttr(ptx.position(item.source)) if item.source else ptx.NOWHERE
        op = item.op.of(operands, [_type_of(item)] if item.element else [], *item.properties, at=at)
        return self._place(op, next((x.scope for x in self._effects if x.write is item), None))


def _type_of(value: Value) -> Attribute:
    if value.op is tile.StridedViewOp:
        return tile.StridedType((len(value.shape), value.element))
    return tile.block_type(value.element, value.shape)
