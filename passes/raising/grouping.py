"""After raising: single steps fuse into formulas, and ops group into idioms and epilogues."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from xdsl.ir import Block, Operation, Region, SSAValue

from ...analyses.cfg.control_flow import passed_to
from ...analyses.idioms.tile_flow import ARITHMETIC, line_range
from ...dialects import ptx, tile
from ...dialects.bulk import operations
from ...dialects.tile.formula import Formula, Input, Step, Term, operator
from ..cleanup.dead_code import erase_with_dead_inputs

_COMPUTING = (*ARITHMETIC, tile.IdiomOp)
_GROUPED = (
    *_COMPUTING, tile.ViewOp, tile.ConcatOp, tile.SplatOp, tile.FromRegistersOp, tile.ToRegistersOp,
)  # fmt: skip


def _is_arithmetic(op: Operation) -> bool:
    return isinstance(op, _COMPUTING)


def runs(blocks: Iterable[Block]) -> list[list[Operation]]:
    """List the runs of adjacent tile ops that compute something, without GEMMs and accesses."""
    found: list[list[Operation]] = []
    for block in blocks:
        for grouped, ops in groupby(operations([block]), lambda op: isinstance(op, _GROUPED)):
            if grouped and any(map(_is_arithmetic, run := list(ops))):
                found.append(run)
    return found


def record_last_line(op: tile.TileOp, line: int) -> None:
    if line > ptx.position(op).line:
        op.raised_from = tile.OriginAttr(tile.Origin(last_line=line))


def _users(op: Operation) -> Iterator[Operation]:
    return (use.operation for result in op.results for use in result.uses)


def _conversion(op: Operation) -> tuple[int, int] | None:
    """Return the widths before and after, if this map is one conversion of a tile."""
    if isinstance(op, tile.MapOp) and len(steps := op.formula.data.steps) == 1 == len(op.inputs):
        source = op.inputs[0]
        converts = operator(steps[0].mnemonic).opcode in ("cvt", "widen") and tile.is_tile(source)
        if converts and tile.layout_of(source) == tile.layout_of(op.result):
            return tile.tile_of(source).bits, steps[0].width
    return None


def fuse(run: Sequence[Operation], meanings: dict[Operation, tile.Meaning]) -> None:
    """Merge each map into its users, if they all end up in one formula. Packs stay apart."""

    def substitute(ops: Sequence[Operation], new: tile.TileOp) -> None:
        """Of `ops`, only the last has users elsewhere."""
        last = ops[-1]
        assert last.parent is not None
        last.parent.insert_op_before(new, last)
        last.results[0].replace_all_uses_with(new.results[0])
        new.at = ptx.PositionAttr(min(ptx.position(op) for op in ops))
        record_last_line(new, max(line_range(op)[1] for op in ops if _is_arithmetic(op)))
        if ops[0] in meanings:
            meanings[new] = meanings[ops[0]]
        erase_with_dead_inputs(ops)

    inside = set(run)
    root: dict[Operation, Operation] = {}
    members: dict[Operation, list[tile.MapOp]] = {}
    for op in reversed(run):
        if not isinstance(op, tile.MapOp):
            continue
        targets = {root.get(user) for user in _users(op)}
        target = targets.pop() if len(targets) == 1 else None
        before, after = _conversion(op) or (0, 0)
        if target and meanings.get(target) is meanings.get(op) and before != 8:
            root[op] = target
            members[target].append(op)
        else:
            members[op] = [op]
            if not _ends_in_pack(op, before, after) and before != 8:
                root[op] = op
    for maps in members.values():
        if len(maps) > 1:
            substitute(maps[::-1], _fused(maps[::-1]))
        elif (widths := _conversion(maps[0])) and widths[0] != widths[1]:
            op, kind = maps[0], tile.PackOp if widths[0] > widths[1] else tile.UnpackOp
            user = op.result.get_user_of_unique_use()
            ops = [op, user] if isinstance(user, tile.RelayoutOp) and user in inside else [op]
            substitute(ops, kind.of(op.inputs, ops[-1].result_types, op.formula.data))


def name_idioms(run: Sequence[Operation], meanings: Mapping[Operation, tile.Meaning]) -> None:
    """Wrap the ops of each idiom that can move down to its last op, and mark near misses."""
    taken: set[Operation] = set()
    for index in reversed(range(len(run))):
        if (last := run[index]) in taken or (meaning := meanings.get(last)) is None:
            continue
        if meaning.fault:
            last.attributes[tile.NEAR_MISS] = tile.MeaningAttr(meaning)
            continue
        members, passed = {last: None}, set[Operation]()
        for op in reversed(run[:index]):
            users = set(_users(op))
            helps = isinstance(op, tile.BroadcastOp | tile.RelayoutOp) and bool(users)
            helps = helps and users <= members.keys()
            if (meanings.get(op) is meaning or helps) and passed.isdisjoint(users):
                members[op] = None
            else:
                passed.add(op)
        taken.update(members)
        kind = tile.SoftmaxOp if meaning.kind.endswith("softmax") else tile.NormOp
        _wrap(list(members)[::-1], tile.ActivationOp if meaning.axis < 0 else kind, meaning)


def _ends_in_pack(op: Operation, before: int, after: int) -> bool:
    """Return whether a conversion that ends a formula makes an operand, or bytes."""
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


def name_epilogues(function: ptx.FuncOp, staged: Mapping[ptx.Position, int]) -> None:
    """
    Wrap each run of arithmetic that goes on from a GEMM's result. `staged` gives the GEMM whose
    result the load at each position reads back from shared memory.
    """
    work: list[SSAValue] = []
    for op in function.operations():
        if isinstance(op, tile.FromRegistersOp | tile.LoadOp) and staged:
            sources = [v.owner for v in op.operands] if op.name != tile.LoadOp.name else [op]
            gemms = {staged.get(ptx.position(x)) for x in sources if isinstance(x, Operation)}
            if len(gemms) == 1 and (gemm := gemms.pop()):
                op.raised_from = tile.OriginAttr(replace(tile.origin_of(op), result_of=gemm))
                work += op.results
        elif isinstance(op, tile.ProductOp):
            work += op.results
    seen, after_gemm = set(work), set[Operation]()
    while work:
        for use in work.pop().uses:
            user = use.operation
            after_gemm.add(user)
            onward = list[SSAValue](user.results)
            if (group := user.parent_op()) and isinstance(user, tile.YieldOp):
                after_gemm.add(group)
                onward += group.results
            elif argument := passed_to(user, use.index):
                onward.append(argument)
            work += (value for value in onward if value not in seen)
            seen.update(onward)
    for run in runs(function.body.blocks):
        if not after_gemm.isdisjoint(run):
            last = max(n for n, op in enumerate(run) if _is_arithmetic(op))
            _wrap(run[: last + 1], tile.EpilogueOp)
