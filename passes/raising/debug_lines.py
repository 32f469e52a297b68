"""Removes the `.loc` directives that raising leaves without an instruction."""

from xdsl.ir import Operation

from ...dialects import ptx


def _location(op: Operation | None) -> tuple[int | str, ...]:
    if isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "loc":
        return op.directive.data.args
    return ()


def drop_unused_locations(function: ptx.FuncOp) -> None:
    """Erase each `.loc` that another follows, unless a later `inlined_at` refers to it."""
    inlined_at: set[tuple[int | str, ...]] = set()
    for op in reversed(list(function.operations())):
        if not (args := _location(op)):
            continue
        if _location(op.next_op) and args[:3] not in inlined_at:
            op.detach()
            continue
        inlined_at.discard(args[:3])
        if "inlined_at" in args:
            inlined_at.add(args[-3:])
