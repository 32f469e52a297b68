"""
Splits code at barriers, waits, stores and the like.

`boundary_of` classifies an op once. Each client names the classes that matter to it, and
`number_intervals` splits there. `barrier_intervals` follows the control flow instead of the text.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from enum import IntFlag, auto
from functools import cache
from typing import TypeGuard

from xdsl.ir import Operation

from ...dialects import ptx
from ...dialects.mnemonics import parse_mnemonic

_MOST_INTERVALS = 1000


class Boundary(IntFlag):
    """The ways in which an op separates what precedes it from what follows. Each op has one."""

    NONE = 0
    BRANCH = auto()
    EXIT = auto()
    CALL = auto()
    """A call, or an instruction whose effects are unknown."""
    BARRIER = auto()
    """A named barrier or a cluster's."""
    WARP_BARRIER = auto()
    WAIT = auto()
    """A wait for asynchronous copies, for an mbarrier or for another grid."""
    WGMMA_ISSUE = auto()
    """An unguarded wgmma of known shape, whose results are not ready until it is waited for."""
    WGMMA_SYNC = auto()
    """Any other wgmma instruction."""
    GLOBAL_ATOMIC = auto()
    """An atomic, volatile or otherwise ordered access to global memory."""
    FENCE = auto()
    """Any other ordered instruction: fences, asynchronous copies and the remaining atomics."""
    GLOBAL_STORE = auto()
    STORE = auto()
    """A plain store that may be to shared or local memory."""

    SYNCHRONISATION = CALL | BARRIER | WARP_BARRIER | WAIT
    """After one of these, a thread may see what others have written."""
    SHARED_UPDATE = SYNCHRONISATION | FENCE | STORE
    """After one of these, shared or local memory may hold something else."""
    SCHEDULING = BRANCH | EXIT | SYNCHRONISATION | WGMMA_SYNC | GLOBAL_ATOMIC | FENCE
    """Arithmetic must not move across these."""
    ANY = SCHEDULING | WGMMA_ISSUE | GLOBAL_STORE | STORE


@cache
def _classify(mnemonic: str, space: str | None, effects: ptx.Effect) -> Boundary:
    opcode, modifiers, *_ = parse_mnemonic(mnemonic)
    if ptx.Effect.EXIT in effects:
        return Boundary.CALL if effects == ptx.Effect.ANY else Boundary.EXIT
    if ptx.Effect.ORDER not in effects:
        if ptx.Effect.WRITE not in effects:
            return Boundary.NONE
        return Boundary.GLOBAL_STORE if space == "global" else Boundary.STORE
    if opcode in ("bar", "barrier"):
        return Boundary.WARP_BARRIER if "warp" in modifiers else Boundary.BARRIER
    if opcode == "wgmma":
        return Boundary.WGMMA_SYNC
    if "wait" in mnemonic:
        return Boundary.WAIT
    return Boundary.GLOBAL_ATOMIC if space == "global" else Boundary.FENCE


def boundary_of(op: Operation) -> Boundary:
    if not isinstance(op, ptx.InstructionOp):
        return Boundary.BRANCH if isinstance(op, ptx.TerminatorOp) else Boundary.NONE
    if (form := op.form).is_pure:
        return Boundary.NONE
    if isinstance(op, ptx.WgmmaOp) and op.multiply and op.guard is None:
        return Boundary.WGMMA_ISSUE
    return _classify(form.mnemonic, form.space, form.effects)


def is_boundary(op: Operation, kinds: Boundary) -> bool:
    return (kind := boundary_of(op)) is not Boundary.NONE and kind in kinds


def is_named_barrier(op: Operation) -> TypeGuard[ptx.InstructionOp]:
    if not isinstance(op, ptx.InstructionOp):
        return False
    return boundary_of(op) is Boundary.BARRIER and "cluster" not in op.modifiers


def number_intervals(ops: Iterable[Operation], kinds: Boundary) -> dict[Operation, int]:
    """Map each op to the number of boundaries of these kinds that precede it in the sequence."""
    numbers: dict[Operation, int] = {}
    count = 0
    for op in ops:
        numbers[op] = count
        count += is_boundary(op, kinds)
    return numbers


def barrier_intervals(
    function: ptx.FuncOp, barriers: Collection[Operation]
) -> tuple[list[set[Operation]], int]:
    """
    Return, for each number of block-wide `barriers` passed, the ops that some thread may then run.

    Warps may meet at different instructions, so all paths count. Loops make the list periodic: the
    second result is the index from which it repeats.
    """
    intervals: list[set[Operation]] = []
    seen: dict[frozenset[Operation | None], int] = {}
    starts = frozenset([function.body.blocks[0].first_op])
    while starts not in seen:
        if len(intervals) == _MOST_INTERVALS:
            return [set(function.operations())], 0
        seen[starts] = len(intervals)
        intervals.append(reached := set())
        work, following = list(starts), set[Operation | None]()
        while work:
            if (op := work.pop()) is None or op in reached:
                continue
            reached.add(op)
            if op in barriers:
                following.add(op.next_op)
                if isinstance(op, ptx.InstructionOp) and op.guard is None:
                    continue
            work += [op.next_op, *(block.first_op for block in op.successors)]
        starts = frozenset(following)
    return intervals, seen[starts]
