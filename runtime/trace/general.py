"""The tracer whose trace is to hold for other blocks and sizes too."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import Block, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, Loop
from ...analyses.trace.graph import Array, Condition, Store, Trace, depends_on_data
from ...dialects import ptx
from ..emulator.machine import Execution
from ..emulator.threads import Threads
from ..launch_file import Launch
from .memory import thread_numbers
from .tracer import Tracer

MOST_ELEMENTS = 24_000_000
_Event = TypeVar("_Event", Store, Condition)


class GeneralTracer(Tracer):
    """
    A loop's counter is a constant in each iteration, but after the loop it stands for the number of
    iterations. Such a use is marked by adding the loop's input `%exit`, which is zero in this run.
    """

    def __init__(
        self,
        launch: Launch,
        block: int,
        symbolic: Collection[str],
        most_iterations: int | None = None,
    ):
        super().__init__(launch, symbolic, any_block=True)
        self._block = block
        self._origin = tuple(map(int, np.unravel_index(block, launch.grid, order="F")))
        self._most_iterations, self._steered = most_iterations, False
        self._exits: dict[Loop, Array] = {}
        self._open_loops: dict[Block, list[Loop]] = {}
        """The loops around each block whose length depends on an input."""

    def own_trace(self) -> Trace:
        """Return the trace without the stores and branches of the cluster's other blocks."""
        stores, conditions = self.trace.stores, self.trace.conditions
        return replace(
            self.trace,
            stores=[x for x in map(self._own_rows, stores) if len(x.threads)],
            conditions=[x for x in map(self._own_rows, conditions) if len(x.threads)],
        )

    def _own_rows(self, event: _Event) -> _Event:
        own = event.threads // 1024 == self._block
        fields: Iterable[Any] = event
        return event._make(x[own] if isinstance(x, np.ndarray) else x for x in fields)

    def steer(self, op: ptx.TerminatorOp, threads: Threads, edge: int) -> int:
        """Leave a loop of open length once it has run often enough to show its pattern."""
        loop, done = (self._iterations[self._iteration_of[threads.ids[0]]] or [(None, 0)])[-1]
        self._steered = False
        if self.trace.element_count > MOST_ELEMENTS:
            cause = f"one block computes over {MOST_ELEMENTS} numbers; try a smaller launch"
            raise ptx.error_at(op, f"cannot decompile: {cause}")
        if self._most_iterations is None or done + 1 < self._most_iterations or op.selector is None:
            return edge
        leaving = [n for n, block in enumerate(op.successors) if loop and block not in loop.blocks]
        shadow = self._shadows.read(op.selector, threads)
        is_open = shadow is not None and (shadow >= 0).all() and not depends_on_data(shadow).any()
        if not loop or not is_open or leaving != [1 - edge]:
            return edge
        self.trace.shortened.add(loop)
        self._steered = True
        return 1 - edge

    def _note_branch(
        self, op: ptx.TerminatorOp, flow: ControlFlow, edge: int, shadow: Array, bits: Array
    ) -> None:
        super()._note_branch(op, flow, 1 - edge if self._steered else edge, shadow, bits)
        self._steered = False
        self._note_survivors(-1)
        if (loop := self.trace.conditions[-1].loop) and loop not in self._exits:
            self._exits[loop] = self._input("%exit", np.int32(0))
            for block in loop.blocks:
                self._open_loops.setdefault(block, []).append(loop)

    def _exit(self, x: Execution, guard: Array, exits: Array) -> None:
        known = len(self.trace.conditions)
        super()._exit(x, guard, exits)
        for number in range(known, len(self.trace.conditions)):
            self._note_survivors(number)

    def _note_survivors(self, number: int) -> None:
        """Mask the later accesses of threads that other inputs would have made exit."""
        condition = self.trace.conditions[number]
        self.trace.conditions[number] = condition._replace(after_store=bool(self.trace.stores))
        if condition.guards_rest and not condition.loop:
            record, alive, batch = self._record, self._memory.alive, self._memory.machine.batch
            numbers = thread_numbers(Threads(batch, np.arange(batch.size)))
            ids = np.searchsorted(numbers, condition.threads)
            held = condition.predicates if condition.holds else record.negated(condition.predicates)
            alive[ids] = record.both(alive[ids], held)

    def _shadow(
        self, value: SSAValue, user: Block | None, threads: Threads, bits: Array
    ) -> Array | None:
        shadow = super()._shadow(value, user, threads, bits)
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        for loop in self._open_loops.get(home, ()) if home else ():
            plain = shadow is None or (shadow.ndim == 1 and not depends_on_data(shadow).any())
            if plain and user not in loop.blocks and 2 <= bits.itemsize <= 8:
                assert user is not None and user.first_op is not None
                self._enter(user.first_op, threads)
                own = self._record.constants(bits) if shadow is None else shadow
                marks, size = self._exits[loop].repeat(len(bits)), bits.itemsize
                shadow = self._record.step(f"add.s{8 * size}", size, own, marks, values=bits)
        return shadow
