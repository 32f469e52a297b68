"""What a function's integers hold and which threads run what; see docs/addresses.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
from xdsl.ir import Block, Operation

from ...dialects import ptx
from ..cfg.control_flow import ControlFlow, Loop, terminator
from .arithmetic import Derived, is_uniform
from .expressions import ONE, Bounds, Expression, Given, Mask, Opaque, Product, Term, Trip, Vector
from .formulas import spell
from .induction import LoopValues
from .pointers import pointer_in
from .thread_block import ANY_BLOCK, Shape, ThreadBlock
from .uniformity import Uniformity
from .values import Leaves, is_instruction, is_only_way_in

_MOST_BETWEEN = 8
"""Blocks in a branch that is skipped as a whole. Larger ones are followed edge by edge."""


class Addresses:
    """Everything is worked out on demand and kept. Valid while the control flow is unchanged."""

    def __init__(
        self,
        function: ptx.FuncOp,
        block: Shape | ThreadBlock | None = None,
        solve_loops: bool = True,
    ):
        """
        Without a `block`, its shape is taken from the kernel or guessed. With `ANY_BLOCK` nothing
        is guessed: thread indices stay symbols, and values are exact modulo their register's width;
        what loops carry and predicates choose is then unknown.
        """
        self.function = function
        self.block = block if isinstance(block, ThreadBlock) else ThreadBlock.of(function, block)
        self.flow = ControlFlow(function)
        self.leaves = Leaves(function, self.block)
        solves = solve_loops and not self.block.is_symbolic
        self._values = LoopValues(self.leaves, self.flow, solves)
        self._uniformities: dict[tuple[int, bytes], Uniformity] = {}
        self._reachable: dict[Block, set[Block]] = {}
        self._reaching = dict.fromkeys(self.flow.blocks[:1], self.block.everyone)
        self._conditions: dict[Block, tuple[Expression, ...]] = {}

    def for_any_block(self) -> Addresses:
        """Return the same analysis for `ANY_BLOCK`, without scanning the function again."""
        other = Addresses(self.function, ANY_BLOCK)
        other.leaves.variables, other.leaves.shared = self.leaves.variables, self.leaves.shared
        other.leaves.forms = self.leaves.forms
        return other

    def value(self, operand: ptx.Operand) -> Expression:
        """Of a register, an immediate, a symbol, a special register or `[address+offset]`."""
        found = self._values.operand(operand)
        return Expression.of(Opaque(None, "its operand is unusual", 0)) if found is None else found

    def pointer(self, address: Expression) -> Term | None:
        """Return the term that names an address's buffer, or None if it may be in any."""
        return pointer_in(address, lambda term: term in self._known_pointers)

    @cached_property
    def _known_pointers(self) -> set[Term | None]:
        """The terms that are declared `.ptr`, or that are some address's only candidate."""
        declared = (p for p in self.function.params if p.pointer and p.size == 8)
        known = {self.leaves.parameter(p.name, 0, 8).term for p in declared}
        for op in filter(is_instruction, self.function.operations()):
            if op.opcode == "cvta":
                known.add(pointer_in(self.value(op.sources[0])))
            elif op.opcode in ("ld", "st", "atom", "red", "cp", "wmma"):
                places = (source for source in op.sources if isinstance(source, ptx.Address))
                known.update(pointer_in(self.value(place)) for place in places)
        return known

    def spell(self, value: Expression, threads: Mask | None = None) -> str:
        """A closed form that holds for these threads: `p[40] + 16*lane + 27648*tid.z + 320`."""
        return spell(value, self.block, threads)

    def guard(self, op: Operation) -> Expression:
        """1 where the op's own predicate lets it run."""
        return self._values.guard(op)

    def may_hold(self, predicate: Expression) -> Mask:
        return self.block.everyone & (predicate.bounds[1] > 0)

    def must_hold(self, predicate: Expression) -> Mask:
        return self.block.everyone & (predicate.bounds[0] > 0)

    def threads(self, place: Block | Operation) -> Mask:
        """Those that may reach a block, or may reach an op and pass its guard."""
        if isinstance(place, Block):
            if place not in self._reaching and place in self.flow.index:
                self._find_threads(place)
            return self._reaching.get(place, ~self.block.everyone)
        assert place.parent is not None
        threads = self.threads(place.parent)
        for condition in self._conditions_within(place):
            threads = threads & self.may_hold(condition)
        return threads

    def conditions(self, op: Operation) -> tuple[Expression, ...]:
        """Predicates that are 1 whenever the op runs: its guard, and the branches above it."""
        assert op.parent is not None
        return (*self._conditions_above(op.parent), *self._conditions_within(op))

    def at(self, op: Operation, operand: ptx.Operand) -> Expression:
        """As `value`, but `inside ? index : -1` is `index` if the op never runs with -1."""
        value = self.value(operand)
        for term in value.terms:
            if isinstance(term, Derived) and term.name == "select":
                _, *arms = term.operands
                for arm, other in (arms, arms[::-1]):
                    if arm.integer is not None and self._rules_out(op, {term: arm.integer}):
                        value += value.coefficient(term) * (other - Expression.of(term))
                        break
        return value

    def _rules_out(self, op: Operation, given: Given) -> bool:
        for condition in self.conditions(op):
            with suppress(KeyError):
                if not np.any(condition.evaluate(dict(given))):
                    return True
        return False

    def fixed_part(self, value: Expression, threads: Mask) -> Expression:
        """The products of terms that are the same for these threads in all trips."""

        def is_fixed(product: Product) -> bool:
            part = Expression({product: value.parts[product]})
            moves = any(isinstance(leaf, Trip) for leaf in part.leaves)
            return bool(product) and not moves and is_uniform(part, threads)

        return value.keeping(is_fixed)

    def uniformity(self, groups: Vector) -> Uniformity:
        """Return the analysis for these groups of threads, given as rows of thread numbers."""
        if (key := (len(groups), groups.tobytes())) not in self._uniformities:
            self._uniformities[key] = Uniformity(self._values, groups)
        return self._uniformities[key]

    def is_uniform(self, value: Expression, threads: Mask, in_one_trip: bool = False) -> bool:
        """Return whether these threads certainly agree on a value."""
        return self.uniformity(np.flatnonzero(threads)[None]).is_uniform(value, in_one_trip)

    def run_together(self, place: Block | Operation, threads: Mask) -> bool:
        """Return whether it is certain that all of these threads run this, or none."""
        uniformity = self.uniformity(np.flatnonzero(threads)[None])
        guard = ONE if isinstance(place, Block) else self.guard(place)
        return uniformity.reach_together(place) and uniformity.is_uniform(guard)

    def reachable_from(self, start: Block) -> set[Block]:
        """Itself included."""
        if start not in self._reachable:
            self._reachable[start] = _closure([start], lambda block: terminator(block).successors)
        return self._reachable[start]

    def loops_around(self, op: Operation) -> list[Loop]:
        """From the innermost outwards."""
        loops: list[Loop] = []
        loop = self.flow.loop_of(op.parent) if op.parent else None
        while loop is not None:
            loops.append(loop)
            loop = loop.parent
        return loops

    def trips(self, loop: Loop) -> Expression | None:
        """How often the header runs each time that a thread enters the loop."""
        return self._values.trips(loop)

    def limits(self, value: Expression) -> dict[Term, Bounds]:
        """For `Expression.bounds_with`: the trips of the loops that a value depends on."""
        return {
            leaf: (0.0, count.bounds[1] - 1)
            for leaf in value.leaves
            if isinstance(leaf, Trip) and (count := self.trips(leaf.loop)) is not None
        }

    def edge_conditions(self, block: Block) -> list[tuple[Block, Expression]]:
        """Each successor, and the predicate that leads there."""
        return self._values.edge_conditions(block)

    def _conditions_within(self, op: Operation) -> list[Expression]:
        assert op.parent is not None
        exits = self._values.exits_in(op.parent)
        if exits and op is not op.parent.last_op:
            exits = [e for e in exits if e.guard is not None and self._precedes(e, op)]
        found = [ONE - self.guard(earlier) for earlier in exits]
        return [*found, self.guard(op)] if is_instruction(op) and op.guard is not None else found

    @cached_property
    def order(self) -> dict[Operation, int]:
        """Each op's place in the function, as it was when this was first asked for."""
        return {op: number for number, op in enumerate(self.function.operations())}

    def _precedes(self, first: Operation, second: Operation) -> bool:
        if second in self.order and first in self.order:
            return self.order[first] < self.order[second]
        return first.is_before_in_block(second)

    def _conditions_above(self, block: Block) -> tuple[Expression, ...]:
        chain: list[Block] = []
        above: Block | None = block
        while above is not None and above not in self._conditions:
            chain.append(above)
            above = self.flow.dominator(above)
        for below in reversed(chain):
            found: list[Expression] = []
            if above is not None:
                found += (*self._conditions[above], *self._conditions_within(terminator(above)))
                if is_only_way_in(self.flow, above, below):
                    found += [c for to, c in self.edge_conditions(above) if to is below]
            self._conditions[below] = tuple(c for c in found if c != ONE)
            above = below
        return self._conditions[block]

    def _ways_in(self, block: Block) -> list[tuple[Block, Expression]]:
        """Return the edges into a block. Branches that all meet again there count as one edge."""
        above = self.flow.dominator(block)
        if above is not None and len(self.flow.predecessors(block)) > 1:
            between = [above]
            for inner in between:
                onward = terminator(inner).successors
                between += (x for x in onward if x is not block and x not in between)
                if not onward or len(between) > _MOST_BETWEEN or self._values.exits_in(inner):
                    break
            else:
                return [(above, ONE)]
        sources = dict.fromkeys(self.flow.predecessors(block))
        return [(x, c) for x in sources for to, c in self.edge_conditions(x) if to is block]

    def _find_threads(self, wanted: Block) -> None:
        """Solve for the threads that may reach this block and the blocks that decide that."""
        reaching, ways, work = self._reaching, dict[Block, list[tuple[Block, Mask]]](), [wanted]
        while work:
            if (block := work.pop()) not in reaching:
                reaching[block], ways[block] = ~self.block.everyone, []
                for source, taken in self._ways_in(block):
                    conditions = (taken, *self._conditions_within(terminator(source)))
                    ways[block].append(
                        (source, np.all(list(map(self.may_hold, conditions)), axis=0))
                    )
                    work.append(source)
        order, changed = sorted(ways, key=self.flow.index.__getitem__), True
        while changed:
            changed = False
            for block in order:
                for source, passing in ways[block]:
                    if (more := reaching[source] & passing & ~reaching[block]).any():
                        reaching[block], changed = reaching[block] | more, True


def _closure(starts: list[Block], neighbours: Callable[[Block], Iterable[Block]]) -> set[Block]:
    found, work = set(starts), starts.copy()
    while work:
        fresh = set(neighbours(work.pop())) - found
        found |= fresh
        work += fresh
    return found
