"""Reads one step of a formula as a term over the reals, which ignores rounding."""

import math
from collections.abc import Sequence

from ...dialects.ptx import is_float
from ...dialects.tile.formula import COMPARISONS, Step, operator
from ..exact_functions import EXPONENT_OF_ONE
from .terms import (
    ONE,
    ZERO,
    Span,
    Term,
    add,
    addends,
    as_number,
    exp,
    log,
    make,
    number,
    power,
    product,
    scaled,
    split,
    subtract,
)  # fmt: skip

_SYMBOLS = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_FLT_MAX = 3.4028e38
"""Many kernels start an extreme from this, which is as good as infinity for finite f32."""


def maximum(head: str, args: Sequence[Term]) -> Term:
    """Return the `maximum` or `minimum` of some terms."""
    neutral = -math.inf if head == "maximum" else math.inf
    flat = {x for arg in args for x in (arg.args if arg.head == head else [arg])}
    sign = math.copysign(1, neutral)
    inside = (x for x in flat if sign * (as_number(x) or 0) < _FLT_MAX)
    kept = sorted(inside, key=lambda x: x.serial)
    if head == "maximum" and len(kept) == 2 and ZERO in kept:
        (x,) = (x for x in kept if x is not ZERO)
        squares = x.head == "mean" and not any(n % 2 for n in split(x.args[0])[1].values())
        return x if squares else make("relu", x)
    return make(head, *kept) if kept[1:] else kept[0] if kept else number(neutral)


def _is_statistic(term: Term) -> bool:
    """Return whether a term depends on data only through reductions."""
    if term.head == "carried" or (isinstance(term.data, Span) and term.head in ("sum", "max")):
        return True
    inner = [arg for arg in term.args if arg.axes or arg.args]
    passes = term.head in ("add", "product", "exp", "maximum")
    return passes and bool(inner) and all(map(_is_statistic, inner))


def select(test: Term, then: Term, otherwise: Term) -> Term:
    """Return a choice, less the guards that only matter in a row that is empty or all masked."""
    if test.head == "~":
        return select(test.args[0], otherwise, then)
    if then is otherwise:
        return then
    if test.head in ("==", "!=", ">") and as_number(test.args[1]) in (0, -math.inf):
        guard, usual = (then, otherwise) if test.head == "==" else (otherwise, then)
        if as_number(guard) is not None and _is_statistic(test.args[0]):
            return usual
        # A lane's own running maximum, while all that it has met is masked.
        running = any(x.head == "carried" for x in test.args[0].args)
        empty = test.args[0].head == "maximum" and as_number(test.args[1]) == -math.inf
        if running and empty and (guard.head == "carried" or as_number(guard) is not None):
            return usual
    return make("where", test, then, otherwise)


def _exponent_field(x: Term) -> Term | None:
    return (
        exp(scaled(subtract(x, number(EXPONENT_OF_ONE)), math.log(2)))
        if addends(x).get(ONE) == EXPONENT_OF_ONE - 126
        else None
    )


def _plain(opcode: str, modifiers: Sequence[str], args: Sequence[Term], floating: bool) -> Term:
    match opcode, args:
        case "cvt" | "widen" | "mov", [x]:
            rounding = next((_ROUNDINGS[m] for m in modifiers if m in _ROUNDINGS), None)
            return make(rounding, x) if rounding else x
        case "add", _:
            return add(*args)
        case "sub", [a, b]:
            return subtract(a, b)
        case "neg", [a]:
            return scaled(a, -1)
        case "mul", _ if "hi" not in modifiers:
            return product(*args)
        case "fma" | "mad", [a, b, c] if "hi" not in modifiers:
            return add(product(a, b), c)
        case "div", [a, b] if floating:
            return product(a, power(b, -1))
        case "rcp" | "sqrt" | "rsqrt", [a]:
            return power(a, {"rcp": -1, "sqrt": 0.5, "rsqrt": -0.5}[opcode])
        case "ex2", [a]:
            return exp(scaled(a, math.log(2)))
        case "lg2", [a]:
            return scaled(log(a), 1 / math.log(2))
        case "max" | "min", _ if "xorsign" not in modifiers:
            return maximum(f"{opcode}imum", args)
        case "min", [a, b] if (limit := as_number(b) or 0) > 0:
            return make("clip", a, number(-limit), b)
        case "selp", [a, b, test]:
            return select(test, a, b)
        case "setp" | "set", [a, b] if symbol := COMPARISONS.get(modifiers[0].removesuffix("u")):
            return make(symbol, a, b)
        case "not", _:
            return make("~", *args)
        case "shl" | "bits", [a, amount, *_] if as_number(amount) == 23 and (
            found := _exponent_field(a)
        ):
            return found
        case "copysign", [sign, size]:
            return make(opcode, size, sign)
        case _:
            return make(_SYMBOLS.get(opcode, opcode), *args)


def step_term(step: Step, args: Sequence[Term]) -> Term:
    kind = operator(step.mnemonic)
    term = _plain(kind.opcode, kind.modifiers, args, is_float(kind.source))
    if "sat" in kind.modifiers and is_float(kind.result):
        term = make("clip", term, ZERO, ONE)
    return maximum("maximum", [term, ZERO]) if "relu" in kind.modifiers else term
