"""Small edits of a control-flow graph."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...analyses.cfg.control_flow import terminator
from ...dialects import ptx


def set_edges(branch: ptx.TerminatorOp, edges: Sequence[ptx.Edge]) -> None:
    """Change a branch's edges in place, so that references to the op stay valid."""
    passed = [value for _, values in edges for value in values]
    branch.operands = [*branch.operands[: branch.selects], *passed]
    branch.successors = [block for block, _ in edges]


def jump(target: Block, values: Sequence[SSAValue] = ()) -> ptx.TerminatorOp:
    """Return a jump, for which the emitter writes a `bra` unless the target comes next."""
    return ptx.FallthroughOp.to((target, values))


def insert_before(block: Block, new: Block) -> Block:
    assert block.parent is not None
    block.parent.insert_block_before(new, block)
    return new


def insert_after(block: Block, new: Block) -> Block:
    assert block.parent is not None
    block.parent.insert_block_after(new, block)
    return new


def split_before(op: Operation) -> Block:
    """Split the block before `op` and return the second half, into which the first falls."""
    head = op.parent
    assert head is not None
    tail = head.split_before(op)
    head.add_op(jump(tail))
    return tail


def block_like(values: Sequence[SSAValue]) -> Block:
    """Return a block with an argument for each value, in the same register."""
    block = Block(arg_types=[value.type for value in values])
    for argument, value in zip(block.args, values, strict=True):
        argument.name_hint = value.name_hint
    return block


def absorb_successor(block: Block) -> bool:
    """Append the block's only successor to it, unless another edge leads there too."""
    branch = terminator(block)
    if len(branch.successors) != 1 or branch.selects:
        return False
    successor, values = branch.edges[0]
    if successor is block or not successor.has_one_use():
        return False
    for argument, value in zip(successor.args, values, strict=True):
        argument.replace_all_uses_with(value)
    erase(branch)
    for op in list(successor.ops):
        op.detach()
        block.add_op(op)
    erase_blocks([successor])
    return True


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def erase_blocks(blocks: Sequence[Block]) -> None:
    """Erase blocks that nothing else refers to, though they may refer to each other."""
    for block in blocks:
        assert block.parent is not None
        block.parent.detach_block(block)
        block.drop_all_references()


def branch_instead_of_returning(blocks: Iterable[Block], target: Block) -> list[Block]:
    """
    Make each `ret` a branch, which passes the `.reg` results if the target has arguments. Return
    the blocks again, with those that this splits off.
    """
    work, done = list(blocks)[::-1], list[Block]()
    while work:
        done.append(block := work.pop())
        returns = (op for op in block.ops if isinstance(op, ptx.InstructionOp))
        if (op := next((op for op in returns if op.opcode == "ret"), None)) is None:
            continue
        results = list(op.implicit) if target.args else []
        if op.guard is None:
            branch = jump(target, results)
        else:
            assert op.next_op is not None
            work.append(rest := split_before(op.next_op))
            flags = () if op.form.guard else ("not",)
            branch = ptx.CondBraOp.to((target, results), (rest, ()), selector=op.guard, flags=flags)
        erase(op)
        erase(terminator(block))
        block.add_op(branch)
    return done


def return_block() -> Block:
    return Block([ptx.Builder().emit("ret"), ptx.EndOp.to()])
