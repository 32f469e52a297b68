"""
The protocol around wgmma (ISA 9.7.15.7), and operands that cannot be meant.

A fault is an error only if no path through the kernel avoids it, since some paths are never taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import product

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import passed_to, terminator
from ..cfg.slices import backward_slice
from ..gemm.chains import uncopied
from ..memory.accesses import Access, accesses_of, may_overlap
from ..memory.descriptors import descriptor_operands
from ..symbolic.addresses import Addresses
from ..symbolic.thread_block import WARPGROUP
from .finding import Finding

_ISSUED, _DONE, _MOST_GROUPS = -1, -2, 8
"""A multiply's state is one of the first two, or the number of groups committed after its own."""

_Step = Callable[[int, Operation], int]
"""Gives the state after an op from the state before it."""
_States = dict[Operation | None, set[int]]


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


def _after_fence(state: int, op: Operation) -> int:
    return _DONE if _is(op, "fence") else state


def _after_proxy_fence(state: int, op: Operation) -> int:
    """Count a copy to shared memory too, since it may replace what was stored."""
    if not isinstance(op, ptx.InstructionOp):
        return state
    is_fence = op.opcode == "fence" and "proxy.async" in op.mnemonic
    is_copy = op.opcode == "cp" and "global" in op.mnemonic.partition("shared")[2]
    return _DONE if is_fence or is_copy or op.opcode == "call" else state


def _writers(registers: Iterable[ptx.Operand]) -> set[ptx.InstructionOp]:
    """Return the ops that may have computed the registers, through copies and branches."""

    def is_copy(op: ptx.InstructionOp) -> bool:
        return len(op.results) == 1 and uncopied(op.results[0]) is not op.results[0]

    owners = (value.owner for value in backward_slice(registers, is_copy, through_blocks=True))
    return {op for op in owners if isinstance(op, ptx.InstructionOp) and not is_copy(op)}


def _register_a(op: Operation) -> list[SSAValue]:
    """Return the registers of A, if the op is a multiply that does not take A by descriptor."""
    if not (isinstance(op, ptx.WgmmaOp) and _is_multiply(op) and len(op.a) > 1):
        return []
    return [x for x in op.a if isinstance(x, SSAValue)]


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
        self._known_states: dict[tuple[Operation, _Step], _States] = {}

    def findings(self) -> Iterator[Finding]:
        for op in self.addresses.function.operations() if self.multiplies else ():
            if isinstance(op, ptx.WgmmaOp):
                yield from self._partial_warpgroup(op)
        for op in self.multiplies:
            yield from self._descriptors(op)
            yield from self._discarded(op)
            # A function may leave the rest to its caller.
            if self.addresses.function.is_entry:
                yield from self._fence(op)
                yield from self._proxy_fence(op)
                yield from self._completion(op)

    @cached_property
    def _writes_by_name(self) -> dict[str | None, list[Operation]]:
        named: dict[str | None, list[Operation]] = defaultdict(list)
        for op in self.addresses.function.operations():
            if isinstance(op, ptx.InstructionOp) and not _is_multiply(op):
                for result in op.results:
                    named[result.name_hint].append(op)
        return named

    def _overwriting(self, values: Iterable[SSAValue]) -> set[Operation]:
        """Return the ops that write the registers which the source gave to these values."""
        return {op for x in values if x.name_hint for op in self._writes_by_name[x.name_hint]}

    @cached_property
    def _touches(self) -> dict[Operation, set[Operation]]:
        """
        What SSA hides: a write to an accumulator's register, known by its name, and a copy of some
        accumulators. A copy of them all is how compilers rename them.
        """
        found: dict[Operation, set[Operation]] = {}
        for multiply in self.multiplies:
            results = multiply.results
            copies = {
                u.operation for r in results for u in r.uses if isinstance(u.operation, ptx.MovOp)
            }
            found[multiply] = self._overwriting(results)
            found[multiply] |= copies if len(copies) < len(results) else set()
        return found

    @cached_property
    def _events(self) -> dict[Block, list[Operation]]:
        users = set[Operation]().union(*self.users.values(), *self._touches.values())
        users |= self._overwriting(x for op in self.multiplies for x in _register_a(op))
        ordering = ("ptx.wgmma", "ptx.call", "ptx.fence", "ptx.cp")
        return {
            block: [op for op in block.ops if op in users or op.name in ordering]
            for block in self.addresses.flow.blocks
        }

    def _states(self, start: Operation, step: _Step) -> _States:
        """
        For what follows `start` before it runs again, the states in which that may be reached; None
        is the kernel's end.
        """
        if (start, step) in self._known_states:
            return self._known_states[start, step]
        order, home = self.addresses.order, start.parent
        assert home is not None
        found = self._known_states[start, step] = defaultdict(set)
        work, seen = [(home, _ISSUED, order[start])], set[tuple[Block, int]]()
        while work:
            block, state, after = work.pop()
            for op in self._events[block]:
                if order[op] > after:
                    found[op].add(state)
                    state = step(state, op)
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
    def _from_start(self) -> _States:
        first = self.addresses.flow.order[0].first_op
        assert first is not None
        found = self._states(first, _after_fence)
        return {op: {_DONE} for op in found} if _is(first, "fence") else found

    def _fence(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        if _DONE not in self._from_start.get(op, {_DONE}):
            yield Finding("wgmma_missing_fence", "error", op.line, "no wgmma.fence comes before it")
            return
        registers = (*op.c, *_register_a(op))
        writers = sorted(_writers(registers), key=self.addresses.order.__getitem__)
        last_in_block = {x.parent: x for x in writers if not _is_multiply(x)}
        for writer in reversed(last_in_block.values()):
            if self._never_between(writer, op, _after_fence):
                message = f"line {writer.line} writes its registers, with no wgmma.fence since"
                yield Finding("wgmma_missing_fence", "warning", op.line, message)
                return

    def _never_between(self, start: Operation, end: Operation, step: _Step) -> bool:
        """Return whether paths lead from one op to the other, and `step` finishes on none."""
        return _DONE not in self._states(start, step).get(end, {_DONE})

    @cached_property
    def _shared_stores(self) -> list[Access]:
        ops = self.addresses.function.operations()
        stores = (op for op in ops if isinstance(op, ptx.StOp) or op.name == "ptx.stmatrix")
        accesses = (access for op in stores for access in accesses_of(self.addresses, op))
        return [x for x in accesses if x.space == "shared" and x.base is not None]

    def _proxy_fence(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        unfenced = [
            store
            for store in self._shared_stores
            if self._never_between(store.op, op, _after_proxy_fence)
        ]
        matrices = [x for x in accesses_of(self.addresses, op) if x.descriptor] if unfenced else []
        for store, matrix in product(unfenced, matrices):
            if self._writes_into(store, matrix):
                message = f"line {store.op.line} writes its matrix, with no fence.proxy.async since"
                yield Finding("wgmma_missing_proxy_fence", "warning", op.line, message)
                return

    def _writes_into(self, store: Access, matrix: Access) -> bool:
        """Compare the constant offsets too, since an unbounded stage index may reach anything."""
        if store.base is not matrix.base or not may_overlap(self.addresses, store, matrix):
            return False
        spread = self.addresses.block.spread
        written, starts = (spread(x.offset.constant)[x.threads] for x in (store, matrix))
        inside = (starts.min() <= written) & (written < starts.max() + (matrix.size or 0))
        return bool(inside.any())

    def _partial_warpgroup(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        block, threads = self.addresses.block, self.addresses.threads(op)
        warpgroups = np.split(threads, range(WARPGROUP, len(threads), WARPGROUP))
        if block.is_certain and any(x.any() and not x.all() for x in warpgroups):
            who = block.describe(threads)
            message = f"wgmma.{op.modifiers[0]} is run by {who}, not by whole warpgroups"
            # The other warps may fence, commit or wait at another instruction.
            severity = "error" if _is_multiply(op) else "warning"
            yield Finding("wgmma_partial_warpgroup", severity, op.line, message)

    def _completion(self, op: ptx.WgmmaOp) -> Iterator[Finding]:
        states = self._states(op, _after)
        ever = set[int]().union(*states.values())
        touching = self.users[op] | self._touches[op]
        # A multiply may continue an accumulator that is in flight, but not take it as A.
        readers = (x for x in touching if not _is_multiply(x) or op in _writers(_register_a(x)))
        first = self._first_in_flight(op, readers)
        if ever <= {_ISSUED}:
            message = "no wgmma.commit_group follows it, so no wait covers it"
            yield Finding("wgmma_missing_commit", "error", op.line, message)
        elif _DONE not in ever and not any(o and _is(o, "wait_group") for o in states):
            message = "no wgmma.wait_group follows its commit"
            yield Finding("wgmma_missing_wait", "error", op.line, message)
        elif first is not None:
            message = f"this touches accumulators before a wait covers the wgmma at line {op.line}"
            yield Finding("accumulator_in_flight", "error", ptx.position(first).line, message)
        elif (first := self._first_in_flight(op, self._overwriting(_register_a(op)))) is not None:
            # ptxas may happen to rename the register.
            message = f"this overwrites A before a wait covers the wgmma at line {op.line}"
            yield Finding("operand_in_flight", "warning", ptx.position(first).line, message)

    def _first_in_flight(self, multiply: Operation, ops: Iterable[Operation]) -> Operation | None:
        early = (op for op in ops if self._never_between(multiply, op, _after))
        return min(early, key=self.addresses.order.__getitem__, default=None)
