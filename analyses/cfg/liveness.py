"""Finds the values that are live where blocks begin and end."""

from collections import defaultdict
from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from .control_flow import ControlFlow


class Liveness:
    """
    The liveness of the given values only, since the cost is the sum of their live ranges. A branch
    uses what it passes, so such a value is live out only if it is used again itself.
    """

    def __init__(self, flow: ControlFlow, values: Iterable[SSAValue]):
        self.live_in: dict[Block, dict[SSAValue, None]] = defaultdict(dict)
        self.live_out: dict[Block, dict[SSAValue, None]] = defaultdict(dict)
        for value in values:
            home = value.owner.parent if isinstance(value.owner, Operation) else value.owner
            work = [use.operation.parent for use in value.uses]
            while work:
                block = work.pop()
                if block is None or block is home or value in self.live_in[block]:
                    continue
                self.live_in[block][value] = None
                for predecessor in flow.predecessors(block):
                    self.live_out[predecessor][value] = None
                    work.append(predecessor)
