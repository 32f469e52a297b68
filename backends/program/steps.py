"""The types of a formula's steps, as the printers of block programs see them."""

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Step, operator


class Unprintable(Exception):
    """Says what has no counterpart in the language that is being printed."""


def result_type(step: Step) -> str:
    kind = operator(step.mnemonic)
    if kind.opcode == "testp":
        return "pred"
    if TYPE_BITS[kind.result] == step.width or is_float(kind.result):
        return kind.result
    return f"{kind.result[0]}{step.width}"


def operand_types(step: Step) -> list[str]:
    kind = operator(step.mnemonic)
    types = [kind.operand(place) for place in range(len(step.args))]
    if kind.opcode == "mad" and "wide" in kind.modifiers:
        types[2] = result_type(step)
    elif kind.opcode == "slct":
        types[:2] = kind.result, kind.result
    elif kind.opcode in ("bfe", "bfi"):
        types[-2:] = "u32", "u32"
    return types
