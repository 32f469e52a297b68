"""After raising: single steps fuse into formulas, and ops group into idioms and epilogues."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from xdsl.ir import Block, Operation, Region, SSAValue

from ...analyses.idioms.idiom import Idiom
from ...dialects import ptx, tile
from ...dialects.tile.formula import Formula, Input, Step, Term, operator
from ..cleanup.dead_code import erase_with_dead_inputs

_GROUPED = (
    tile.FormulaOp, tile.ViewOp, tile.TransposeOp, tile.SplatOp, tile.FromRegistersOp,
    tile.ToRegistersOp, tile.IdiomOp,
)  # fmt: skip


def _is_arithmetic(op: Operation) -> bool:
    return isinstance(op, tile.FormulaOp | tile.TransposeOp | tile.IdiomOp)


def runs(function: ptx.FuncOp) -> list[list[Operation]]:
    """The stretches of tile ops that compute something, without GEMMs, loads and stores."""
    found: list[list[Operation]] = []
    for grouped, ops in groupby(function.operations(), lambda op: isinstance(op, _GROUPED)):
        if grouped and any(map(_is_arithmetic, run := list(ops))):
            found.append(run)
    return found


def _users(op: Operation) -> Iterator[Operation]:
    return (use.operation for result in op.results for use in result.uses)


def _conversion(op: Operation) -> tuple[int, int] | None:
    """The widths before and after, if this map is one conversion of a tile."""
    if isinstance(op, tile.MapOp) and len(steps := op.formula.data.steps) == 1 == len(op.inputs):
        source = op.inputs[0]
        converts = operator(steps[0].mnemonic).opcode in ("cvt", "widen") and tile.is_tile(source)
        if converts and tile.layout_of(source) == tile.layout_of(op.result):
            return tile.tile_of(source).bits, steps[0].width
    return None


class Grouping:
    def __init__(self, idiom: dict[Operation, Idiom], lines: dict[Operation, list[int]]):
        self.idiom, self.lines = idiom, lines

    def _replace(self, ops: Sequence[Operation], new: tile.TileOp) -> None:
        """Of `ops`, only the last has users elsewhere."""
        last = ops[-1]
        assert last.parent is not None
        last.parent.insert_op_before(new, last)
        last.results[0].replace_all_uses_with(new.results[0])
        new.at = ptx.PositionAttr(min(ptx.position(op) for op in ops))
        self.lines[new] = [line for op in ops for line in self.lines.pop(op, ())]
        if ops[0] in self.idiom:
            self.idiom[new] = self.idiom[ops[0]]
        erase_with_dead_inputs(ops)

    def fuse(self, run: list[Operation]) -> None:
        """A map joins its users if they all end up in one formula. Packs stay apart."""
        inside = set(run)
        root: dict[Operation, Operation] = {}
        members: dict[Operation, list[tile.MapOp]] = {}
        for op in reversed(run):
            if not isinstance(op, tile.MapOp):
                continue
            targets = {root.get(user) for user in _users(op)}
            target = targets.pop() if len(targets) == 1 else None
            before, after = _conversion(op) or (0, 0)
            joins = target and self.idiom.get(target) is self.idiom.get(op) and before != 8
            if target and joins:
                root[op] = target
                members[target].append(op)
            else:
                members[op] = [op]
                if not _ends_in_pack(op, before, after) and before != 8:
                    root[op] = op
        for maps in members.values():
            if len(maps) > 1:
                self._replace(maps[::-1], _fused(maps[::-1]))
            elif (widths := _conversion(maps[0])) and widths[0] != widths[1]:
                op, kind = maps[0], tile.PackOp if widths[0] > widths[1] else tile.UnpackOp
                user = op.result.get_user_of_unique_use()
                ops = [op, user] if isinstance(user, tile.RelayoutOp) and user in inside else [op]
                self._replace(ops, kind.of(op.inputs, ops[-1].result_types, op.formula.data))

    def name_idioms(self, run: list[Operation]) -> None:
        """Wraps the ops of each idiom that can move down to its last op."""
        taken: set[Operation] = set()
        for index in reversed(range(len(run))):
            if (last := run[index]) in taken or (idiom := self.idiom.get(last)) is None:
                continue
            members, passed = {last: None}, set[Operation]()
            for op in reversed(run[:index]):
                users = set(_users(op))
                helps = not _is_arithmetic(op) and bool(users) and users <= members.keys()
                helps = helps and isinstance(op, tile.BroadcastOp | tile.RelayoutOp)
                if (self.idiom.get(op) is idiom or helps) and passed.isdisjoint(users):
                    members[op] = None
                else:
                    passed.add(op)
            taken.update(members)
            facts = tuple(idiom.facts.items())
            axis = -1 if idiom.axis is None else idiom.axis
            meaning = tile.Meaning(idiom.kind, axis, idiom.width or 0, facts)
            kind = tile.SoftmaxOp if idiom.kind.endswith("softmax") else tile.NormOp
            _wrap(list(members)[::-1], tile.ActivationOp if idiom.axis is None else kind, meaning)


def _ends_in_pack(op: Operation, before: int, after: int) -> bool:
    """Whether a conversion that ends a formula makes an operand, or bytes."""
    operand = any(
        isinstance(user, tile.ProductOp | tile.RelayoutOp | tile.SliceOp) for user in _users(op)
    )
    return after < before and (after == 8 or operand)


def _fused(maps: Sequence[tile.MapOp]) -> tile.MapOp:
    steps: list[Step] = []
    terms: dict[SSAValue, Term] = {}
    inputs: list[SSAValue] = []
    for op in maps:
        for value in op.inputs:
            if value not in terms:
                terms[value] = Input(len(inputs))
                inputs.append(value)
        terms[op.result] = op.formula.data.appended_to(steps, [terms[value] for value in op.inputs])
    return tile.MapOp.of(inputs, maps[-1].result_types, Formula.of(steps))


def _wrap(ops: Sequence[Operation], kind: type[tile.GroupOp], *data: object) -> None:
    inside = {nested for op in ops for nested in op.walk()}
    outer_uses = {
        result: uses
        for op in ops
        for result in op.results
        if (uses := [use for use in result.uses if use.operation not in inside])
    }
    at = ptx.PositionAttr(min(ptx.position(op) for op in ops if _is_arithmetic(op)))
    body = Block()
    group = kind.of([], [v.type for v in outer_uses], *data, at=at, regions=[Region(body)])
    assert ops[-1].parent is not None
    ops[-1].parent.insert_op_after(group, ops[-1])
    for op in ops:
        op.detach()
    body.add_ops([*ops, tile.YieldOp.of(list(outer_uses), [])])
    for uses, result in zip(outer_uses.values(), group.results, strict=True):
        for use in uses:
            use.operation.operands[use.index] = result


def name_epilogues(function: ptx.FuncOp) -> None:
    """Wraps each run of arithmetic that goes on from a GEMM's result."""
    after_gemm: set[Operation] = set()
    for op in function.walk():
        if isinstance(op, tile.ProductOp) or any(v.owner in after_gemm for v in op.operands):
            after_gemm.add(op)
            if isinstance(op, tile.YieldOp) and (parent := op.parent_op()):
                after_gemm.add(parent)
        if isinstance(op, ptx.TerminatorOp) and op in after_gemm:
            for block, values in op.edges:
                for argument, value in zip(block.args, values, strict=True):
                    if value.owner in after_gemm:
                        after_gemm.update(use.operation for use in argument.uses)
    for run in runs(function):
        if not after_gemm.isdisjoint(run):
            last = max(n for n, op in enumerate(run) if _is_arithmetic(op))
            _wrap(run[: last + 1], tile.EpilogueOp)
