"""A formula's steps and constants, as both printers of block programs see them."""

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Step, decode, operator
from .code import Code, literal

SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
OPPOSITES = {"ltu": ">=", "leu": ">", "gtu": "<=", "geu": "<"}
"""For each unordered test, the symbol of the test that fails exactly where it holds."""
UNTYPED = ("b8", "b16", "b32", "b64")


class Unprintable(Exception):
    """Says what has no counterpart in the language that is being printed."""


def is_integer(element: str) -> bool:
    return element != "pred" and not is_float(element)


def whole_constant(bits: int, element: str) -> Code:
    """Spell an integer or a predicate. What looks like a mask is in hexadecimal."""
    if element == "pred":
        return literal(str(bool(bits)), element, bits)
    number = int(decode(bits, element))
    hexadecimal = element[0] != "s" and (number > 4096 or number in (0xF0, 0xFF, 0xFFF))
    return literal(f"0x{number:X}" if hexadecimal else str(number), element, bits)


def result_type(step: Step) -> str:
    kind = operator(step.mnemonic)
    if kind.opcode == "testp":
        return "pred"
    if TYPE_BITS[kind.result] == step.width or is_float(kind.result):
        return kind.result
    return f"{kind.result[0]}{step.width}"


def operand_types(step: Step) -> list[str]:
    kind = operator(step.mnemonic)
    return [kind.argument(place) for place in range(len(step.args))]
