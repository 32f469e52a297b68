"""The polynomial that each integer instruction gives, if nothing wraps."""

from collections.abc import Callable

from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import Operator
from .polynomials import (
    ONE,
    ZERO,
    Poly,
    at_least_zero,
    bit_and,
    bit_or,
    bit_xor,
    divided,
    is_flag,
    is_zero,
    maximum,
    minimum,
    negated,
    number,
    power_of_two,
    remainder,
    selected,
    with_remainders,
)

_OPCODES = frozenset({
    "add", "sub", "neg", "abs", "mul", "mad", "mul24", "mad24", "div", "rem", "min", "max", "shl",
    "shr", "and", "or", "xor", "not", "cvt", "setp", "selp", "bits", "bfe", "bfi", "whole",
})  # fmt: skip
_FIRST_HIGH_BIT = 20
_UNSIGNED_ORDER = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def is_index_step(kind: Operator) -> bool:
    floats = is_float(kind.source) or is_float(kind.result)
    return kind.opcode in _OPCODES and not floats and {"sat", "cc"}.isdisjoint(kind.modifiers)


def _unsigned(p: Poly, bits: int) -> Poly:
    return p if p.terms else number(p.constant % (1 << bits))


class Steps:
    """
    `is_negative` says whether a polynomial was negative in this run, and if not makes that a
    condition of the program. `is_multiple` does the same for divisibility.
    """

    def __init__(
        self, is_negative: Callable[[Poly], bool], is_multiple: Callable[[Poly, int], bool]
    ):
        self._was_negative = is_negative
        self._is_multiple = is_multiple
        self._multipliers: dict[int, int] = {}
        """The large constants that have been factors, with the width of the other."""

    def _sign(self, p: Poly) -> Poly:
        return ZERO if p.bounds[0] >= 0 or not self._was_negative(p) else at_least_zero(-p - 1)

    def apply(self, kind: Operator, args: list[Poly]) -> Poly:
        opcode, bits, signed = kind.opcode, TYPE_BITS[kind.source], kind.source[0] == "s"
        a, b = args[0], args[min(1, len(args) - 1)]
        if kind.source == "pred":
            return _logic(opcode, a, b)
        monomials = {monomial for p in args for monomial, _ in p.terms}
        if len(monomials) == 1 and is_flag(flag := monomials.pop()) and opcode != "setp":
            on = [number(p.constant + sum(factor for _, factor in p.terms)) for p in args]
            off = [number(p.constant) for p in args]
            return selected(Poly(((flag, 1),)), self.apply(kind, on), self.apply(kind, off))
        match opcode:
            case "add" | "sub":
                return with_remainders(a + b if opcode == "add" else a - b)
            case "neg" | "not":
                return -a - (opcode == "not")
            case "abs":
                return maximum(a, -a)
            case "mul" | "mad" | "mul24" | "mad24":
                return with_remainders(sum(args[2:], self._product(kind, a, b)))
            case "selp":
                return selected(args[2], a, b)
            case "shl":
                return a * power_of_two(b)
            case "and":
                return bit_and(a, b)
            case "or" | "xor":
                return self._join(bit_or if opcode == "or" else bit_xor, a, b)
            case "bits":
                moved = a * (1 << b.constant) if b.constant >= 0 else self._shift(a, -b)
                truncates = args[2].constant == 0xFFFFFFFF and b == ZERO
                if b.constant < 0 and args[2].constant + 1 << -b.constant in (1 << bits, 1 << 32):
                    truncates = self._sign(a) == ZERO
                return moved if truncates else bit_and(moved, args[2])
            case "bfe":
                return self._field(a, b, args[2], signed)
            case "bfi":
                low, size = power_of_two(args[2]), power_of_two(args[3]) - 1
                return bit_and(a, size) * low + bit_and(b, -(size * low) - 1)
            case "whole":
                return at_least_zero(a - b)
            case "setp":
                return self._compare(kind, a, b)
            case _:
                pass
        if not signed:
            a, b = _unsigned(a, bits), _unsigned(b, bits)
        match opcode:
            case "shr":
                if b.constant >= bits - 1 and not b.terms and a.terms:
                    return -self._sign(a) if signed else self._sign(a) * (b.constant < bits)
                return self._shift(a, b)
            case "div" | "rem":
                sign = ONE - self._sign(a) * 2 if signed else ONE
                return (divided if opcode == "div" else remainder)(a * sign, b) * sign
            case "min" | "max":
                return (minimum if opcode == "min" else maximum)(a, b)
            case _:
                return a

    def _field(self, a: Poly, start: Poly, length: Poly, signed: bool) -> Poly:
        shifted, size = divided(a, power_of_two(start)), power_of_two(length)
        if not signed or length == ZERO:
            return remainder(shifted, size)
        half = power_of_two(length - 1)
        # This is how compilers take the sign of `a << n`, which is that of `a` unless it wraps.
        is_sign = a.depends_on("block") and length == ONE and start.constant >= _FIRST_HIGH_BIT
        if is_sign and self._sign(a) == self._sign(power_of_two(start) - 1 - a) == ZERO:
            return ZERO
        return remainder(shifted + half, size) - half

    def _product(self, kind: Operator, a: Poly, b: Poly) -> Poly:
        bits, (a, b) = TYPE_BITS[kind.source], (a, b) if a.terms else (b, a)
        if "lo" in kind.modifiers:
            return a * b
        factor = _unsigned(b, bits)
        if not b.terms and factor.constant >= 1 << 8:
            self._multipliers[factor.constant] = bits
        if "hi" not in kind.modifiers:
            return a * b if kind.source[0] == "s" else _unsigned(a, bits) * factor
        # A signed division adds the dividend again where its multiplier needs the sign bit.
        return self._shift(a * factor, number(bits)) - a * (kind.source[0] == "s" and b != factor)

    def _shift(self, a: Poly, count: Poly) -> Poly:
        """Shift right, and see a division by a constant in a product with its reciprocal."""
        found = divided(a, power_of_two(count))
        if (atom := found.atom) and atom.op == "div" and not atom.args[1].terms:
            product, power = atom.args[0], atom.args[1].constant
            for multiplier, bits in self._multipliers.items():
                if product.divisor % multiplier == product.constant % multiplier == 0:
                    x, divisor = divided(product, number(multiplier)), -(-power // multiplier)
                    largest = min(x.bounds[1], (1 << min(bits, 31)) - 1)
                    if divisor > 1 and (divisor * multiplier - power) * largest < power:
                        return divided(x, number(divisor))
        return found

    def _join(self, join: Callable[[Poly, Poly], Poly], a: Poly, b: Poly) -> Poly:
        """Compilers add with `or` where they were promised that an argument is aligned."""
        found, (a, b) = join(a, b), (a, b) if a.terms else (b, a)
        if (atom := found.atom) and atom.op in ("or", "xor") and not b.terms and b.constant > 0:
            step = 1 << b.constant.bit_length()
            if self._is_multiple(Poly(a.terms), step):
                return Poly(a.terms) + join(number(a.constant), b)
        return found

    def _compare(self, kind: Operator, a: Poly, b: Poly) -> Poly:
        order = _UNSIGNED_ORDER.get(kind.modifiers[0], kind.modifiers[0])
        if order in ("eq", "ne"):
            return is_zero(a - b) if order == "eq" else negated(is_zero(a - b))
        if kind.source[0] == "s":
            low, high = (a, b) if order[0] == "l" else (b, a)
            return at_least_zero(high - low - (order[1] == "t"))
        # Unsigned, a negative number is large: `x < n` tests both ends of a range.
        a, b = (_unsigned(x, TYPE_BITS[kind.source]) for x in (a, b))
        if order[0] == "g":
            a, b, order = b, a, f"l{order[1]}"
        if b.bounds[0] < 0 <= a.bounds[0]:
            above = at_least_zero(a - b - (order == "le")) * at_least_zero(b)
            return negated(above)
        below = at_least_zero(b - a - (order == "lt"))
        self._sign(b)
        return below * at_least_zero(a)


def _logic(opcode: str, p: Poly, q: Poly) -> Poly:
    match opcode:
        case "and":
            return p * q
        case "or":
            return negated(negated(p) * negated(q))
        case "xor":
            return negated(is_zero(p - q))
        case _:
            return negated(p)
