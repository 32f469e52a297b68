"""
What the branches that a trace took mean for the program.

A loop's test gives its trip count. An early exit masks the accesses that follow it. Any other
branch is a condition under which the program is the kernel: one on the arguments is asserted, and
one on the block's id chooses between programs.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from xdsl.ir import Operation

from ...analyses.trace.graph import Array, Condition
from .choices import refuse
from .facts import Facts
from .indices import Indices
from .loops import Loops, Rolled, Scope, what_held
from .polynomials import (
    ONE,
    Poly,
    at_least_zero,
    conjuncts,
    is_zero,
    maximum,
    number,
    remainder,
)

_MOST_CONDITIONS = 8
"""From one branch. More are replaced by the values of the arguments."""


def strongest(conditions: Iterable[Poly]) -> list[Poly]:
    """Split conjunctions, and of the bounds on one polynomial keep the tightest."""
    found: dict[object, Poly] = {}
    for atom in (atom for p in conditions if p.terms for atom in conjuncts(p)):
        if atom.op != "ge":
            found[atom] = atom.poly
        elif (other := found.get(atom.args[0].terms)) is None or (
            atom.args[0].constant < next(other.atoms()).args[0].constant
        ):
            found[atom.args[0].terms] = atom.poly
    return list(found.values())


def _takes_remainder(p: Poly) -> bool:
    return any(x.op == "mod" or any(map(_takes_remainder, x.args)) for x in p.atoms())


class Paths:
    def __init__(self, indices: Indices, loops: Loops):
        self.indices, self.loops = indices, loops
        self.guards: list[Poly] = []
        """Where these fail, the whole block does nothing."""
        self.skips: list[Poly] = []
        """Where one of these fails, a loop does not run."""
        trace, symbols = indices.elements.trace, indices.setting.symbols
        self._threads = len(np.unique(np.concatenate([np.zeros(0), *self._thread_lists()])))
        self._has_class = False
        branches: dict[Poly, Operation] = {}
        counted = {id(condition) for loop in loops.rolled for condition in loop.exits}
        for condition in trace.conditions:
            if id(condition) not in counted:
                branches |= dict.fromkeys(self._branch(condition), condition.op)
        inside = [
            at_least_zero(self.symbol(f"%nctaid.{axis}") - symbols[f"%ctaid.{axis}"] - 1)
            for axis in "xyz"
        ]
        for axis, size in zip("xyz", indices.setting.cluster, strict=True):
            # A block's rank in its cluster is a constant of the trace.
            rank = remainder(symbols[f"%ctaid.{axis}"], number(size))
            indices.require(is_zero(rank - (indices.value_of(rank) or 0)))
        self.given = Facts([*inside, *self.guards])
        """What holds without being asserted."""
        for loop in loops.rolled:
            self._entry(loop, branches)
        for condition, op in branches.items():
            self._refuse_data(condition, op)
            indices.require(condition, op)
        self.facts = Facts(indices.requirements, self.given)
        self.within = cache(self._within)
        self.anywhere_in = cache(self._anywhere_in)
        for loop in loops.rolled:
            loop.trips = self.facts.tidy(loop.trips)

    def symbol(self, name: str) -> Poly:
        """Return an argument or a size of the grid, or its value if it is pinned."""
        symbol = self.indices.setting.symbols[name]
        pinned = name in self.indices.choices.pinned
        return number(self.indices.value_of(symbol) or 0) if pinned else symbol

    def _thread_lists(self) -> list[Array]:
        trace = self.indices.elements.trace
        return [x.threads for x in (*trace.conditions, *trace.stores)]

    def _branch(self, condition: Condition) -> list[Poly]:
        """Return what a branch requires, after taking what serves as a mask."""
        held = what_held(self.indices, condition)
        if not held:
            return []
        scope = self.loops.place(condition.iterations).scope
        uniform = len(held) == 1 and len(condition.threads) == self._threads
        if condition.guards_rest and not scope:
            if uniform and not condition.after_store and not self._has_class:
                self.guards += held
                return []
            if not uniform and not condition.loop:
                return []  # The trace has it in the masks of all later accesses.
        unrolled = any(loop in self.indices.choices.unrolled for loop, _ in condition.iterations)
        by_thread = len(held) > 1 and not all(p.depends_on("block") for p in held)
        if unrolled or by_thread or len(strongest(held)) > _MOST_CONDITIONS:
            self.indices.choices.pin(held)
        if scope and any(p.depends_on("argument", "block", "grid") for p in held):
            # Its outcome may change in iterations that this run did not have.
            self._unless_invariant(condition, held, scope)
        self._has_class |= any(p.depends_on("block") for p in held)
        return strongest(held)

    def _unless_invariant(self, condition: Condition, held: list[Poly], scope: Scope) -> None:
        others = (c for c in self.indices.elements.trace.conditions if c.op is condition.op)
        if what_held(self.indices, next(others)) != held:
            for loop in scope:
                self.freeze(loop)

    def freeze(self, loop: Rolled) -> None:
        """Require that a loop runs as often as it did in the trace."""
        if _takes_remainder(loop.trips):
            # It is unrolled, with a remainder. One size is a plainer thing to assert.
            self.indices.choices.pin([loop.trips])
        self.indices.require(is_zero(loop.trips - loop.count), loop.loop.header.first_op)

    def _entry(self, loop: Rolled, branches: dict[Poly, Operation]) -> None:
        """A loop's test follows its body, so a branch before it stands for zero trips."""
        if not loop.trips.terms:
            return
        if loop.loop in self.indices.choices.frozen:
            self.freeze(loop)
            loop.trips = number(loop.count)
            return
        runs = at_least_zero(loop.trips + loop.first - 1)
        known = Facts(branches, self.given)
        for p in list(branches) if not loop.first else ():
            same = Facts([p], self.given).decide(runs) and Facts([runs], self.given).decide(p)
            if same and p.depends_on("block", "data"):
                if self._is_skipped_somewhere(p):
                    self.skips.append(p)
                    del branches[p]
                elif p.depends_on("data"):
                    self.indices.require(p, branches.pop(p))
        if not known.decide(runs):
            loop.trips = maximum(loop.trips + loop.first, ONE) - loop.first

    def _is_skipped_somewhere(self, condition: Poly) -> bool:
        """Return whether to take a skipped loop as one of zero trips, which a check must show."""
        choices, setting = self.indices.choices, self.indices.setting
        if condition.depends_on("data"):
            # Whether any length is zero only shows when a program that excludes it fails.
            choices.has_guessed = True
            return not choices.may_guess
        corners = np.array([0, *np.cumprod(setting.grid) - 1])
        skipped = choices.may_guess and not np.all(condition.evaluate(setting.values(corners)))
        choices.has_guessed |= skipped
        return skipped

    def _refuse_data(self, condition: Poly, op: Operation) -> None:
        elements = self.indices.elements
        references = [self.indices.data[x][0] for x in condition.leaves if x.op == "data"]
        if elements.from_memory[elements.node_of(np.array(references, np.int64))].any():
            refuse(op, "this branch depends on data, and is not one that a select can replace")

    def _within(self, scope: Scope, iterations: tuple[int, ...]) -> Facts:
        pairs = zip(scope, iterations, strict=True)
        return Facts((at_least_zero(loop.trips - n - 1) for loop, n in pairs), self.facts)

    def _anywhere_in(self, scope: Scope) -> Facts:
        return Facts((at_least_zero(loop.trips - loop.counter - 1) for loop in scope), self.facts)
