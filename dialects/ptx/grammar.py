"""Operands and constant expressions (PTX ISA 4.5, 6), as both PTX and the dialect write them."""

import math
import operator
import re
import string
from collections.abc import Callable
from typing import NoReturn, TypeVar

from .operands import (
    Address,
    Element,
    Float,
    Group,
    Negated,
    Not,
    Offset,
    Operand,
    Out,
    Pair,
    Selected,
    Sink,
    Tied,
    Vector,
)

MAX_NESTING = 100
"""Of brackets and operators within one operand or initialiser."""

_TOKEN = re.compile(
    r"""\s*(
        0[fF][0-9a-fA-F]{8}\b | 0[dD][0-9a-fA-F]{16}\b | 0[xX][0-9a-fA-F]+U? | 0[bB][01]+U?
      | (?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ | \d+U?
      | \.[A-Za-z_]\w*(?:::\w+)* | [A-Za-z_$\#@][\w$]* | %[\w$]+ | "(?:[^"\\\n]|\\.)*+"
      | << | >> | <= | >= | == | != | && | \|\| | \S | \Z
    )""",
    re.VERBOSE | re.ASCII,
)
_LETTERS = frozenset(string.ascii_letters)
_SIGILS = frozenset("_$%#@")
_MASK = (1 << 64) - 1
_PRECEDENCE = {
    symbol: level
    for level, symbols in enumerate(
        ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), start=1
    )
    for symbol in symbols.split()
}
_COMPARISONS = {
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": int.__and__, "|": int.__or__, "^": int.__xor__}
_Item = TypeVar("_Item")


class GrammarError(Exception):
    def __init__(self, message: str, offset: int):
        super().__init__(message)
        self.message = message
        self.offset = offset


class _Unsigned(int):
    """A `.u64` constant; a plain `int` is an `.s64`."""


def _wrap(value: int, unsigned: bool) -> int:
    value &= _MASK
    return _Unsigned(value) if unsigned else value - (value >> 63 << 64)


def is_name(token: str) -> bool:
    first = token[:1]
    return first in _LETTERS or (first in _SIGILS and len(token) > 1)


def is_symbol(token: str) -> bool:
    """Return whether this is a name and not a constant."""
    return is_name(token) and token != "WARP_SZ"


class Tokens:
    """A cursor over `text[start:end]`. `token` is the next one, or empty at the end."""

    def __init__(self, text: str, start: int = 0, end: int | None = None):
        self.text = text
        self.limit = len(text) if end is None else end
        self.depth = 0
        self.token = ""
        self.start = self.end = self.consumed = start
        self.advance()

    def advance(self) -> str:
        taken, self.consumed = self.token, self.end
        match = _TOKEN.match(self.text, self.end, self.limit)
        assert match is not None
        self.token = match[1]
        self.start, self.end = match.span(1)
        return taken

    def skip_to(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def starts_line(self) -> bool:
        return "\n" in self.text[self.consumed : self.start]

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(f"'{token}'")

    def expected(self, what: str) -> NoReturn:
        if self.token:
            self.fail(f"expected {what}, found {self.token[:40]!r}")
        cause = "; the text ends here, as if truncated" if self.limit == len(self.text) else ""
        raise GrammarError(f"expected {what}{cause}", self.consumed)

    def fail(self, message: str) -> NoReturn:
        raise GrammarError(message, self.start)

    def name(self) -> str:
        """Parse a name as PTX spells it; `#` and `@` begin names only in the dialect."""
        if not (is_name(self.token) or self.token == "_") or self.token[0] in "#@":
            self.expected("a name")
        return self.advance()

    def nested(self, parse: Callable[[], _Item]) -> _Item:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        result = parse()
        self.depth -= 1
        return result

    def separated(self, parse: Callable[[], _Item], closing: str) -> tuple[_Item, ...]:
        """Parse items between commas, up to and including `closing`."""
        found: list[_Item] = []
        while not (self.token == closing and not found):
            found.append(self.nested(parse))
            if not self.accept(","):
                break
        if not self.accept(closing):
            self.expected(f"',' or '{closing or ';'}'")
        return tuple(found)

    def integer(self) -> int:
        return self._whole(self.constant())

    def literal_integer(self) -> int:
        """Parse one number, in a place where an operator after it is not arithmetic."""
        return self._whole(self.literal())

    def _whole(self, value: int | Float) -> int:
        if isinstance(value, Float):
            raise GrammarError("expected an integer", self.consumed - 1)
        return int(value)

    def constant(self) -> int | Float:
        value = self._conditional()
        return value if isinstance(value, Float) else int(value)

    def _conditional(self) -> int | Float:
        condition = self._binary(1)
        if not self.accept("?"):
            return condition
        first = self.nested(self._conditional)
        self.expect(":")
        second = self.nested(self._conditional)
        # The manual converts both to a common type; ptxas does not.
        return first if condition else second

    def _binary(self, lowest: int) -> int | Float:
        left = self._unary()
        while (level := _PRECEDENCE.get(self.token, 0)) >= lowest:
            symbol = self.advance()
            right = self.nested(lambda: self._binary(level + 1))
            if isinstance(left, Float) or isinstance(right, Float):
                left = self._on_floats(symbol, left, right)
            else:
                left = self._on_integers(symbol, left, right)
        return left

    def _on_floats(self, symbol: str, left: int | Float, right: int | Float) -> int | Float:
        a, b = (x.value if isinstance(x, Float) else float(x) for x in (left, right))
        if symbol in _COMPARISONS:
            return int(_COMPARISONS[symbol](a, b))
        if symbol == "/":
            return Float.of(a / b if b else a * math.copysign(math.inf, b))
        if symbol not in _ARITHMETIC:
            self.fail(f"'{symbol}' needs integers")
        return Float.of(_ARITHMETIC[symbol](a, b))

    def _on_integers(self, symbol: str, a: int, b: int) -> int:
        if symbol in ("<<", ">>"):
            return _wrap(a << (b & 63) if symbol == "<<" else a >> (b & 63), type(a) is _Unsigned)
        if symbol in ("&&", "||"):
            return int(bool(a and b) if symbol == "&&" else bool(a or b))
        unsigned = symbol == "%" or _Unsigned in (type(a), type(b))
        a, b = _wrap(a, unsigned), _wrap(b, unsigned)
        if symbol in _COMPARISONS:
            return int(_COMPARISONS[symbol](a, b))
        if symbol in ("/", "%"):
            if not b:
                raise GrammarError("division by zero", self.consumed - 1)
            quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
            return _wrap(quotient if symbol == "/" else a % b, unsigned)
        return _wrap((_ARITHMETIC | _BITWISE)[symbol](a, b), unsigned)

    def _unary(self) -> int | Float:
        if self.token in ("-", "+", "!", "~"):
            symbol = self.advance()
            value = self.nested(self._unary)
            if symbol == "+":
                return value
            if isinstance(value, Float):
                if symbol != "-":
                    self.fail(f"'{symbol}' needs an integer")
                return Float(value.bits ^ 1 << value.width - 1, value.width)
            if symbol == "!":
                return int(not value)
            return _wrap(~value, True) if symbol == "~" else _wrap(-value, type(value) is _Unsigned)
        if not self.accept("("):
            return self.literal()
        if self.token in (".s64", ".u64"):
            unsigned = self.advance() == ".u64"
            self.expect(")")
            value = self.nested(self._unary)
            if isinstance(value, Float):
                self.fail("a cast needs an integer")
            return _wrap(value, unsigned)
        value = self.nested(self._conditional)
        self.expect(")")
        return value

    def literal(self) -> int | Float:
        text = self.token
        if self.accept("WARP_SZ"):
            return 32
        if not text.lstrip(".")[:1].isdecimal() or not text.isascii():
            self.expected("an operand")
        prefix, digits = text[:2].lower(), text.removesuffix("U")
        if prefix in ("0f", "0d"):
            value = Float(int(text[2:], 16), 32 if prefix == "0f" else 64)
        elif prefix not in ("0x", "0b") and not digits.isdecimal():
            value = Float.of(float(text))
        else:
            try:
                value = int(digits, {"0x": 16, "0b": 2}.get(prefix, 8 if text[0] == "0" else 10))
            except ValueError:
                self.fail(f"invalid number '{text[:40]}'")
            if value > _MASK:
                self.fail(f"{text[:40]} does not fit in 64 bits")
            value = _wrap(value, digits != text or value >> 63 > 0)
        self.advance()
        return value


class OperandParser(Tokens):
    """`resolve` takes the name at the cursor, with any component, and says what it is."""

    def __init__(
        self, text: str, start: int, end: int, resolve: Callable[[Tokens], Operand], call: bool
    ):
        super().__init__(text, start, end)
        self.resolve = resolve
        self.call = call

    def operands(self) -> tuple[Operand, ...]:
        return self.separated(self._operand, "")

    def _operand(self) -> Operand:
        first = self._single()
        return Pair((first, self._single())) if self.accept("|") else first

    def _single(self) -> Operand:
        if self.accept("{"):
            return Vector(self.separated(self._operand, "}"))
        if self.call and self.depth == 1 and self.accept("("):
            return Group(self.separated(self._operand, ")"))
        if self.accept("["):
            if self.token == "]":
                self.expected("an address")
            base, *extra = self.separated(self._operand, "]")
            if isinstance(base, Offset):
                return self._selected(Address(base.base, base.offset, (*extra,), not base.offset))
            return self._selected(Address(base, 0, (*extra,)))
        if self.accept("_"):
            return Sink()
        if self.token in ("!", "-"):
            following = Tokens(self.text, self.end, self.limit).token
            if is_symbol(following):
                return (Not if self.advance() == "!" else Negated)(self.nested(self._single))
        if not is_symbol(self.token):
            return self.constant()
        named = self.resolve(self)
        if isinstance(named, Out) and self.accept("="):
            named = Tied(self.resolve(self), named)
        if self.accept("["):
            named = Element(named, self.nested(self._single))
            self.expect("]")
        if self.token in ("+", "-"):
            return Offset(named, self.integer())
        return self._selected(named)

    def _selected(self, operand: Operand) -> Operand:
        if self.token[:1] == "." and self.token[1:].isidentifier() and self.start == self.consumed:
            return Selected(operand, self.advance()[1:])
        return operand
