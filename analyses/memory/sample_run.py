"""
One way through a kernel, without data: one block, with every size and stride set to one number.

Pipelines keep their stage, parity and group count in ways that no closed form covers. Following one
launch pairs each copy with its wait all the same, and what goes wrong in it goes wrong on a card.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ptx
from ..cfg.control_flow import terminator
from ..ranges import align
from ..symbolic.addresses import Addresses
from ..symbolic.expressions import (
    Expression,
    Given,
    Mask,
    Opaque,
    Parameter,
    Register,
    Symbol,
    Term,
    Vector,
)
from ..symbolic.values import is_instruction
from .accesses import Access, accesses_of
from .shared_layouts import SWIZZLE_PERIOD

MOST_TRIPS, MOST_STEPS = 40, 12_000


@dataclass(frozen=True)
class Launch:
    """The made-up launch that a run follows."""

    size: int
    """The value of every integer parameter."""
    block: int
    """The block's `ctaid.x`. It is the last of its grid."""


SMALL, LARGE = Launch(256, 0), Launch(1024, 3)
"""In the second, deep pipelines fill, and loops that the block's index bounds run too."""


class SampleRun:
    """Steps through the control flow with concrete integers, and knows nothing that is loaded."""

    def __init__(self, solved: Addresses, accesses: list[Access], launch: Launch = SMALL):
        self._launch = launch
        self._accesses: dict[Operation, list[Access]] = {}
        self.addresses = Addresses(solved.function, solved.block.shape, solve_loops=False)
        self.guessed = False
        """Whether a branch has been taken without knowing its predicate, or a loop cut short."""
        self.finished = False
        bases = dict.fromkeys(a.base for a in accesses if isinstance(a.base, Parameter))
        self._pointers = {(base.name, base.offset): n << 40 for n, base in enumerate(bases, 2)}
        self._state: Given = {}
        self._given: Given = {}
        self._visits = Counter[Block]()
        self._events: dict[Block, list[ptx.InstructionOp]] = {}
        self.layout: dict[str, int] = {}
        """Where each shared variable is put."""
        end = 0
        for variable in sorted(self.addresses.leaves.shared, key=lambda v: not v.size):
            self.layout[variable.name] = start = align(end, SWIZZLE_PERIOD)
            end = start + variable.size

    def _sample(self, leaf: Term) -> int | None:
        if isinstance(leaf, Parameter):
            size = self._launch.size if leaf.size > 1 else 1
            return self._pointers.get((leaf.name, leaf.offset), size)
        if isinstance(leaf, Symbol):
            return self.layout.get(leaf.name, 1 << 40) // leaf.alignment
        if isinstance(leaf, Register) and "size" not in leaf.name:
            along_x = leaf.name in ("ctaid.x", "nctaid.x")
            return int(np.min(leaf.bounds[0])) + self._launch.block * along_x
        return None

    def evaluate(self, value: Expression) -> Vector | None:
        """For each thread, at this point of the run."""
        for leaf in value.leaves:
            if leaf not in self._given:
                if (known := self._state.get(leaf, self._sample(leaf))) is None:
                    return None
                self._given[leaf] = known
        return self.addresses.block.spread(value.evaluate(self._given))

    def accesses(self, op: Operation) -> list[Access]:
        """Return an op's accesses, with addresses that this run can evaluate."""
        if op not in self._accesses:
            self._accesses[op] = accesses_of(self.addresses, op)
        return self._accesses[op]

    def _set(self, value: SSAValue, numbers: Vector | None, threads: Mask) -> None:
        term = self.addresses.value(value).term
        if isinstance(term, Opaque) and term.value is value:
            if numbers is None:
                self._state.pop(term, None)
            else:
                self._state[term] = np.where(threads, numbers, self._state.get(term, numbers))
            self._given = {}

    def __iter__(self) -> Iterator[tuple[ptx.InstructionOp, Mask]]:
        """The instructions with effects, each with the threads that run it."""
        flow, block = self.addresses.flow, self.addresses.block
        rank = {member: number for number, member in enumerate(flow.order)}
        waiting: dict[Block, Mask] = {flow.order[0]: block.everyone}
        steps, current = 0, flow.order[0]
        while waiting and steps < MOST_STEPS:
            # Threads meet again: those in a loop finish it first, and then the earliest go on.
            loop = flow.loop_of(current)
            while loop is not None and loop.blocks.isdisjoint(waiting):
                loop = loop.parent
            inside = [b for b in waiting if loop is None or b in loop.blocks]
            current = min(inside, key=lambda b: (loop is not None and b is loop.header, rank[b]))
            threads = waiting.pop(current)
            if current not in self._events:
                self._events[current] = [
                    op for op in current.ops if is_instruction(op) and op.effects
                ]
            steps += 1
            for op in self._events[current]:
                passes = self.evaluate(self.addresses.guard(op)) if op.guard else True
                leaves = op.opcode in ("ret", "exit", "trap")
                self.guessed |= passes is None and ptx.Effect.ORDER in op.effects
                running = threads & (not leaves if passes is None else passes != 0)
                if leaves:
                    threads = threads & ~running
                elif running.any() and op.effects != ptx.Effect.LANES:
                    steps += 1
                    yield op, running
                    if op.opcode == "mbarrier" and "wait" in op.modifiers[0] and op.results:
                        self._set(op.results[0], block.spread(1), running)
            for successor, going in self._branch(current, threads):
                waiting[successor] = going | waiting.get(successor, going)
        self.finished = not waiting

    def _branch(self, block: Block, threads: Mask) -> list[tuple[Block, Mask]]:
        conditions = [self.evaluate(c) for _, c in self.addresses.edge_conditions(block)]
        edges, loop = terminator(block).edges, self.addresses.flow.loop_of(block)
        out = [n for n, (to, _) in enumerate(edges) if loop and to not in loop.blocks]
        masks = [threads & (taken != 0) for taken in conditions if taken is not None]
        trips = self._visits[loop.header] if loop else 0
        if len(masks) < len(edges) or (out and trips > MOST_TRIPS):
            self.guessed = True
            staying = [n for n in range(len(edges)) if n not in out]
            chosen = out[0] if out and (trips > 1 or not staying) else staying[-1]
            masks = [threads & (n == chosen) for n in range(len(edges))]
        taken = [(edge, mask) for edge, mask in zip(edges, masks, strict=True) if mask.any()]
        passed = [
            (argument, self.evaluate(self.addresses.value(value)), mask)
            for (to, values), mask in taken
            for argument, value in zip(to.args, values, strict=True)
        ]
        for argument, numbers, mask in passed:
            self._set(argument, numbers, mask)
        for (to, _), _ in taken:
            back = self.addresses.flow.dominates(to, block)
            self._visits[to] = self._visits[to] + 1 if back else 0
        return [(to, mask) for (to, _), mask in taken]


class SampledAddresses:
    """The shared addresses that a sample run sees, for the accesses that have no closed form."""

    def __init__(self, solved: Addresses, accesses: list[Access]):
        self._run = run = SampleRun(solved, accesses)
        self._seen: dict[tuple[Operation, int], list[Vector]] = defaultdict(list)
        shared = {access.op for access in accesses if access.space == "shared"}
        for op, threads in run:
            for access in run.accesses(op) if op in shared else ():
                if (found := run.evaluate(access.address)) is not None:
                    self._seen[op, access.index].append(found[threads & access.threads])

    def offsets(self, access: Access) -> Vector:
        """Return the offsets from the access's base; there are none if the run cannot tell."""
        base = self._run.evaluate(access.address - access.offset)
        seen = self._seen[access.op, access.index]
        if base is None or not seen or access.base is None:
            return np.zeros(0, np.int64)
        return np.unique(np.concatenate(seen)) - base[0]
