"""
The integer operations that are not polynomial, on expressions.

Each is worked out where its operands are known, is split where alignment or bounds allow
(`(64 * ctaid.x + tid.x) & 31` needs no `ctaid.x`), and otherwise becomes a `Derived` term.
Index arithmetic of 32 bits or more is taken not to overflow. Predicates are 0 or 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .expressions import (
    ONE,
    ZERO,
    Bounds,
    Expression,
    Given,
    Mask,
    Number,
    Opaque,
    Symbol,
    Term,
    ThreadIndex,
    Trip,
    collapsed,
    common_part,
    total,
    type_bounds,
    wrapped,
)

SHARED_ADDRESS_LIMIT = 1 << 18
LONGEST_RING = 64


@dataclass(eq=False)
class Derived(Term):
    """An operation whose operands are read as integers of `bits` bits."""

    name: str
    operands: tuple[Expression, ...] = field(repr=False)
    bits: int
    signed: bool

    @cached_property
    def leaves(self) -> frozenset[Term]:
        return frozenset[Term]().union(*(operand.leaves for operand in self.operands))

    def evaluate(self, given: Given) -> Number:
        return _fold(self.name, [e.evaluate(given) for e in self.operands], self.bits, self.signed)


@dataclass(eq=False)
class Ring(Term):
    """Takes `values` trip by trip and then goes back to `values[restart]`: a stage or a parity."""

    trip: Trip
    values: tuple[int, ...]
    restart: int

    @cached_property
    def leaves(self) -> frozenset[Term]:
        return self.trip.leaves

    def evaluate(self, given: Given) -> Number:
        trip, period = given[self.trip], len(self.values) - self.restart
        index = np.where(trip < self.restart, trip, self.restart + (trip - self.restart) % period)
        found = np.array(self.values, np.int64)[index]
        return found if np.ndim(found) else int(found)


_terms: WeakValueDictionary[object, Term] = WeakValueDictionary()


def ring(trip: Trip, values: tuple[int, ...], restart: int) -> Expression:
    while restart and values[restart - 1] == values[-1]:
        values, restart = values[:-1], restart - 1
    if len(set(values)) == 1:
        return Expression.of(values[0])
    term = Ring(trip, values, restart, bounds=(float(min(values)), float(max(values))))
    return Expression.of(_terms.setdefault((trip, values, restart), term))


def _elementwise(name: str, values: list[Any], bits: int) -> Any:
    a, b = values[0], values[-1]
    match name:
        case "and" | "or" | "xor":
            return a & b if name == "and" else a | b if name == "or" else a ^ b
        case "shl":
            return np.where((b < 0) | (b > 63), 0, a << (b & 63))
        case "shr":
            return a >> np.where((b < 0) | (b > 63), 64 if a.dtype == object else 63, b)
        case "div" | "rem":
            quotient = abs(a) // np.maximum(abs(b), 1) * np.sign(a) * np.sign(b)
            return quotient if name == "div" else a - quotient * b
        case "min" | "max":
            return np.minimum(a, b) if name == "min" else np.maximum(a, b)
        case "lt" | "eq":
            return a < b if name == "lt" else a == b
        case "select":
            return np.choose(a != 0, (b, values[1]))
        case "mulhi":
            return a * b >> bits
        case "popc" | "bit_length":
            return np.frompyfunc(int.bit_count if name == "popc" else int.bit_length, 1, 1)(a)
        case "remote":
            return a * 0  # Where another block's shared memory appears is the card's business.
        case _:
            return a


def _fold(name: str, numbers: list[Number], bits: int, signed: bool) -> Number:
    values: list[Any] = [np.atleast_1d(np.int64(wrapped(n, bits, signed))) for n in numbers]
    unsigned_64 = bits == 64 and not signed and any((value < 0).any() for value in values)
    if unsigned_64 or name in ("mulhi", "popc", "bit_length"):
        values = [v.astype(object) % (1 << 64) if unsigned_64 else v.astype(object) for v in values]
    result = _elementwise(name, values, bits)
    if result.dtype == object:
        result = (result + (1 << 63)) % (1 << 64) - (1 << 63)
    result = wrapped(result.astype(np.int64), bits, signed)
    return collapsed(result) if np.size(result) == 1 else result


def _within(bounds: Bounds, low: float, high: float) -> bool:
    return bool(np.all(bounds[0] >= low) and np.all(bounds[1] <= high))


def _bounds(value: Expression) -> Bounds:
    """An address in shared memory is small, whatever is added to its symbol."""
    for term in value.terms:
        if isinstance(term, Symbol) and term.space == "shared":
            scale = value.parts.get((term,))
            if isinstance(scale, int) and scale > 0:
                return 0.0, float(SHARED_ADDRESS_LIMIT * scale // term.alignment - 1)
    return value.bounds


def _read_bounds(value: Expression, bits: int, signed: bool) -> Bounds:
    least, most = type_bounds(bits, signed)
    low, high = bounds = _bounds(value)
    if _within(bounds, least, most):
        return bounds
    if bits >= 32 and np.all(low >= 0) and np.all(low <= most):
        return low, np.minimum(high, most)
    return least, most


def _result_bounds(name: str, operands: list[Bounds], bits: int, signed: bool) -> Bounds:
    (a, b), (c, d) = operands[0], operands[-1]
    first, last = bool(np.all(a >= 0)), bool(np.all(c >= 0))
    match name:
        case "lt":
            return 1.0 * (b < c), 1.0 * (a < d)
        case "eq":
            return 0.0, 1.0 * ((a <= d) & (c <= b))
        case "select":
            e, f = operands[1]
            low = np.where(b == 0, c, np.where(a > 0, e, np.minimum(c, e)))
            return low, np.where(b == 0, d, np.where(a > 0, f, np.maximum(d, f)))
        case "min":
            return np.minimum(a, c), np.minimum(b, d)
        case "max":
            return np.maximum(a, c), np.maximum(b, d)
        case "and" if bits == 1:
            return np.minimum(a, c), np.minimum(b, d)
        case "and" if first or last:
            return 0.0, np.minimum(b, d) if first and last else b if first else d
        case "or" | "xor" if first and last:
            high = 2.0 ** np.ceil(np.log2(np.maximum(b, d) + 1)) - 1
            return np.maximum(a, c) if name == "or" else 0.0, high
        case "shr" if last and np.all(c == d) and np.all(d < 64):
            return np.floor(a / 2.0**c), np.floor(b / 2.0**c)
        case "div" if first and np.all(c > 0):
            return np.floor(a / d), np.floor(b / c)
        case "rem" if np.all(c > 0):
            return 0.0 if first else 1 - d, d - 1
        case "mulhi" if first and last:
            return 0.0, np.floor(b * d / 2.0**bits)
        case "popc" | "bit_length":
            return 0.0, float(bits)
        case _:
            return type_bounds(bits, signed)


def _tabulated(
    name: str, operands: tuple[Expression, ...], bits: int, signed: bool
) -> Expression | None:
    """A function of one loop's rings is another ring."""
    terms = {term for operand in operands for term in operand.terms}
    rings = [term for term in terms if isinstance(term, Ring)]
    uniform = all(isinstance(n, int) for operand in operands for n in operand.parts.values())
    if not uniform or len(rings) < len(terms) or len({term.trip for term in rings}) != 1:
        return None
    restart = max(term.restart for term in rings)
    length = restart + math.lcm(*(len(term.values) - term.restart for term in rings))
    if length > LONGEST_RING:
        return None
    given: Given = {rings[0].trip: np.arange(length, dtype=np.int64)}
    values = _fold(name, [operand.evaluate(given) for operand in operands], bits, signed)
    return ring(rings[0].trip, tuple(np.ravel(values).tolist()), restart)


def _cyclic_counter(name: str, operands: tuple[Expression, ...], bits: int) -> Expression | None:
    """Return `counter & mask` or `counter % n` as a ring, if its period is short."""
    counted, number = operands[0], operands[-1].integer
    if name not in ("and", "rem") or number is None or number <= 0 or len(counted.terms) != 1:
        return None
    if not isinstance(trip := counted.terms[0], Trip):
        return None
    step = counted.coefficient(trip).integer
    start = (counted - Expression.of(trip) * (step or 0)).integer
    if step is None or start is None or (name == "rem" and min(start, step) < 0):
        return None
    modulus = number if name == "rem" else 1 << number.bit_length()
    if (period := modulus // math.gcd(modulus, step)) > LONGEST_RING:
        return None
    values = (wrapped(start + step * n, bits, signed=False) for n in range(period))
    return ring(trip, tuple(int(v % number if name == "rem" else v & number) for v in values), 0)


def running_sum(step: Expression, trip: Trip) -> Expression | None:
    """Return the sum of a step over all earlier iterations, if it is a constant plus rings."""
    found = Expression.of(trip) * step.constant
    for product, factor in step.symbolic.parts.items():
        term = product[0]
        if len(product) > 1 or not isinstance(term, Ring) or term.trip is not trip:
            return None
        cycle = term.values[term.restart :]
        if not isinstance(factor, int) or factor * sum(cycle) % len(cycle):
            return None
        mean = factor * sum(cycle) // len(cycle)
        excess = accumulate((factor * value - mean for value in term.values[:-1]), initial=0)
        found += Expression.of(trip) * mean + ring(trip, tuple(excess), term.restart)
    return found


def derive(name: str, *operands: Expression, bits: int, signed: bool = True) -> Expression:
    """The operation as it stands, unless its value is certain."""
    if not any(operand.terms for operand in operands) and name != "remote":
        return Expression.of(_fold(name, [e.constant for e in operands], bits, signed))
    key = (name, operands, bits, signed)
    if (term := _terms.get(key)) is None:
        if name != "remote" and (table := _tabulated(name, operands, bits, signed)) is not None:
            return table
        if (table := _cyclic_counter(name, operands, bits)) is not None:
            return table
        ranges = [_read_bounds(operand, bits, signed) for operand in operands]
        low, high = bounds = _result_bounds(name, ranges, bits, signed)
        if np.all(low == high) and _within(bounds, -(2.0**52), 2.0**52):
            return Expression.of(np.atleast_1d(low).astype(np.int64))
        zeros = [operand.zeros for operand in operands[name == "select" :]]
        if name == "wrap" and bits < 53:
            bounds = low, high + 1 - 2.0 ** min(zeros[0], bits - 1)
        kept = name in ("or", "xor", "min", "max", "select", "wrap", "rem")
        term = _terms[key] = Derived(
            *key,
            bounds=bounds,
            zeros=max(zeros) if name == "and" else min(zeros) if kept else 0,
            depth=1 + max((t.depth for operand in operands for t in operand.terms), default=0),
        )
    return Expression.of(term)


def extend(value: Expression, bits: int, signed: bool) -> Expression:
    """The integer that the low bits of a value stand for."""
    if (known := value.known) is not None:
        return Expression.of(wrapped(known, bits, signed))
    if bits >= 32 or _within(value.bounds, *type_bounds(bits, signed)):
        return value
    return derive("wrap", value, bits=bits, signed=signed)


def in_range(value: Expression, bits: int, signed: bool) -> Expression:
    """Like `extend`, but without the assumption that index arithmetic does not overflow."""
    if not value.terms or _within(value.bounds, *type_bounds(bits, signed)):
        return value
    # A constant that fits below the lowest bit of the rest cannot carry into it.
    low = value.constant & ((1 << min(value.symbolic.zeros, bits - 1, 62)) - 1)
    return derive("wrap", value - low, bits=bits, signed=signed) + low


def _split(value: Expression, bits: int) -> tuple[Expression, Expression] | None:
    """A multiple of 2 ** bits and a remainder below that, if the two can be told apart."""
    high = value.keeping(lambda p: bool(p) and Expression({p: value.parts[p]}).zeros >= bits)
    carried = wrapped(value.constant >> bits << bits, 64)
    low = value - high - carried
    return (high + carried, low) if _within(low.bounds, 0, 2.0**bits - 1) else None


def shift_left(value: Expression, count: Expression, bits: int) -> Expression:
    return value * derive("shl", ONE, count, bits=max(bits, 32), signed=False)


def shift_right(value: Expression, count: Expression, bits: int, signed: bool) -> Expression:
    places = count.integer
    if places == 0:
        return value
    if value.terms and places is not None and 0 < places < bits:
        # A long shift may be there to drop bits that an overflow has moved.
        fits = _within(_bounds(value), *type_bounds(bits, signed))
        trusted = bits >= 32 and places < bits // 2 and (signed or np.all(_bounds(value)[0] >= 0))
        if (fits or trusted) and (parts := _split(value, places)):
            high = parts[0]
            if all(np.all(n & ((1 << places) - 1) == 0) for n in high.parts.values()):
                return high.mapped(lambda n: n >> places)
    return derive("shr", value, count, bits=bits, signed=signed)


def _possible_bits(value: Expression) -> Number:
    if (known := value.known) is not None:
        return known
    constant, symbolic = value.constant, value.symbolic
    low, high = _bounds(value)
    zeros = min(symbolic.zeros, 62)
    small = np.all(low >= 0) and np.all(high < 2.0**62)
    ceiling = (1 << int(np.max(high)).bit_length()) - 1 if small else -1
    return (ceiling >> zeros << zeros) | (constant & ((1 << zeros) - 1))


def bitwise(name: str, a: Expression, b: Expression, bits: int) -> Expression:
    """`and`, `or` or `xor`."""
    if not a.terms:
        a, b = b, a
    if not a.terms:
        return derive(name, a, b, bits=bits)
    if bits == 1:
        if name == "xor":
            return a + b - bitwise("and", a, b, 1) * 2 if b.terms else select(b, ONE - a, a, 1)
        if b.integer is not None:
            return a if b.integer == (name == "and") else b
        return a if a == b else derive(name, a, b, bits=1, signed=False)
    possible = _possible_bits(a)
    if not np.any(possible & _possible_bits(b)):
        return ZERO if name == "and" else a + b
    if (mask := b.known) is None:
        return derive(name, a, b, bits=bits)
    mask = wrapped(mask, bits)
    zeros = min(a.symbolic.zeros, bits - 1, 62)
    below = (1 << zeros) - 1
    low = a.constant & below
    high, high_mask = a - low, mask & ~below
    low = _elementwise(name, [low, mask & below], bits)
    if not np.any(possible & high_mask):
        return (ZERO if name == "and" else high + high_mask) + low
    if name == "and" and not np.any(possible & ~below & ~high_mask):
        return high + low
    if name == "xor" and np.all(high_mask == ~below):
        return -high + high_mask + low
    if name == "and" and isinstance(mask, int):
        if mask == (1 << 32) - 1 and _within(_bounds(a), 0, 2.0**63):
            return a
        # Whatever lies wholly above the mask drops out.
        if mask > 0 and (parts := _split(a, mask.bit_length())) and parts[0] != ZERO:
            return bitwise(name, parts[1], b, bits)
    return derive(name, high, Expression.of(high_mask), bits=bits) + low


def divide(name: str, a: Expression, b: Expression, bits: int, signed: bool) -> Expression:
    """`div` or `rem`."""
    divisor = b.integer
    if divisor == 1 or (divisor == -1 and signed):
        return a * divisor if name == "div" else ZERO
    if a.terms and divisor and divisor > 0 and bits >= 32 and np.all(a.bounds[0] >= 0):
        quotient = a.mapped(lambda n: n // divisor)
        if not (remainder := a - quotient * divisor).terms:
            return remainder if name == "rem" else quotient
    return derive(name, a, b, bits=bits, signed=signed)


def compare(relation: str, a: Expression, b: Expression, bits: int, signed: bool) -> Expression:
    """Every relation is made of `lt` and `eq`."""
    signed = signed and relation not in ("lo", "ls", "hi", "hs")
    if relation in ("gt", "hi", "le", "ls"):
        a, b = b, a
    if relation in ("eq", "ne"):
        if b == ZERO and a.terms and _within(a.bounds, 0, 1):
            return ONE - a if relation == "eq" else a
        holds = derive("eq", (a - b).wrap(bits), ZERO, bits=bits)
    else:
        holds = derive("lt", a, b, bits=bits, signed=signed)
    return ONE - holds if relation in ("ne", "ge", "hs", "le", "ls") else holds


def select(predicate: Expression, a: Expression, b: Expression, bits: int) -> Expression:
    if a == b:
        return a
    if (chosen := predicate.known) is not None:
        return a * chosen + b * (1 - chosen)
    if (a, b) == (ONE, ZERO) or (a, b) == (ZERO, ONE):
        return predicate if a == ONE else ONE - predicate
    if (distance := (a - b).integer) and all(isinstance(t, Ring) for t in predicate.terms):
        return b + predicate * distance
    shared = common_part(a, b)
    return shared + derive("select", predicate, a - shared, b - shared, bits=max(bits, 2))


def apply(name: str, operands: list[Expression], bits: int, signed: bool) -> Expression:
    """Any operation that a `Derived` may name."""
    match name, operands:
        case "wrap", [a]:
            return extend(a, bits, signed)
        case "and" | "or" | "xor", [a, b]:
            return bitwise(name, a, b, bits)
        case "shr", [a, b]:
            return shift_right(a, b, bits, signed)
        case "div" | "rem", [a, b]:
            return divide(name, a, b, bits, signed)
        case "select", [predicate, a, b]:
            return select(predicate, a, b, bits)
        case _:
            return derive(name, *operands, bits=bits, signed=signed)


def substitute(value: Expression, leaves: Mapping[Term, Expression]) -> Expression:
    """Replaces leaves, and simplifies what that allows."""
    done = dict(leaves)

    def of_term(term: Term) -> Expression:
        if term not in done:
            done[term] = Expression.of(term)
            if isinstance(term, Derived):
                operands = [of_expression(operand) for operand in term.operands]
                done[term] = apply(term.name, operands, term.bits, term.signed)
            elif isinstance(term, Ring):
                done[term] = _ring_at(term, leaves[term.trip])
        return done[term]

    def of_expression(expression: Expression) -> Expression:
        if expression.leaves.isdisjoint(leaves):
            return expression
        products: list[Expression] = []
        for product, factor in expression.parts.items():
            products.append(Expression.of(factor))
            for term in product:
                kept = term.leaves.isdisjoint(leaves)
                products[-1] *= Expression.of(term) if kept else of_term(term)
        return total(products)

    return of_expression(value)


def _ring_at(term: Ring, trip: Expression) -> Expression:
    if (known := trip.known) is not None:
        return Expression.of(term.evaluate({term.trip: known}))
    if trip == Expression.of(term.trip) - 1:
        # The value before the first is a guess.
        return ring(term.trip, (term.values[-1], *term.values), term.restart + 1)
    return Expression.of(term)


def is_uniform(value: Expression, threads: Mask) -> bool:
    """Whether these threads all hold the same value, when they are in the same trip."""
    seen: set[Term] = set()
    work = [value]
    while work:
        for product, factor in work.pop().parts.items():
            mine = [factor] if isinstance(factor, int) else factor[threads]
            if np.any(np.diff(mine)):
                return False
            for term in set(product) - seen if np.any(mine) else ():
                seen.add(term)
                if isinstance(term, Opaque | ThreadIndex):
                    return False
                work += term.operands if isinstance(term, Derived) else ()
    return True
