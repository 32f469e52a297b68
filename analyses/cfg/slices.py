"""Backward slices: the values that others are computed from."""

from collections.abc import Callable, Iterable

from xdsl.ir import BlockArgument, SSAValue

from ...dialects import ptx
from .control_flow import incoming


def backward_slice(
    roots: Iterable[ptx.Operand],
    follows: Callable[[ptx.InstructionOp], bool],
    through_blocks: bool = False,
) -> set[SSAValue]:
    """
    Return the roots and all that they depend on through the instructions that `follows` accepts.

    The values at which the walk stops are included. With `through_blocks` it goes on from a block
    argument to the values that are passed to it.
    """
    found: set[SSAValue] = set()
    work = [root for root in roots if isinstance(root, SSAValue)]
    while work:
        if (value := work.pop()) in found:
            continue
        found.add(value)
        if isinstance(value, BlockArgument):
            work += (passed for _, passed in incoming(value)) if through_blocks else ()
        elif isinstance(op := value.owner, ptx.InstructionOp) and follows(op):
            work += op.operands
    return found
