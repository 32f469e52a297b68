"""Removing what a rewrite has left unused. Code that was dead before is the user's, and stays."""

from collections.abc import Iterable

from xdsl.ir import Operation
from xdsl.traits import Pure

from ...dialects import ptx


def _is_removable(op: Operation) -> bool:
    if isinstance(op, ptx.InstructionOp):
        return not op.effects & ~ptx.Effect.READ
    return op.has_trait(Pure)


def erase_with_dead_inputs(ops: Iterable[Operation]) -> None:
    """Only ops among `ops` may use their results."""
    work = list(ops)
    while work:
        inputs: dict[Operation, None] = {}
        for op in work:
            for nested in op.walk() if op.regions else (op,):
                for value in nested.operands:
                    if isinstance(value.owner, Operation):
                        inputs[value.owner] = None
            op.detach()
            op.drop_all_references()
        assert not any(result.first_use for op in work for result in op.results)
        work = [
            op
            for op in inputs
            if op.parent is not None
            and not any(result.first_use for result in op.results)
            and _is_removable(op)
        ]
