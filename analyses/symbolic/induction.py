"""What loops carry from trip to trip, and how many trips they make."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...dialects import ptx
from ...dialects.bulk import operations
from ..cfg.control_flow import ControlFlow, Loop, incoming, terminator
from .arithmetic import LONGEST_RING, Derived, derive, divide, ring, running_sum, substitute
from .expressions import ONE, ZERO, Expression, Given, Opaque, Term, Trip, wrapped
from .pointers import possible_pointers
from .values import (
    Edge,
    Leaves,
    Steps,
    Values,
    block_of,
    is_instruction,
    line_of,
    opaque,
)

_EXITS = (ptx.RetOp, ptx.ExitOp, ptx.TrapOp)


class LoopValues(Values):
    """Counters and advancing pointers are `start + step * Trip`; stages and parities are rings."""

    def __init__(self, leaves: Leaves, flow: ControlFlow, solves: bool | Loop = True):
        """`solves` is for all loops, for none, or for those inside one. The rest carry unknowns."""
        super().__init__(leaves, flow)
        self._scope = solves
        self._bodies: dict[Loop, LoopValues] = {}
        self._trips: dict[Loop, Expression | None] = {}
        self._exits: dict[Block, list[ptx.InstructionOp]] = {}

    def guard(self, op: Operation) -> Expression:
        if not is_instruction(op) or op.guard is None:
            return ONE
        return self[op.guard] if op.form.guard else ONE - self[op.guard]

    def edge_conditions(self, block: Block) -> list[tuple[Block, Expression]]:
        """Each successor, and the predicate that leads there."""
        branch = terminator(block)
        if isinstance(branch, ptx.CondBraOp):
            taken = self[branch.operands[0]]
            taken = taken if branch.taken_when else ONE - taken
            return list(zip(branch.successors, (taken, ONE - taken), strict=True))
        if isinstance(branch, ptx.BrxOp):
            index = self[branch.operands[0]]
            return [
                (successor, derive("eq", index - n, ZERO, bits=32))
                for n, successor in enumerate(branch.successors)
            ]
        return [(successor, ONE) for successor in branch.successors]

    def ways_out(self, loop: Loop) -> Iterator[tuple[Block, Expression]]:
        for block in sorted(loop.blocks, key=self.flow.index.__getitem__):
            if not loop.blocks.issuperset(terminator(block).successors):
                edges = self.edge_conditions(block)
                yield from ((block, taken) for to, taken in edges if to not in loop.blocks)
            yield from ((block, self.guard(op)) for op in self.exits_in(block))

    def exits_in(self, block: Block) -> list[ptx.InstructionOp]:
        if block not in self._exits:
            self._exits[block] = [op for op in operations([block]) if isinstance(op, _EXITS)]
        return self._exits[block]

    def trips(self, loop: Loop) -> Expression | None:
        """How often the header runs each time that a thread enters the loop."""
        if loop not in self._trips:
            ways = list(self.ways_out(loop))
            self._trips[loop] = None
            if ways and all(self.flow.dominates(b, x) for b, _ in ways for x in loop.latches):
                exits, trip = [taken for _, taken in ways], self.leaves.trip(loop)
                last = _first_trip_with(exits[0], trip) if len(exits) == 1 else None
                last = _step_until(exits, trip) if last is None else last
                if last is not None and not any(
                    t.value is None or block_of(t.value) in loop.blocks for t in last.unresolved
                ):
                    self._trips[loop] = last + 1
        return self._trips[loop]

    def _solves(self, loop: Loop) -> bool:
        scope = self._scope
        return (
            scope if isinstance(scope, bool) else loop is not scope and loop.header in scope.blocks
        )

    def _one_trip(self, loop: Loop) -> LoopValues:
        """The values of one trip, in terms of what the loop carried into it."""
        if loop not in self._bodies:
            self._bodies[loop] = LoopValues(self.leaves, self.flow, loop)
            self._bodies[loop]._bodies = self._bodies
        return self._bodies[loop]

    def _unknown(
        self, value: SSAValue, reason: str, base: Expression, may_be_pointer: bool = False
    ) -> Expression:
        if not base.terms or self._scope is not True:
            return opaque(value, reason)
        return base + Expression.of(Opaque(None, reason, line_of(value), may_be_pointer))

    def _next(self, value: BlockArgument, loop: Loop) -> Expression | None:
        """What a carried value becomes in one trip, once the loops inside have run their course."""
        body = self._one_trip(loop)
        choices = {body[passed] for source, passed in incoming(value) if source in loop.blocks}
        if len(choices) != 1:
            return None
        found = choices.pop()
        last = {
            leaf: count - 1
            for leaf in found.leaves
            if isinstance(leaf, Trip) and (count := body.trips(leaf.loop)) is not None
        }
        return substitute(found, dict(last.items()))

    def _carried(self, value: BlockArgument, loop: Loop, edges: list[Edge]) -> Steps:
        reason = "it changes irregularly from trip to trip"
        if not self._solves(loop):
            return opaque(value, reason)
        if not (entries := [edge for edge in edges if edge[0] not in loop.blocks]):
            return opaque(value, reason)
        start = yield from self._merged(value, entries)
        if (following := self._next(value, loop)) is not None:
            step = following - self._one_trip(loop)[value]
            inputs = [term.value for term in step.unresolved if term.value is not None]
            counted = any(isinstance(leaf, Trip) for leaf in step.leaves)
            if not counted and not any(block_of(v) in loop.blocks for v in inputs):
                fixed = (yield from self._in_full(step)).wrap(ptx.width(value))
                if ptx.width(value) > 1 or not fixed.parts:
                    return start + fixed * Expression.of(self.leaves.trip(loop))
            if (cycle := (yield from self._cycle(value, loop))) is not None:
                return cycle
            if self._is_independent(following, value, loop):
                latch = next(passed for source, passed in edges if source in loop.blocks)
                if (lagged := self._lagged(start, (yield latch), loop)) is not None:
                    return lagged.wrap(ptx.width(value))
            elif ptx.width(value) > 1 and self._is_independent(step, value, loop):
                # A pointer that goes round a ring of stages, by steps that a counter chooses.
                step = (yield from self._in_full(step)).wrap(ptx.width(value))
                if (advance := running_sum(step, self.leaves.trip(loop))) is not None:
                    return start + advance
        if self._only_advances(value, loop):
            return self._unknown(value, reason, possible_pointers(start))
        return opaque(value, reason)

    def _in_full(self, rule: Expression) -> Steps:
        """Rewrite an expression of one iteration in terms of the function's inputs and counters."""
        outside: dict[Term, Expression] = {}
        for term in rule.unresolved:
            if term.value is not None:
                outside[term] = yield term.value
        return substitute(rule, outside)

    def _is_independent(self, first: Expression, value: BlockArgument, loop: Loop) -> bool:
        """Return whether an expression follows from other carried values, none fed by `value`."""
        members = [value]
        for member in members:
            if (rule := first if member is value else self._next(member, loop)) is None:
                return False
            if any(isinstance(leaf, Trip) for leaf in rule.leaves):
                return False
            for source in (term.value for term in rule.unresolved):
                if isinstance(source, BlockArgument) and source.block is loop.header:
                    if source is value:
                        return False
                    members += [source] * (source not in members)
                elif source is None or block_of(source) in loop.blocks:
                    return False
        return True

    def _lagged(self, start: Expression, handed: Expression, loop: Loop) -> Expression | None:
        for term in handed.unresolved:
            if term.value is None or block_of(term.value) in loop.blocks:
                return None
        trip = self.leaves.trip(loop)
        earlier = substitute(handed, {trip: Expression.of(trip) - 1})
        return earlier + (start - substitute(earlier, {trip: ZERO})) * ring(trip, (1, 0), 1)

    def _cycle(
        self, value: BlockArgument, loop: Loop
    ) -> Generator[SSAValue, Expression, Expression | None]:
        """Runs the few carried values that decide this one until they repeat."""
        members, rules, state = [value], list[Expression](), list[int]()
        for member in members:
            starts = {v for source, v in incoming(member) if source not in loop.blocks}
            rule = self._next(member, loop)
            if rule is None or len(starts) != 1 or len(members) > 4:
                return None
            if (start := (yield starts.pop()).integer) is None:
                return None
            rules.append(rule)
            state.append(start)
            for leaf in rule.leaves:
                source = leaf.value if isinstance(leaf, Opaque) else None
                if not isinstance(source, BlockArgument) or source.block is not loop.header:
                    return None
                members += [source] * (source not in members)
        terms = [self._one_trip(loop)[member].terms[0] for member in members]
        states: list[list[int]] = []
        while state not in states and len(states) < LONGEST_RING:
            states.append(state)
            given: Given = dict(zip(terms, state, strict=True))
            numbers = [
                wrapped(rule.evaluate(given), ptx.width(member))
                for rule, member in zip(rules, members, strict=True)
            ]
            state = [number for number in numbers if isinstance(number, int)]
            if len(state) < len(members):
                return None
        if state not in states:
            return None
        return ring(self.leaves.trip(loop), tuple(s[0] for s in states), states.index(state))

    def _only_advances(self, value: BlockArgument, loop: Loop) -> bool:
        """Whether every way round the loop adds something to the value, and replaces it nowhere."""
        seen = [value]
        for argument in seen:
            for source, passed in incoming(argument):
                if source not in loop.blocks:
                    continue
                found = self._one_trip(loop)[passed]
                carried = [
                    term.value
                    for term in found.unresolved
                    if isinstance(term.value, BlockArgument)
                    and found.coefficient(term) == ONE
                    and term.value.type == value.type
                ]
                if len(carried) != 1 or carried[0].block not in loop.blocks:
                    return False
                if carried[0] is not value and carried[0].block is loop.header:
                    return False
                seen += [carried[0]] * (carried[0] not in seen)
        return True


def _step_until(exits: list[Expression], trip: Trip) -> Expression | None:
    """Find the last iteration of a short loop by trying each, if only its counter decides."""
    if not all(taken.leaves <= {trip} for taken in exits):
        return None
    counter = np.arange(LONGEST_RING, dtype=np.int64)[:, None]
    leaving = (sum(taken.evaluate({trip: counter}) for taken in exits) + 0 * counter) != 0
    return Expression.of(leaving.argmax(axis=0)) if leaving.any(axis=0).all() else None


def _first_trip_with(predicate: Expression, trip: Trip) -> Expression | None:
    """Where the predicate compares a counter with something that the loop does not change."""
    if len(predicate.terms) != 1 or not isinstance(test := predicate.terms[0], Derived):
        return ZERO if predicate == ONE else None
    negated = predicate == ONE - Expression.of(test)
    if test.name not in ("lt", "eq") or not (negated or predicate.term):
        return None
    difference = test.operands[0] - test.operands[1]
    step = difference.coefficient(trip)
    start = difference - step * Expression.of(trip)
    if trip in start.leaves or trip in step.leaves or step == ZERO:
        return None
    if test.name == "eq":
        last = divide("div", -start, step, 64, signed=True)
        missed = start.known is not None and step.known is not None and last * step != -start
        return None if negated or missed or np.any(last.bounds[1] < 0) else last
    if not negated:
        start, step = -start - 1, -step
    # The loop is left once start + step * trip >= 0.
    if np.any(step.bounds[1] <= 0):
        return None
    last = divide("div", step - 1 - start, step, 64, signed=True)
    return derive("max", last, ZERO, bits=64)
