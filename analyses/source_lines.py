"""The line of CUDA or Triton source that each line of PTX came from, by `.loc` and `.file`."""

from xdsl.ir import Operation

from ..dialects import ptx

_Place = tuple[int | str, ...]
"""A file's number, a line and a column."""


def debug_location(op: Operation | None) -> _Place:
    """Return the operands of a `.loc` directive, or nothing for any other op."""
    if isinstance(op, ptx.DirectiveOp) and op.directive.data.name == "loc":
        return op.directive.data.args
    return ()


def source_lines(function: ptx.FuncOp) -> dict[int, str]:
    """
    Map the function's lines to `kernel.cu:14`, or to `math.h:90, inlined at kernel.cu:14`.

    Of a chain of inlined calls, the two ends are given. Lines without a known source are left out.
    """
    files = {
        note.args[0]: str(note.args[1]).strip('"').replace("\\\\", "\\")
        for op in function.module.body.ops
        if isinstance(op, ptx.DirectiveOp)
        if (note := op.directive.data).name == "file" and len(note.args) > 1
    }

    def spell(place: _Place) -> str:
        return f"{files[place[0]]}:{place[1]}" if place[0] in files and place[1] else ""

    outermost: dict[_Place, _Place] = {}
    found: dict[int, str] = {}
    current = ""
    for op in function.operations() if files else ():
        if not isinstance(op, ptx.DirectiveOp):
            if current and (line := ptx.position(op).line):
                found.setdefault(line, current)
        elif len(args := debug_location(op)) > 1:
            place, call = args[:3], args[-3:]
            outermost[place] = outermost.get(call, call) if "inlined_at" in args else place
            ends = dict.fromkeys(text for end in (place, outermost[place]) if (text := spell(end)))
            current = ", inlined at ".join(ends)
    return found
