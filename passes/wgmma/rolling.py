"""
Rolls repeated stages up into a loop.

Unrolled code runs once, so every instruction of it comes from beyond the instruction cache. Once
the multiplies are fast, that is what a kernel waits for most.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ...dialects import ptx
from ..cleanup.building import fresh_args
from .instructions import repeat_with
from .target import SM90

Body = list[Operation]


@dataclass(frozen=True)
class _Step:
    """How an iteration follows from the one before."""

    sources: tuple[Hashable, ...]
    """For each operand, the value if it is invariant, or else the iteration and op that make it."""
    strides: tuple[tuple[int, int, int], ...]
    """The constants that change: an op's index, an operand's index, and the increment."""


@dataclass(frozen=True)
class _Run:
    iterations: list[Body]
    step: _Step

    @property
    def saving(self) -> int:
        return (len(self.iterations) - 1) * len(self.iterations[0])


def roll_up(cuts: Sequence[Operation]) -> None:
    """Turn repeats into loops. An iteration may end after any of `cuts`, ops of one block."""
    pieces = [list(_after(first, last)) for first, last in pairwise(cuts)]
    while pieces:
        periods = range(1, SM90.longest_period + 1)
        runs = (run for period in periods for run in _runs(pieces, period))
        best = max(runs, key=lambda run: run.saving, default=None)
        if best is None or best.saving < SM90.least_rolling_saving:
            return
        rolled = {op for iteration in best.iterations for op in iteration}
        pieces = [[] if rolled.issuperset(piece) else piece for piece in pieces]
        _make_loop(best)


def _after(first: Operation, last: Operation) -> Iterator[Operation]:
    op = first
    while op is not last and (op := op.next_op) is not None:
        if not isinstance(op, ptx.DirectiveOp):
            yield op


def _runs(pieces: list[Body], period: int) -> Iterator[_Run]:
    for phase in range(period):
        groups = [pieces[n : n + period] for n in range(phase, len(pieces) - period + 1, period)]
        iterations = [
            [op for piece in group for op in piece] if all(group) else [] for group in groups
        ]
        run: _Run | None = None
        for before, after in pairwise(iterations):
            step = _step(before, after)
            if run is not None and step == run.step:
                run.iterations.append(after)
                continue
            if run is not None:
                yield run
            run = None if step is None else _Run([before, after], step)
        if run is not None:
            yield run


def _stride(op: ptx.InstructionOp, before: ptx.Operand, after: ptx.Operand) -> int | None:
    """Return the difference of two constants, if a register could take their place."""
    if isinstance(before, ptx.Address) and isinstance(after, ptx.Address):
        alike = replace(before, offset=after.offset) == after and not before.extra
        is_register = not isinstance(before.base, ptx.Symbol | int)
        return after.offset - before.offset if alike and is_register else None
    plain = op.opcode in ("add", "or", "mov") and op.modifiers == op.types
    if isinstance(before, int) and isinstance(after, int) and plain:
        return after - before if op.types[0][1:] in ("32", "64") else None
    return None


def _strides(before: Body, after: Body) -> tuple[tuple[int, int, int], ...] | None:
    strides: list[tuple[int, int, int]] = []
    for place, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.result_types != new.result_types:
            return None
        if not isinstance(old, ptx.InstructionOp) or not isinstance(new, ptx.InstructionOp):
            continue
        if old.form is new.form:
            continue
        if replace(old.form, args=new.form.args) != new.form or len(old.args) != len(new.args):
            return None
        for index, (x, y) in enumerate(zip(old.form.args, new.form.args, strict=True)):
            if x != y:
                if (stride := _stride(old, x, y)) is None or abs(stride) >= 1 << 31:
                    return None
                strides.append((place, index, stride))
    return tuple(strides)


def _step(before: Body, after: Body) -> _Step | None:
    if not before or [*map(type, before)] != [*map(type, after)]:
        return None
    if (strides := _strides(before, after)) is None:
        return None
    makers = {op: (0, place) for place, op in enumerate(before)}
    makers |= {op: (1, place) for place, op in enumerate(after)}
    if any(use.operation not in makers for op in before for x in op.results for use in x.uses):
        return None
    sources: list[Hashable] = []
    initial: dict[SSAValue, SSAValue] = {}
    for old_op, new_op in zip(before, after, strict=True):
        for old, new in zip(old_op.operands, new_op.operands, strict=True):
            if not isinstance(new, OpResult) or new.op not in makers:
                fits, source = old is new, new
            elif (source := (*makers[new.op], new.index))[0]:
                fits = old is before[source[1]].results[new.index]
            else:
                fits = initial.setdefault(new, old) is old and old.owner not in makers
                fits = fits and new.type != ptx.CARRY
            if not fits:
                return None
            sources.append(source)
    return _Step(tuple(sources), strides)


def _make_loop(run: _Run) -> None:
    """Make the last iteration the loop's body, since the code after it uses its values."""
    first, previous, body = run.iterations[0], run.iterations[-2], run.iterations[-1]
    head, following = body[0].parent, body[-1].next_op
    assert head is not None and following is not None
    rest = head.split_before(following)
    loop = head.split_before(body[0], arg_types=[i32])

    place_of = {op: place for place, op in enumerate(previous)}
    carried: dict[SSAValue, SSAValue] = {}
    initial: list[SSAValue] = []
    passed: list[SSAValue] = []
    for model, op in zip(first, body, strict=True):
        for index, value in enumerate(op.operands):
            if isinstance(value, OpResult) and value.op in place_of:
                if value not in carried:
                    carried[value] = loop.insert_arg(value.type, len(loop.args))
                    initial.append(model.operands[index])
                    passed.append(body[place_of[value.op]].results[value.index])
                op.operands[index] = carried[value]

    entry, latch = ptx.Builder(), ptx.Builder()
    start = ptx.BraOp.to((loop, [entry.value("mov.u32", 32, 0), *initial]))
    head.add_ops([*entry.ops, start])
    count = latch.value("add.s32", 32, loop.args[0], 1)
    again = latch.value("setp.lt.s32", 1, count, len(run.iterations))
    edges = ((loop, [count, *passed]), (rest, ()))
    loop.add_ops([*latch.ops, ptx.CondBraOp.to(*edges, selector=again, flags=["uni"])])
    _advance_constants(run, loop)
    assert loop.first_op is not None
    pragma = ptx.DirectiveOp.of(ptx.Directive("pragma", ('"nounroll"',)))
    loop.insert_op_before(pragma, loop.first_op)
    for op in reversed([op for iteration in run.iterations[:-1] for op in iteration]):
        head.erase_op(op)


def _advance_constants(run: _Run, loop: Block) -> None:
    """Compute each constant that differs between iterations from the loop's counter."""
    iteration = loop.args[0]
    advanced: dict[tuple[ptx.Operand, int, int], SSAValue] = {}
    by_op: dict[int, list[tuple[int, int]]] = {}
    for place, index, stride in run.step.strides:
        by_op.setdefault(place, []).append((index, stride))
    for place, strides in by_op.items():
        op, model = run.iterations[-1][place], run.iterations[0][place]
        assert isinstance(op, ptx.InstructionOp) and isinstance(model, ptx.InstructionOp)
        build, args = ptx.Builder(ptx.position(op)), fresh_args(op)
        for index, stride in strides:
            now, start = args[index], model.form.args[index]
            base = now.base if isinstance(now, ptx.Address) else start
            width = ptx.width(base if isinstance(base, SSAValue) else op.results[0])
            if (key := (base, stride, width)) not in advanced:
                multiply = "mad.wide.s32" if width == 64 else "mad.lo.s32"
                advanced[key] = build.value(multiply, width, iteration, stride, base)
            value = advanced[key]
            args[index] = replace(start, base=value) if isinstance(start, ptx.Address) else value
        new = repeat_with(build, op, args)
        loop.insert_ops_before(build.ops, op)
        for old_result, new_result in zip(op.results, new.results, strict=True):
            old_result.replace_all_uses_with(new_result)
        loop.erase_op(op)
