"""Which commits put an asynchronous copy into a group, and which waits complete that group."""

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from ...dialects import ptx
from ..cfg.control_flow import terminator
from ..symbolic.addresses import Addresses

_UNCOMMITTED = -1
_MOST_GROUPS = 16
"""A group with this many after it counts as older than any wait allows to stay pending."""


@dataclass(frozen=True)
class Completion:
    """The commits and waits that some path from a copy meets, each with the usual one first."""

    commits: list[ptx.InstructionOp]
    waits: list[ptx.InstructionOp]


def by_frequency(
    addresses: Addresses, copy: Operation, ops: Iterable[ptx.InstructionOp]
) -> list[ptx.InstructionOp]:
    """Sort ops so that those in the copy's own loop come first, and then those in other loops."""
    own = set(addresses.loops_around(copy))

    def rank(op: Operation) -> tuple[int, int, int]:
        loops = addresses.loops_around(op)
        return -len(own.intersection(loops)), -len(loops), addresses.order[op]

    return sorted(set(ops), key=rank)


class CopyGroups:
    """Follows each path from a copy, counting the groups that are committed after its own."""

    def __init__(self, addresses: Addresses):
        self._addresses = addresses
        self._events: dict[Block, list[ptx.InstructionOp]] = {
            block: [op for op in block.ops if isinstance(op, ptx.InstructionOp) and _is_event(op)]
            for block in addresses.flow.order
        }

    def completion(self, copy: ptx.InstructionOp) -> Completion:
        addresses, order = self._addresses, self._addresses.order
        assert copy.parent is not None
        threads, found = addresses.threads(copy), Completion([], [])
        later = [op for op in self._events[copy.parent] if order[op] > order[copy]]
        work, seen = [(copy.parent, later, {_UNCOMMITTED})], set[tuple[Block, int]]()
        while work:
            block, events, ages = work.pop()
            for op in events:
                if ("bulk" in op.modifiers) == ("bulk" in copy.modifiers):
                    ages = self._after(op, ages, copy, found)
            for successor in terminator(block).successors:
                fresh = {age for age in ages if (successor, age) not in seen}
                if fresh and (addresses.threads(successor) & threads).any():
                    seen.update((successor, age) for age in fresh)
                    work.append((successor, self._events[successor], fresh))
        return Completion(
            by_frequency(addresses, copy, found.commits), by_frequency(addresses, copy, found.waits)
        )

    def _after(
        self, op: ptx.InstructionOp, ages: set[int], copy: ptx.InstructionOp, found: Completion
    ) -> set[int]:
        """Return the numbers of later groups with which the copy may still be pending after op."""
        addresses, threads = self._addresses, self._addresses.threads(copy)
        if not (addresses.threads(op) & threads).any():
            return ages
        if "commit_group" in op.modifiers:
            found.commits.extend([op] if _UNCOMMITTED in ages else [])
            after = {min(age + 1, _MOST_GROUPS) for age in ages}
        else:
            allowed = op.sources[0] if op.sources else _UNCOMMITTED
            after = {age for age in ages if not isinstance(allowed, int) or age < allowed}
            found.waits.extend([op] if after != ages else [])
        guard = addresses.guard(op)
        always = guard == addresses.guard(copy) or addresses.must_hold(guard)[threads].all()
        return after if always else after | ages


def _is_event(op: ptx.InstructionOp) -> bool:
    return op.opcode == "cp" and not {"commit_group", "wait_group", "wait_all"}.isdisjoint(
        op.modifiers
    )
