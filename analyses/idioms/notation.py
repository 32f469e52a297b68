"""Writes raised arithmetic in the usual notation, without its rounding."""

from collections.abc import Sequence

from ...dialects import ptx, tile
from ...dialects.layout import ROW
from ...dialects.tile.formula import COMPARISONS, Step, operator
from ..symbolic.formulas import grouped

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<",
    "shr": ">>", **COMPARISONS,
}  # fmt: skip
_TEMPLATES = {"selp": "{2} ? {0} : {1}", "neg": "-{0}", "rcp": "1 / {0}"}
_CALLS = {"ex2": "exp2", "lg2": "log2", "nan": "unordered", "num": "ordered"}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_LOOSER_THAN_SUM = "?&|^<>="


def _step(step: Step, args: list[str]) -> str:
    kind = operator(step.mnemonic)
    parts = [grouped(arg, " ") for arg in args]
    name = kind.modifiers[0] if kind.opcode in ("set", "setp") and kind.modifiers else kind.opcode
    if symbol := _INFIX.get(name.removesuffix("u")):
        text = f"{parts[0]} {symbol} {parts[1]}"
        if len(args) == 3 and (logic := _INFIX.get("".join(kind.modifiers[1:2]))):
            text = f"({text}) {logic} {parts[2]}"
    elif name in ("fma", "mad"):
        text = f"{parts[0]} * {parts[1]} + {grouped(args[2], _LOOSER_THAN_SUM)}"
    elif name in ("cvt", "widen"):
        text = args[0]
        for rounding in filter(None, map(_ROUNDINGS.get, kind.modifiers)):
            text = f"{rounding}({text})"
        text = text if kind.result == kind.source else f"{kind.result}({text})"
    elif name in _TEMPLATES:
        text = _TEMPLATES[name].format(*parts)
    else:
        # PTX's copysign takes the sign first, and C's last.
        args = args[::-1] if name == "copysign" else args
        args = [f"abs({arg})" for arg in args] if "abs" in kind.modifiers else args
        text = f"{_CALLS.get(name, name)}{'_xorsign' * ('xorsign' in kind.modifiers)}"
        text += f"({', '.join(args)})"
    if "sat" in kind.modifiers and ptx.is_float(kind.result):
        text = f"clamp({text}, 0, 1)"
    return f"max({text}, 0)" if "relu" in kind.modifiers else text


def _reduction(op: tile.ReduceOp, names: Sequence[str]) -> str:
    combiner, axis = op.reduction.data.combiner, op.reduction.data.axis
    partial = tile.layout_of(op.result).shape[axis] > 1
    function = "partial_" * partial + "column_" * (axis == ROW) + combiner.replace("add", "sum")
    terms = [f"{function}({' * '.join(names[n] for n in factors)})" for factors in op.terms()]
    if combiner == "add" or len(terms) == 1:
        return " + ".join(terms)
    return f"{combiner}({', '.join(terms)})"


def notation(op: tile.TileOp, names: Sequence[str], temporary: str) -> str:
    """Write an op's value. A part that is used twice is named `temporary` and a number."""
    if isinstance(op, tile.ReduceOp):
        return _reduction(op, names)
    if isinstance(op, tile.ShuffleOp):
        return f"shuffle_{op.route.data.mode}({names[0]}, {op.route.data.lane})"
    if not isinstance(op, tile.FormulaOp):
        return f"transpose({names[0]})"
    bindings, _, value = op.formula.data.written(_step, names, temporary).rpartition("; ")
    return f"{value}, where {bindings}" if bindings else value
