"""The tracer whose trace is to hold for other blocks and sizes too."""

from collections.abc import Collection

import numpy as np
from xdsl.ir import Block, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, Loop
from ...analyses.trace.graph import Array, depends_on_data
from ...dialects import ptx
from ..emulator.threads import Threads
from ..launch_file import Launch
from .tracer import Tracer


class GeneralTracer(Tracer):
    """
    A loop's counter is a constant in each iteration, but after the loop it stands for the number of
    iterations. Such a use is marked by adding the loop's input `%exit`, which is zero in this run.
    """

    def __init__(self, launch: Launch, symbolic: Collection[str]):
        super().__init__(launch, symbolic, any_block=True)
        self._exits: dict[Loop, Array] = {}
        self._open_loops: dict[Block, list[Loop]] = {}
        """The loops around each block whose length depends on an input."""

    def _note_branch(
        self, op: ptx.TerminatorOp, flow: ControlFlow, edge: int, shadow: Array, bits: Array
    ) -> None:
        super()._note_branch(op, flow, edge, shadow, bits)
        if (loop := self.trace.conditions[-1].loop) and loop not in self._exits:
            self._exits[loop] = self._input("%exit", np.int32(0))
            for block in loop.blocks:
                self._open_loops.setdefault(block, []).append(loop)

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
