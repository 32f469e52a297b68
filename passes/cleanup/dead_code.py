"""Removes dead code. Passes that promise a small diff erase only what they have made dead."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation
from xdsl.traits import Pure

from ...dialects import ptx, tile
from ...dialects.bulk import operands_of


def _is_dead(op: Operation) -> bool:
    if not op.results or any([result.first_use for result in op.results]):
        return False
    if isinstance(op, tile.TileOp):
        return not op.effects & ~ptx.Effect.READ
    if not isinstance(op, ptx.InstructionOp):
        return op.has_trait(Pure)
    if op.form.is_pure:
        return True
    # Lanes on another path may wait for a shuffle, but never for an aligned instruction.
    lanes = ptx.Effect.LANES if "aligned" in op.modifiers else ptx.Effect.NONE
    return not op.effects & ~(ptx.Effect.READ | lanes)


def remove_unused(function: ptx.FuncOp) -> None:
    """Erase all of the function's dead code, including what was dead before the rewrite."""
    erase_with_dead_inputs(filter(_is_dead, function.operations()))


def erase_with_dead_inputs(ops: Iterable[Operation]) -> None:
    """Erase ops that only each other use, and then whatever only they needed."""
    work = list(ops)
    while work:
        inputs: dict[Operation | Block, None] = {}
        for op in work:
            for nested in op.walk() if op.regions else (op,):
                for value in operands_of(nested):
                    inputs[value.owner] = None
            op.detach()
            op.drop_all_references()
        assert not any(result.first_use for op in work for result in op.results)
        work = [op for op in inputs if op.parent and isinstance(op, Operation) and _is_dead(op)]
