"""Finds the ops that make up an idiom, and wraps them in the op that names it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.traits import is_side_effect_free

from ...analyses.program.denotation import Denotation
from ...analyses.program.functions import outside_operands
from ...dialects import tile
from ...dialects.ptx.position import position
from ...dialects.tile.formula import Operator, operator

Rearranging = tile.ReshapeOp | tile.PermuteOp | tile.BroadcastOp | tile.TakeOp | tile.ConcatOp


def step_of(op: Operation | Block) -> Operator | None:
    """Return what a map does. While idioms are named, each has one step."""
    return operator(op.formula.data.steps[-1].mnemonic) if isinstance(op, tile.MapOp) else None


def does(op: Operation | Block, *opcodes: str) -> bool:
    return (step := step_of(op)) is not None and step.opcode in opcodes


def is_named(op: Operation) -> bool:
    return isinstance(op.parent_op(), tile.GroupOp)


def cone(
    values: Iterable[SSAValue], block: Block | None, enters: Callable[[SSAValue], bool]
) -> set[Operation]:
    """Return the ops of a block that values come from, going back through what `enters` accepts."""
    found: set[Operation] = set()
    work = list(values)
    while work:
        op = (value := work.pop()).owner
        fresh = isinstance(op, Operation) and op.parent is block and op not in found
        if fresh and isinstance(op, Operation) and tile.is_block_tile(value) and enters(value):
            found.add(op)
            work += outside_operands(op)
    return found


def downstream(values: Iterable[SSAValue], ops: Collection[Operation]) -> set[Operation]:
    """Return those of some ops of one block that depend on the values, by way of each other."""
    reached, found = set(values), set[Operation]()
    for op in in_order(ops):
        if not reached.isdisjoint(outside_operands(op)):
            found.add(op)
            reached.update(op.results)
    return found


def in_order(ops: Collection[Operation]) -> list[Operation]:
    block = next((op.parent for op in ops), None)
    return [op for op in block.ops if op in ops] if block else []


def escaping(ops: Collection[Operation]) -> list[SSAValue]:
    """Return the results of some ops that others use."""
    inside = {inner for op in ops for inner in op.walk()}
    results = (value for op in in_order(ops) for value in op.results)
    return [value for value in results if any(use.operation not in inside for use in value.uses)]


def _gather(ordered: list[Operation]) -> InsertPoint | None:
    """Find a place after all that the ops use and before all their users, moving what is pure."""
    between, op = list[Operation](), ordered[0]
    while op is not ordered[-1]:
        assert op.next_op is not None
        between.append(op := op.next_op)
    others = [op for op in between if op not in ordered]
    waiting = in_order(downstream((x for op in ordered for x in op.results), others))
    needed = {x.owner for op in ordered for x in outside_operands(op)}
    if not needed.isdisjoint(waiting):
        return None
    if all(map(is_side_effect_free, waiting)):
        for op in reversed(waiting):
            op.detach()
            assert ordered[-1].parent is not None
            ordered[-1].parent.insert_op_after(op, ordered[-1])
        return InsertPoint.before(ordered[-1])
    return (
        InsertPoint.before(waiting[0])
        if needed.isdisjoint(others[others.index(waiting[0]) :])
        else None
    )


def wrap(
    ops: Collection[Operation],
    kind: type[tile.IdiomOp],
    meaning: tile.Meaning,
    rewriter: PatternRewriter,
) -> dict[SSAValue, SSAValue]:
    """Move ops into an idiom. Return each result's old value, or none if they cannot move."""
    ordered = in_order(ops)
    if not ordered or (place := _gather(ordered)) is None:
        return {}
    outputs, inside = escaping(ops), {inner for op in ops for inner in op.walk()}
    located = [op for op in inside if isinstance(op, tile.TileOp) and position(op).line]
    located.sort(key=position)
    lines = tuple(position(op).line for op in located[:1] + located[-1:])
    body = Block()
    group = kind.of(
        [], [x.type for x in outputs], replace(meaning, lines=lines), regions=[Region(body)]
    )
    group.at = located[0].at if located else group.at
    rewriter.insert(group, place)
    for old, new in zip(outputs, group.results, strict=True):
        new.name_hint, old.name_hint = old.name_hint, None
        old.replace_uses_with_if(new, lambda use: use.operation not in inside)
    for op in ordered:
        op.detach()
    body.add_ops([*ordered, tile.YieldOp.of(outputs, [])])
    return dict(zip(group.results, outputs, strict=True))


def suggest_name(value: SSAValue, name: str) -> None:
    if not value.name_hint and isinstance(value.owner, Operation):
        value.name_hint = name


@dataclass
class IdiomPattern(RewritePattern):
    """Matches by what values mean, and keeps that up to date."""

    meaning: Denotation

    def wrap(
        self,
        ops: Collection[Operation],
        kind: type[tile.IdiomOp],
        meaning: tile.Meaning,
        rewriter: PatternRewriter,
    ) -> bool:
        results = wrap(ops, kind, meaning, rewriter)
        for new, old in results.items():
            self.meaning.alias(new, old)
        return bool(results)
