"""Tells the loads that wait for a flag from the loads of data."""

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import ControlFlow, Loop, terminator
from ...analyses.cfg.slices import backward_slice
from ...dialects import ptx

ORDERED = frozenset(("relaxed", "acquire", "release", "acq_rel", "mmio"))


def polls_of(function: ptx.FuncOp) -> set[Operation]:
    """
    Return the loads that decide whether a spin loop is entered or left, and the volatile loads
    that are only compared. Among the former is the plain load that starts a compare-and-swap loop.
    """
    polls: set[Operation] = {
        op
        for op in function.operations()
        if isinstance(op, ptx.InstructionOp) and op.opcode == "ld" and "volatile" in op.modifiers
        if all(_is(use.operation, "setp") for result in op.results for use in result.uses)
    }
    flow = ControlFlow(function)
    for loop in flow.loops:
        exits = [b for b in loop.blocks if not loop.blocks.issuperset(terminator(b).successors)]
        loads = _deciding_loads(exits)
        if any(op.parent in loop.blocks and _is_strong(op) for op in loads):
            polls.update(loads, _deciding_loads(_guards(flow, loop)))
    return polls


def _is(op: Operation, opcode: str) -> bool:
    return isinstance(op, ptx.InstructionOp) and op.opcode == opcode


def _is_strong(op: ptx.InstructionOp) -> bool:
    return op.opcode == "atom" or not {"volatile", "cv", "cg", *ORDERED}.isdisjoint(op.modifiers)


def _guards(flow: ControlFlow, loop: Loop) -> list[Block]:
    """Return the block that holds the loop's first test, if the compiler has moved that out."""
    block = flow.dominator(loop.header)
    while block and terminator(block).selector is None:
        block = flow.dominator(block)
    return [block] if block else []


def _deciding_loads(blocks: list[Block]) -> list[ptx.InstructionOp]:
    """Return the loads and atomics on whose results these blocks' branches depend."""
    roots: list[SSAValue] = [s for block in blocks if (s := terminator(block).selector)]
    values = backward_slice(roots, lambda op: op.opcode not in ("ld", "atom"), through_blocks=True)
    owners = (value.owner for value in values)
    return [
        op for op in owners if isinstance(op, ptx.InstructionOp) and op.opcode in ("ld", "atom")
    ]
