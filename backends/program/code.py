"""Python expressions as text, with no more parentheses than they need."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum


class Precedence(IntEnum):
    CHOICE = 0
    OR = 1
    AND = 2
    COMPARISON = 3
    BITS = 4
    SUM = 5
    PRODUCT = 6
    UNARY = 7
    ATOM = 8


OPERATORS = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Precedence.COMPARISON),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), Precedence.BITS),
    **dict.fromkeys(("+", "-"), Precedence.SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), Precedence.PRODUCT),
}


@dataclass(frozen=True)
class Code:
    text: str
    precedence: Precedence = Precedence.ATOM
    element: str = "index"
    """The PTX type that the expression really has, or `index` for an unbounded integer."""
    shape: tuple[int, ...] = ()
    """The shape that it really has, which may need broadcasting to that of its value."""
    bits: int | None = None
    """Set for a literal, which takes its type from what it is combined with."""
    operator: str = ""
    parts: tuple[Code, ...] = ()
    """The operands of `operator`, so that a user can simplify."""
    repeatable: bool = False
    """Whether it is better written out at each use than given a name."""

    def __str__(self) -> str:
        return self.text

    @property
    def is_simple(self) -> bool:
        """Whether this is a name or a literal, and so costs nothing to repeat."""
        return self.repeatable or self.bits is not None or self.text.isidentifier()

    def mentions(self, name: str) -> bool:
        return re.search(rf"(?<![\w.]){name}\b", self.text) is not None

    def within(self, precedence: int) -> str:
        """Return the text, in parentheses if it binds less tightly than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"

    def typed(self, element: str) -> Code:
        return replace(self, element=element)

    def then(self, suffix: str, shape: tuple[int, ...] | None = None) -> Code:
        """Append a subscript, an attribute or a method call."""
        text = self.within(Precedence.ATOM) + suffix
        return Code(text, element=self.element, shape=self.shape if shape is None else shape)


def joint_shape(*codes: Code) -> tuple[int, ...]:
    rank = max((len(code.shape) for code in codes), default=0)
    padded = [(1,) * (rank - len(code.shape)) + code.shape for code in codes]
    return tuple(max(sizes) for sizes in zip(*padded, strict=True))


def literal(text: str, element: str, bits: int) -> Code:
    return Code(text, Precedence.UNARY if text[0] == "-" else Precedence.ATOM, element, bits=bits)


def integer(number: int) -> Code:
    return literal(str(number), "index", number)


def call(function: str, *args: Code | str, element: str = "index") -> Code:
    """Call an elementwise function."""
    codes = tuple(arg for arg in args if isinstance(arg, Code))
    text = f"{function}({', '.join(map(str, args))})"
    return Code(text, Precedence.ATOM, element, joint_shape(*codes), None, function, codes)


def unary(operator: str, operand: Code) -> Code:
    text = operator + operand.within(Precedence.ATOM)
    return Code(text, Precedence.UNARY, operand.element, operand.shape, None, operator, (operand,))


def binary(left: Code, operator: str, right: Code, element: str = "index") -> Code:
    if operator == "+" and right.precedence == Precedence.UNARY and right.text[0] == "-":
        positive = right.parts[0] if right.parts else Code(right.text[1:], shape=right.shape)
        return binary(left, "-", positive, element)
    if operator == "+" and right.operator == "*" and right.text[0] == "-":
        return binary(left, "-", Code(right.text[1:], right.precedence, shape=right.shape), element)
    precedence = OPERATORS[operator]
    first, second = precedence, precedence + 1
    if precedence == Precedence.BITS:  # Few readers know how these rank.
        first = second = Precedence.UNARY
        if left.operator == operator:
            first = precedence
    elif precedence == Precedence.COMPARISON:
        first = second = Precedence.SUM
    text = f"{left.within(first)} {operator} {right.within(second)}"
    return Code(text, precedence, element, joint_shape(left, right), None, operator, (left, right))


def quoted(text: str) -> str:
    """Write a user's text as an ASCII string literal."""
    return '"{}"'.format(text.encode("unicode_escape").decode().replace('"', '\\"'))


def tuple_of(items: Iterable[object]) -> str:
    """Write a sequence of numbers or expressions as a tuple."""
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
