"""Finds the loops whose addresses may follow a pattern that a few iterations do not show."""

from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import BlockArgument, Operation, SSAValue

from ...analyses.cfg.control_flow import Loop, incoming
from ...dialects import ptx
from ...dialects.ptx.operands import In

_ROUNDING = ("shr", "div", "rem", "and", "bfe")


def _slice(values: Iterable[SSAValue], follows: Callable[[SSAValue], bool]) -> Iterator[SSAValue]:
    """Yield the integers that these are computed from in registers."""
    work, seen = list(values), set[SSAValue]()
    while work:
        if (value := work.pop()) in seen or ptx.width(value) == 1 or not follows(value):
            continue
        seen.add(value)
        yield value
        if isinstance(value, BlockArgument):
            work += (passed for _, passed in incoming(value))
        elif isinstance(op := value.owner, ptx.InstructionOp) and not op.effects:
            work += op.operands


def _addresses(op: Operation) -> Iterator[SSAValue]:
    """Yield the registers of an access's address in global memory."""
    if isinstance(op, ptx.InstructionOp):
        spaces = [m for m in op.modifiers if m.startswith(("global", "shared", "local", "param"))]
        places = [arg for arg in op.form.args if isinstance(arg, ptx.Address)]
        for place, space in zip(places, spaces or ["global"], strict=False):
            leaves = ptx.leaves(place) if space == "global" else ()
            yield from (op.operands[x.index] for x in leaves if isinstance(x, In))


def divides_counter(loop: Loop) -> bool:
    """Return whether an address in a loop takes a quotient or remainder of what the loop counts."""

    def inside(value: SSAValue) -> bool:
        return (
            value.block if isinstance(value, BlockArgument) else value.owner.parent
        ) in loop.blocks

    used = (value for block in loop.blocks for op in block.ops for value in _addresses(op))
    owners = (value.owner for value in _slice(used, inside))
    divided = (op for op in owners if isinstance(op, ptx.InstructionOp) and op.opcode in _ROUNDING)
    sources = _slice((value for op in divided for value in op.operands), inside)
    return any(value.owner is loop.header for value in sources)
