"""Writes the terms of a block program in the usual notation, much as NumPy would."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from ...analyses.program.denotation import Array
from ...analyses.program.terms import ONE, Span, Term, addends, exponent_of, split
from .code import OPERATORS, Code, Precedence, binary, call, unary

Order: TypeAlias = tuple[int | None, ...]
"""The axes that an expression should have."""

_LONGEST = 120
"""A part with more characters gets a statement of its own."""
_DEEPEST = 120
"""A formula that nests more deeply says less than the program does."""


def _number(value: float) -> Code:
    text = f"{value:.5g}" if abs(value) > 1e6 or value % 1 or math.isnan(value) else str(int(value))
    return Code(text, Precedence.UNARY if value < 0 else Precedence.ATOM)


class Notation:
    def __init__(self, name_of: Callable[[Array], str]):
        self.statements: list[str] = []
        self._name_of = name_of
        self._written: dict[tuple[Term, Order], Code] = {}
        self._temporaries = 0
        self._recurrences: dict[Term, int] = {}

    def assign(self, target: str, term: Term, order: Order) -> None:
        text = self._write(term, order) if term.depth <= _DEEPEST else "..."
        self.statements.append(f"{target} {text}")

    def write(self, term: Term, order: Order) -> Code:
        if (term, order) not in self._written:
            code = self._write(term, order)
            if len(code.text) > _LONGEST:
                self._temporaries += 1
                self.statements.append(f"t{self._temporaries} = {code}")
                code = Code(f"t{self._temporaries}")
            self._written[term, order] = code
        return self._written[term, order]

    def _oriented(self, code: Code, own: Order, order: Order) -> Code:
        if len(own) == 2 and own[0] != own[1] and own[::-1] == order[-2:]:
            return code.then(".T")
        if len(own) == 1 and len(order) > 1 and own[0] == order[-2] != order[-1]:
            return code.then("[:, None]")
        return code

    def _write(self, term: Term, order: Order) -> Code:
        if (term, order) in self._written:
            return self._written[term, order]
        data = term.data
        match term.head:
            case "add":
                return self._sum(term, order)
            case "product" | "exp":
                return self._product(1, split(term)[1], order)
            case "array":
                code = Code(self._name_of(data))
                return (
                    self._oriented(code, data.order, order) if data.is_plain else code.then("[...]")
                )
            case "number":
                return Code(data)
            case "size":
                return Code(data[0], Precedence.ATOM if " " not in data[0] else Precedence.CHOICE)
            case "index" | "carried":
                return Code(term.head)
            case "recurrence":
                place = self._recurrences.setdefault(term, len(self._recurrences) + 1)
                return call(f"recurrence#{place}", *(self.write(x, order) for x in term.args))
            case "mask":
                return Code(data.kind)
            case "matmul":
                m, k, n = data.order
                a, b = self.write(term.args[0], (m, k)), self.write(term.args[1], (k, n))
                return self._oriented(binary(a, "@", b), (m, n), order)
            case "transposed":
                return self.write(term.args[0], order).then(".T")
            case "rearranged":
                parts = [self.write(x, ()) for x in dict.fromkeys(term.args)]
                if parts[1:]:
                    return call("concat", *parts)
                picked = parts[0].precedence == Precedence.ATOM and parts[0].text.endswith("[...]")
                return parts[0] if picked else parts[0].then("[...]")
            case "dequantise" | "rope":
                # The parts of a buffer that one idiom takes need not be told apart.
                texts = (
                    re.sub(r"#\d+(\[\.\.\.\])?$", "", self.write(x, ()).text) for x in term.args
                )
                code = call(term.head, *dict.fromkeys(texts))
                return self._oriented(code, tuple(x for x in data if x is not None), order)
            case _ if isinstance(data, Span):
                return self._reduction(term, order)
            case _:
                args = [self.write(x, order) for x in term.args]
                if term.head in OPERATORS and len(args) == 2:
                    return binary(args[0], term.head, args[1])
                return unary("~", args[0]) if term.head == "~" else call(term.head, *args)

    def _reduction(self, term: Term, order: Order) -> Code:
        span: Span = term.data
        own = order if span.axis in order else span.order
        own = own if span.axis in own else (*order, span.axis)
        in_loop = any(not isinstance(axis, int | None) for axis in term.axes - term.args[0].axes)
        name = f"partial_{term.head}" if span.partial or in_loop else term.head
        axis = [f"axis={own.index(span.axis) - len(own)}"] * (own[-1] != span.axis)
        return call(name, self.write(term.args[0], own), *axis)

    def _sorted(
        self, terms: Iterable[Term], order: Order, key: Callable[[Term], Sequence[int]]
    ) -> list[Term]:
        return sorted(terms, key=lambda x: (*key(x), self.write(x, order).text))

    def _sum(self, term: Term, order: Order) -> Code:
        if len(term.args) == 1:
            return self._product(*split(term), order)
        parts, total = addends(term), None
        for part in sorted(
            parts, key=lambda x: (parts[x] < 0, x is ONE, x.head == "mask", -len(x.axes), -x.depth)
        ):
            coefficient = parts[part] if total is None else abs(parts[part])
            code = self._product(coefficient, split(part)[1], order)
            total = code if total is None else binary(total, "-" if parts[part] < 0 else "+", code)
        return total or Code("0")

    def _product(self, coefficient: float, factors: dict[Term, float], order: Order) -> Code:
        above, below = list[Code](), list[Code]()
        plain = [x for x in factors if x.head != "exp"]
        for x in self._sorted(plain, order, lambda x: (bool(x.axes), -len(x.axes), -x.depth)):
            code, n = self.write(x, order), abs(factors[x])
            if n != 1:
                code = (
                    call("sqrt", code)
                    if n == 0.5
                    else Code(f"{code.within(Precedence.ATOM)}^{_number(n)}", Precedence.UNARY)
                )
            (above if factors[x] > 0 else below).append(code)
        if len(plain) < len(factors):
            above.append(call("exp", self.write(exponent_of(factors), order)))
        if abs(coefficient) != 1 or not above:
            above.insert(0, _number(abs(coefficient)))
        if coefficient < 0:
            above[0] = unary("-", above[0])
        code = reduce(_times, above)
        return reduce(lambda a, b: binary(a, "/", b), below, code)


def _times(a: Code, b: Code) -> Code:
    """A scalar times a matrix product needs no parentheses, but a product times a matrix does."""
    left = Code(f"({a})") if "@" in a.operator else a
    if b.operator == "@" and (a.is_simple or a.text[0].isdigit()) and "@" not in a.text:
        return Code(f"{a} * {b}", Precedence.PRODUCT, operator="*@")
    return binary(left, "*", b)
