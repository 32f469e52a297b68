"""
Uniformity: whether the threads of a group hold the same values and take the same paths.

The answer is yes only with a proof. The kernel is assumed to be free of races, so threads that are
in step and load from one address of memory that they share get one value.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import TypeAlias

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...dialects import ptx
from ...dialects.bulk import operations
from ..cfg.barriers import is_named_barrier
from ..cfg.control_flow import Loop, incoming, terminator
from .arithmetic import Derived
from .expressions import Expression, Opaque, Parameter, Symbol, Term, ThreadIndex, Trip, Vector
from .induction import LoopValues
from .pointers import pointer_in
from .thread_block import WARP
from .values import is_instruction


class _Kind(Enum):
    """What a claim says of its subject."""

    UNIFORM = auto()
    """A value is equal in all threads, a block is run by all or none, a loop runs equally often."""
    PER_LANE = auto()
    """A value is equal in the same lane of each warp."""
    IN_ONE_ITERATION = auto()
    """A value is equal in threads that are in the same iteration of each loop."""
    ONCE_POLLED = auto()
    """As UNIFORM, if all threads that poll one location see the same."""
    NO_EXIT = auto()
    """No exit before an op is taken by only some of the threads."""
    SAME_BARRIERS = auto()
    """All threads wait at the same barriers before an op."""
    SAME_POLLS = auto()
    """Since the last barrier for the whole block, all threads have polled for the same events."""


_Subject: TypeAlias = Expression | Term | Block | Loop | Operation
_Claim: TypeAlias = tuple[_Subject, _Kind]
_Premises: TypeAlias = Iterator[_Claim | None]
"""The claims that another follows from. None is a false one."""


class Uniformity:
    """Answers for all the rows of `groups`, each of which holds the numbers of some threads."""

    def __init__(self, values: LoopValues, groups: Vector):
        self._values, self._flow, self._groups = values, values.flow, groups
        self._proved: set[_Claim] = set()
        self._refuted: set[_Claim] = set()
        self._previous: dict[Operation, ptx.InstructionOp | None] = {}

    def is_uniform(self, value: Expression, in_one_iteration: bool = False) -> bool:
        return self._prove((value, _Kind.IN_ONE_ITERATION if in_one_iteration else _Kind.UNIFORM))

    def is_uniform_per_lane(self, operand: ptx.Operand) -> bool:
        """Return whether the warps of a group, which must be whole, hold the same fragment."""
        return self._prove(self._of_operand(operand, _Kind.PER_LANE))

    def reach_together(self, place: Block | Operation) -> bool:
        """Return whether all threads of a group get here equally often, whatever the op's guard."""
        op = place.first_op if isinstance(place, Block) else place
        assert op is not None and op.parent is not None
        return self._prove((op.parent, _Kind.UNIFORM)) and self._prove((op, _Kind.NO_EXIT))

    def are_in_step(self, op: Operation) -> bool:
        """Return whether nothing can hold some threads back until others have passed the op."""
        return self._prove((op, _Kind.SAME_BARRIERS)) and self._prove((op, _Kind.SAME_POLLS))

    def _prove(self, goal: _Claim | None) -> bool:
        """A claim that rests on itself round a loop holds by induction."""
        if goal is None:
            return False
        work, assumed = [goal], {goal}
        while work:
            claim = work.pop()
            if claim in self._proved:
                continue
            for premise in [None] if claim in self._refuted else self._premises(*claim):
                if premise is None:
                    self._refuted |= {claim, goal}
                    return False
                if premise not in assumed:
                    assumed.add(premise)
                    work.append(premise)
        self._proved |= assumed
        return True

    def _of_operand(self, operand: ptx.Operand, kind: _Kind) -> _Claim | None:
        value = self._values.operand(operand)
        return None if value is None else (value, kind)

    def _premises(self, subject: _Subject, kind: _Kind) -> _Premises:
        control = _Kind.UNIFORM if kind is _Kind.PER_LANE else kind
        if isinstance(subject, Operation):
            yield from self._before(subject, kind)
        elif isinstance(subject, Block):
            for controller in self._flow.controllers(subject):
                yield from self._branch_of(controller, control)
        elif isinstance(subject, Loop):
            work, seen = [subject.header], set[Block]()
            while work:
                deciding = subject.blocks.intersection(self._flow.controllers(work.pop())) - seen
                seen |= deciding
                work += deciding
            yield from ((x, control) for b in seen for _, x in self._values.edge_conditions(b))
        elif isinstance(subject, Expression):
            for product, factor in subject.parts.items():
                numbers = self._values.leaves.block.spread(factor)[self._groups]
                if kind is _Kind.PER_LANE:
                    numbers = numbers.reshape(len(numbers), -1, WARP)
                if np.any(numbers != numbers[:, :1]):
                    yield None
                if numbers.any():
                    yield from ((term, kind) for term in product)
        elif isinstance(subject, Derived):
            yield from ((operand, kind) for operand in subject.operands)
        elif isinstance(subject, Opaque):
            yield from self._of_value(subject.value, kind, control)
        elif isinstance(subject, ThreadIndex) or (
            isinstance(subject, Parameter) and not self._values.leaves.function.is_entry
        ):
            yield None
        elif kind is not _Kind.IN_ONE_ITERATION:
            yield from ((x.loop, control) for x in subject.leaves if isinstance(x, Trip))

    def _branch_of(self, block: Block, kind: _Kind) -> _Premises:
        yield block, kind
        yield from ((condition, kind) for _, condition in self._values.edge_conditions(block))

    def _of_value(self, value: SSAValue | None, kind: _Kind, control: _Kind) -> _Premises:
        if isinstance(value, BlockArgument) and value.block.first_use is not None:
            for source, passed in incoming(value):
                yield self._of_operand(passed, kind)
                yield from self._branch_of(source, control)
            return
        op = value.op if isinstance(value, OpResult) else None
        if op is None or not is_instruction(op) or not self._is_determined(op, kind):
            yield None
            return
        assert op.parent is not None
        if ptx.Effect.LANES in op.effects and kind is not _Kind.PER_LANE:
            # A shuffle's predicate says whether this lane's source is in range.
            is_data = op.opcode in ("shfl", "vote") and value is ptx.items(op.args[0])[0]
            if not is_data or not self._are_whole_warps:
                yield None
        specials = [x for x in op.form.leaves if isinstance(x, ptx.Special)]
        yield from (self._of_operand(x, kind) for x in (*op.operands, *specials))
        if ptx.Effect.READ in op.effects and not (
            op.form.space in ("param", "const") or "nc" in op.modifiers
        ):
            yield from ((op, _Kind.SAME_BARRIERS), (op, _Kind.SAME_POLLS))
        if kind is not _Kind.IN_ONE_ITERATION:
            loop = self._flow.loop_of(op.parent)
            while loop is not None:
                yield loop, control
                loop = loop.parent

    def _is_determined(self, op: ptx.InstructionOp, kind: _Kind) -> bool:
        """Return whether the results follow from the operands and from memory that is shared."""
        if ptx.Effect.ORDER in op.effects:
            return kind is _Kind.ONCE_POLLED and _is_poll(op) and op.opcode != "atom"
        if op.effects & ~(ptx.Effect.READ | ptx.Effect.LANES) or op.form.space == "local":
            return False
        if ptx.Effect.READ not in op.effects or op.form.space not in ("param", None):
            return True
        leaves = self._values.leaves
        if op.form.space is None and not self._has_private_memory:
            return True
        address = self._values.operand(op.sources[0])
        if address is None or not leaves.function.is_entry:
            return False
        pointer = pointer_in(address)
        if isinstance(pointer, Symbol):
            return pointer.space not in ("local", "param") or pointer.name in leaves.parameters
        return isinstance(pointer, Parameter)

    @cached_property
    def _has_private_memory(self) -> bool:
        """Whether one generic address may mean different memory in different threads."""
        leaves = self._values.leaves
        return (
            not leaves.function.is_entry
            or any(variable.space == "local" for variable in leaves.variables.values())
            or any(form.opcode in ("alloca", "call") for form in leaves.forms)
        )

    @cached_property
    def _are_whole_warps(self) -> bool:
        return all(np.isin(np.bincount(group // WARP), (0, WARP)).all() for group in self._groups)

    def _before(self, op: Operation, kind: _Kind) -> _Premises:
        """Reduce a claim about all that precedes an op to one about the previous ordered op."""
        assert op.parent is not None
        if (previous := self._previous_ordered(op)) is None:
            yield from ((terminator(block), kind) for block in self._flow.predecessors(op.parent))
            return
        guard = self._values.guard(previous)
        if kind is _Kind.NO_EXIT and previous.opcode in ("ret", "exit"):
            yield from ((guard, _Kind.UNIFORM), (op.parent, _Kind.UNIFORM))
        elif kind is _Kind.SAME_BARRIERS and is_named_barrier(previous):
            yield from ((guard, _Kind.UNIFORM), (op.parent, _Kind.UNIFORM))
            yield self._of_operand(previous.sources[0], _Kind.UNIFORM)
            if self._admits_part(previous):
                yield None
        elif kind is _Kind.SAME_POLLS:
            if is_named_barrier(previous) and previous.guard is None and len(previous.args) == 1:
                return
            if _is_poll(previous) and self._flow.loop_of(op.parent):
                yield op.parent, _Kind.ONCE_POLLED
        yield previous, kind

    def _admits_part(self, barrier: ptx.InstructionOp) -> bool:
        """Return whether a barrier's count may let a group through a few warps at a time."""
        _, *count = barrier.sources[: -1 if "red" in barrier.modifiers else None]
        if not count or "arrive" in barrier.modifiers:
            return False
        value = self._values.operand(count[0])
        known = None if value is None else value.integer
        size = self._groups.shape[1]
        return size > WARP and (known is None or WARP < known < size)

    def _previous_ordered(self, op: Operation) -> ptx.InstructionOp | None:
        if op not in self._previous:
            assert op.parent is not None
            last, ordered = None, ptx.Effect.ORDER | ptx.Effect.EXIT
            for other in operations([op.parent]):
                self._previous[other] = last
                if isinstance(other, ptx.InstructionOp) and not other.form.is_pure:
                    last = other if other.effects & ordered else last
        return self._previous[op]


def _is_poll(op: ptx.InstructionOp) -> bool:
    """Return whether the op's result may show what another thread has done meanwhile."""
    reads = op.opcode in ("ld", "atom") or (op.opcode == "mbarrier" and "wait" in op.mnemonic)
    return reads and any(result.first_use for result in op.results)
