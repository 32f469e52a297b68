"""Removes the `.loc` directives that raising leaves without an instruction."""

from ...analyses.source_lines import debug_location
from ...dialects import ptx


def drop_unused_locations(function: ptx.FuncOp) -> None:
    """Erase each `.loc` that another follows, unless a later `inlined_at` refers to it."""
    inlined_at: set[tuple[int | str, ...]] = set()
    for op in reversed(list(function.operations())):
        if not (args := debug_location(op)):
            continue
        if debug_location(op.next_op) and args[:3] not in inlined_at:
            op.detach()
            continue
        inlined_at.discard(args[:3])
        if "inlined_at" in args:
            inlined_at.add(args[-3:])
