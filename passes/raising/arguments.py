"""Makes tiles cross edges as single block arguments, in place of one argument for each register."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ...analyses.cfg.control_flow import incoming, passed_to
from ...analyses.gemm.chains import uncopied
from ...dialects import ptx, tile
from ...dialects.bulk import set_arguments
from ..lowering.pieces import register_width

_Cast = tile.FromRegistersOp | tile.ToRegistersOp


def _arguments_for(register: SSAValue) -> Iterator[BlockArgument]:
    """Yield the arguments to which a branch passes a register or a copy of it."""
    copies = [register]
    for value in copies:
        for use in value.uses:
            if isinstance(user := use.operation, ptx.MovOp) and user.copied:
                copies.append(user.results[0])
            elif argument := passed_to(user, use.index):
                yield argument


def _candidates(cast: _Cast) -> Iterator[list[BlockArgument]]:
    """Yield the arguments that a cast reads as a tile, or those that its registers become."""
    if isinstance(cast, tile.FromRegistersOp):
        yield [x for x in map(uncopied, cast.registers) if isinstance(x, BlockArgument)]
    # A layout with copies says that lanes agree, which need not be so on the other edges.
    elif all(digit.stride for digit in tile.layout_of(cast.tile).lanes):
        reached = [{x.block: x for x in _arguments_for(register)} for register in cast.registers]
        yield from ([found[block] for found in reached if block in found] for block in reached[0])


def _fill(arguments: Sequence[BlockArgument], held: tile.Tile) -> bool:
    """Whether these are arguments of one block, and the registers that lowering would give back."""
    width = register_width(held)
    return (
        1 < len(set(arguments)) == len(arguments) == held.bits * held.layout.count // width
        and all(ptx.width(argument) == width for argument in arguments)
        and all(x.block is arguments[0].block and x.block.first_use for x in arguments)
    )


def _change_arguments(
    block: Block,
    arguments: Sequence[BlockArgument],
    passed: Callable[[Operation, Sequence[SSAValue], BlockArgument], SSAValue],
) -> None:
    """Give a block other arguments. `passed` gives each one's value, from a branch's old values."""
    for branch in dict.fromkeys(use.operation for use in block.uses):
        assert isinstance(branch, ptx.TerminatorOp)
        operands = list(branch.operands[: branch.selects])
        for target, values in branch.edges:
            operands += (
                [passed(branch, values, x) for x in arguments] if target is block else values
            )
        branch.operands = operands
    set_arguments(block, arguments)


def _near(op: Operation) -> ptx.PositionAttr:
    """Return the position of the op or, if it is no statement, of the last one before it."""
    while not ptx.position(op).line and op.prev_op is not None:
        op = op.prev_op
    return ptx.PositionAttr(ptx.position(op))


def _bundle(registers: Sequence[BlockArgument], held: tile.Tile) -> list[_Cast]:
    """Replace these arguments by one tile. Return the casts that this puts on either side."""
    block, gone = registers[0].block, set(registers[1:])
    whole = BlockArgument(tile.TileType(held), block, 0)
    start = next(op for op in block.ops if not isinstance(op, ptx.LabelOp))
    at = _near(start)
    casts: list[_Cast] = [tile.ToRegistersOp.of([whole], [x.type for x in registers], at=at)]
    block.insert_op_before(casts[0], start)
    for register, result in zip(registers, casts[0].results, strict=True):
        register.replace_all_uses_with(result)

    def passed(branch: Operation, values: Sequence[SSAValue], argument: BlockArgument) -> SSAValue:
        if argument is not whole:
            return values[argument.index]
        operands = [values[x.index] for x in registers]
        casts.append(tile.FromRegistersOp.of(operands, [whole.type], at=_near(branch)))
        assert branch.parent is not None
        branch.parent.insert_op_before(casts[-1], branch)
        return casts[-1].results[0]

    kept = [whole if x is registers[0] else x for x in block.args if x not in gone]
    _change_arguments(block, kept, passed)
    return casts


def bundle_arguments(function: ptx.FuncOp) -> bool:
    """Make one argument of each tile that a cast shows. Return whether there was any."""
    work: list[tuple[int, int, _Cast]] = []
    order, changed = count(), False

    def add(cast: _Cast) -> None:
        # The largest go first, so that a part of a tile does not break up the whole.
        heapq.heappush(work, (-len(cast.registers), next(order), cast))

    for op in function.operations():
        if isinstance(op, _Cast) and any(result.first_use for result in op.results):
            add(op)
    while work:
        *_, cast = heapq.heappop(work)
        held = tile.tile_of(cast.tile if isinstance(cast, tile.ToRegistersOp) else cast.result)
        for arguments in _candidates(cast):
            if _fill(arguments, held):
                changed = True
                for new in _bundle(arguments, held):
                    add(new)
    return changed


def merge_twin_arguments(function: ptx.FuncOp) -> None:
    """Merge equal block arguments: nvcc carries a float twice if it is also used as bits."""
    for block in function.body.blocks:
        first: dict[object, BlockArgument] = {}
        for argument in block.args:
            passed = tuple(uncopied(value) for _, value in incoming(argument))
            raised = any(isinstance(x, OpResult) and isinstance(x.op, _Cast) for x in passed)
            twin = first.setdefault(passed if raised else argument, argument)
            if twin is not argument:
                argument.replace_all_uses_with(twin)
        if len(first) < len(block.args):
            _change_arguments(block, list(first.values()), lambda _, values, x: values[x.index])
