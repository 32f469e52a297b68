"""
The protocol around wgmma (ISA 9.7.15.7), and operands that cannot be meant.

A fault is an error only if no path through the kernel avoids it, since some paths are never taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import passed_to, terminator
from ..gemm.chains import uncopied
from ..memory.descriptors import descriptor_operands
from ..symbolic.addresses import Addresses
from .finding import Finding

_ISSUED, _DONE, _MOST_GROUPS = -1, -2, 8
"""A multiply's state is one of the first two, or the number of groups committed after its own."""


def _is(op: Operation, word: str) -> bool:
    """A call may do anything."""
    if not isinstance(op, ptx.InstructionOp):
        return False
    return op.opcode == "call" or (op.opcode == "wgmma" and word in op.modifiers)


def _is_multiply(op: Operation) -> bool:
    return isinstance(op, ptx.WgmmaOp) and "mma_async" in op.modifiers


def _after(state: int, op: Operation) -> int:
    if state == _DONE or (_is(op, "commit_group") and _is(op, "wait_group")):
        return _DONE
    if _is(op, "commit_group"):
        return min(state + 1, _MOST_GROUPS)
    if state != _ISSUED and isinstance(op, ptx.WgmmaOp) and _is(op, "wait_group"):
        allowed = op.sources[0] if op.sources and isinstance(op.sources[0], int) else 0
        return _DONE if state >= min(allowed, _MOST_GROUPS) else state
    return state


def _users(multiply: Operation) -> set[Operation]:
    """What reads the results, through copies and branches."""
    users: set[Operation] = set()
    work: list[SSAValue] = list(multiply.results)
    seen = set(work)
    for value in work:
        for use in value.uses:
            op, onward = use.operation, passed_to(use.operation, use.index)
            if isinstance(op, ptx.MovOp) and op.copied is not None:
                onward = op.results[0]
            if onward is None:
                users.add(op)
            elif onward not in seen:
                seen.add(onward)
                work.append(onward)
    return users


class WgmmaChecks:
    def __init__(self, addresses: Addresses):
        self.addresses = addresses
        self.multiplies = [
            op
            for op in addresses.function.operations()
            if isinstance(op, ptx.WgmmaOp) and op.multiply and addresses.threads(op).any()
        ]
        self.users: dict[Operation, set[Operation]] = {op: _users(op) for op in self.multiplies}

    def findings(self) -> Iterator[Finding]:
        for op in self.multiplies:
            yield from self._descriptors(op)
            yield from self._discarded(op)
            # A function may leave the rest to its caller.
            if self.addresses.function.is_entry:
                yield from self._fence(op)
                yield from self._completion(op)

    @cached_property
    def _touches(self) -> dict[Operation, set[Operation]]:
        """
        What SSA hides: a write to an accumulator's register, known by its name, and a copy of some
        accumulators. A copy of them all is how compilers rename them.
        """
        named: dict[str | None, list[Operation]] = defaultdict(list)
        for op in self.addresses.function.operations():
            if isinstance(op, ptx.InstructionOp) and not _is_multiply(op):
                for result in op.results:
                    named[result.name_hint].append(op)
        found: dict[Operation, set[Operation]] = {}
        for multiply in self.multiplies:
            results = multiply.results
            copies = {
                u.operation for r in results for u in r.uses if isinstance(u.operation, ptx.MovOp)
            }
            found[multiply] = {op for r in results if r.name_hint for op in named[r.name_hint]}
            found[multiply] |= copies if len(copies) < len(results) else set()
        return found

    @cached_property
    def _events(self) -> dict[Block, list[Operation]]:
        users = set[Operation]().union(*self.users.values(), *self._touches.values())
        return {
            block: [op for op in block.ops if op in users or op.name in ("ptx.wgmma", "ptx.call")]
            for block in self.addresses.flow.blocks
        }

    def _states(self, start: Operation, fences: bool) -> dict[Operation | None, set[int]]:
        """
        For what follows `start` before it runs again, the states in which that may be reached; None
        is the kernel's end. With `fences`, a fence is what makes the state `_DONE`.
        """
        order, home = self.addresses.order, start.parent
        assert home is not None
        found: dict[Operation | None, set[int]] = defaultdict(set)
        work, seen = [(home, _ISSUED, order[start])], set[tuple[Block, int]]()
        while work:
            block, state, after = work.pop()
            for op in self._events[block]:
                if order[op] > after:
                    found[op].add(state)
                    state = (_DONE if _is(op, "fence") else state) if fences else _after(state, op)
                    if op is start:
                        break
            else:
                successors = terminator(block).successors
                if not successors:
                    found[None].add(state)
                fresh = {(successor, state) for successor in successors} - seen
                seen |= fresh
                work += [(successor, state, -1) for successor, state in fresh]
        return found

    def _descriptors(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        for role, operand in descriptor_operands(op).items():
            unset = isinstance(source := uncopied(operand), SSAValue) and isinstance(
                source.owner, ptx.UndefOp
            )
            if unset or self.addresses.value(operand).integer == 0:
                state = "is never set" if unset else "is zero"
                message = f"the descriptor of {role.upper()} {state}, so it describes no matrix"
                yield Finding("null_descriptor", "error", op.line, message)

    def _discards(self, op: Operation) -> bool:
        return isinstance(op, ptx.WgmmaOp) and self.addresses.value(op.scale_d).integer == 0

    def _discarded(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        if not self._discards(op):
            users = self.users[op]
            if users and all(_is_multiply(u) and self._discards(u) and u is not op for u in users):
                later = min(ptx.position(user).line for user in users)
                message = f"scale-d is zero, which discards the unread result of line {op.line}"
                if not self.addresses.loops_around(op):
                    yield Finding("discarded_accumulator", "error", later, message)
            return
        loops = self.addresses.loops_around(op)
        count = self.addresses.trips(loops[0]) if loops else None
        if not loops or (count is not None and count.integer == 1):
            return
        chain: list[Operation] = [op]
        for link in chain:
            for user in self.users.get(link, ()):
                if user.parent not in loops[0].blocks or user in chain:
                    continue
                if not _is_multiply(user):
                    return
                chain += [user] * (not self._discards(user))
        message = "scale-d is zero in a loop that never reads the result: only the last trip counts"
        yield Finding("discarded_accumulator", "error", op.line, message)

    @cached_property
    def _from_start(self) -> dict[Operation | None, set[int]]:
        first = self.addresses.flow.order[0].first_op
        assert first is not None
        found = self._states(first, fences=True)
        return {op: {_DONE} for op in found} if _is(first, "fence") else found

    def _fence(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        if _DONE not in self._from_start.get(op, {_DONE}):
            yield Finding("wgmma_missing_fence", "error", op.line, "no wgmma.fence comes before it")
            return
        registers = (*op.c, *op.a) if len(op.a) > 1 else op.c
        sources = [uncopied(register) for register in registers]
        writers = [
            source.owner
            for source in sources
            if isinstance(source, SSAValue) and not isinstance(source, BlockArgument)
            if isinstance(source.owner, ptx.InstructionOp) and not _is_multiply(source.owner)
        ]
        writer = max(writers, key=self.addresses.order.__getitem__, default=None)
        if writer and _DONE not in self._states(writer, fences=True).get(op, {_DONE}):
            message = f"line {writer.line} writes its registers, with no wgmma.fence since"
            yield Finding("wgmma_missing_fence", "warning", op.line, message)

    def _completion(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        states = self._states(op, fences=False)
        ever = set[int]().union(*states.values())
        touching = self.users[op] | self._touches[op]
        readers = [user for user in touching if not _is_multiply(user) and user in states]
        early = [user for user in readers if _DONE not in states[user]]
        first = min(early, key=self.addresses.order.__getitem__, default=None)
        if ever <= {_ISSUED}:
            message = "no wgmma.commit_group follows it, so no wait covers it"
            yield Finding("wgmma_missing_commit", "error", op.line, message)
        elif _DONE not in ever and not any(o and _is(o, "wait_group") for o in states):
            message = "no wgmma.wait_group follows its commit"
            yield Finding("wgmma_missing_wait", "error", op.line, message)
        elif first is not None:
            message = f"this touches accumulators before a wait covers the wgmma at line {op.line}"
            yield Finding("accumulator_in_flight", "error", ptx.position(first).line, message)
