"""
What an integer register holds, for all threads of a block at once.

An `Expression` is a polynomial in `Term`s, the things that are known only at run time. Whatever
depends on the thread alone is worked out, not represented: a coefficient is an integer, or a vector
with one integer for each thread. In a block of four threads, `weights + 16 * (tid.x ^ 1)` is

    {(weights,): 1, (): [16, 0, 48, 32]}
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from ..cfg.control_flow import Loop

Vector: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Number: TypeAlias = int | Vector
Bound: TypeAlias = float | NDArray[np.floating[Any]]
Bounds: TypeAlias = tuple[Bound, Bound]

_serials = itertools.count()


@overload
def wrapped(number: int, bits: int, signed: bool = True) -> int: ...
@overload
def wrapped(number: Number, bits: int, signed: bool = True) -> Number: ...
def wrapped(number: Number, bits: int, signed: bool = True) -> Number:
    """The low bits of a number. All 64 of them are always signed, as NumPy holds them."""
    if bits >= 64 and not isinstance(number, int):
        return number
    half = 1 << (min(bits, 64) - 1) if (signed and bits > 1) or bits >= 64 else 0
    return ((number + half) & ((1 << min(bits, 64)) - 1)) - half


def collapsed(number: Number | np.integer) -> Number:
    """An integer, if all threads agree."""
    if isinstance(number, np.ndarray):
        first = int(number.flat[0])
        return number if (number != first).any() else first
    return wrapped(int(number), 64)


def type_bounds(bits: int, signed: bool) -> tuple[float, float]:
    return (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1) if signed else (0.0, 2.0**bits - 1)


@dataclass(eq=False)
class Term:
    """Equal terms are one object."""

    bounds: Bounds = field(kw_only=True, default=type_bounds(64, True), repr=False)
    zeros: int = field(kw_only=True, default=0, repr=False)
    """How many low bits are zero."""
    depth: int = field(kw_only=True, default=0, repr=False)
    serial: int = field(init=False, default_factory=_serials.__next__, repr=False)

    @cached_property
    def leaves(self) -> frozenset[Term]:
        """The terms that have to be given to evaluate this one."""
        return frozenset((self,))

    def evaluate(self, given: Given) -> Number:
        return given[self]


Given: TypeAlias = dict[Term, Number]
"""Values for leaves. Evaluation adds those of the terms that it meets."""


@dataclass(eq=False)
class Parameter(Term):
    """Bytes of a parameter. Words of under four bytes count as unsigned."""

    name: str
    offset: int
    size: int
    label: str

    def __str__(self) -> str:
        return self.label


@dataclass(eq=False)
class Symbol(Term):
    """The address of a variable over its alignment, so that shifts and masks of it are exact."""

    name: str
    space: str
    alignment: int

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class Register(Term):
    """A special register that is the same for a whole block, such as `ctaid.x`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class ThreadIndex(Term):
    """`tid.x`, `laneid` and the like, where no block shape is assumed."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class Trip(Term):
    """How often a loop has gone back to its header since it was entered: 0, 1, 2, …"""

    loop: Loop
    line: int

    def __str__(self) -> str:
        return f"trip@{self.line}"


@dataclass(eq=False)
class Opaque(Term):
    """What is not understood, and why."""

    value: SSAValue | None
    reason: str
    line: int
    may_be_pointer: bool = False

    def __str__(self) -> str:
        return f"unknown@{self.line}"


Product: TypeAlias = tuple[Term, ...]


class Expression:
    """Immutable. Arithmetic is that of integers; `wrap` takes it modulo a register's width."""

    def __init__(self, parts: Mapping[Product, Number]):
        self.parts = {
            product: factor
            for product, number in parts.items()
            if not isinstance(factor := collapsed(number), int) or factor
        }

    @staticmethod
    def of(value: Number | Term | Expression) -> Expression:
        if isinstance(value, Expression):
            return value
        return Expression({(value,): 1} if isinstance(value, Term) else {(): value})

    @property
    def constant(self) -> Number:
        """The part without terms, which may still differ between threads."""
        return self.parts.get((), 0)

    @property
    def known(self) -> Number | None:
        """The value, if it has no terms."""
        return None if any(self.parts) else self.constant

    @property
    def integer(self) -> int | None:
        """The value, if it has no terms and all threads agree."""
        return known if isinstance(known := self.known, int) else None

    @cached_property
    def symbolic(self) -> Expression:
        """All but the constant."""
        return self.keeping(bool)

    @property
    def term(self) -> Term | None:
        """The term that this is, if it is no more than that."""
        if len(self.parts) == 1:
            ((product, factor),) = self.parts.items()
            if len(product) == 1 and isinstance(factor, int) and factor == 1:
                return product[0]
        return None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(term for product in self.parts for term in product))

    @cached_property
    def leaves(self) -> frozenset[Term]:
        return frozenset[Term]().union(*(term.leaves for term in self.terms))

    @property
    def unresolved(self) -> list[Opaque]:
        return sorted((t for t in self.leaves if isinstance(t, Opaque)), key=lambda t: t.line)

    def keeping(self, wanted: Callable[[Product], bool]) -> Expression:
        return Expression({product: n for product, n in self.parts.items() if wanted(product)})

    def coefficient(self, term: Term) -> Expression:
        """What multiplies a term: the stride of `Trip`, say. Nonlinear uses are not counted."""
        return Expression(
            {
                tuple(t for t in product if t is not term): factor
                for product, factor in self.parts.items()
                if product.count(term) == 1
            }
        )

    def mapped(self, change: Callable[[Number], Number]) -> Expression:
        return Expression({product: change(factor) for product, factor in self.parts.items()})

    def wrap(self, bits: int) -> Expression:
        return self if bits >= 64 or bits == 1 else self.mapped(lambda n: wrapped(n, bits))

    def __add__(self, other: Expression | Number) -> Expression:
        parts = dict(self.parts)
        for product, factor in Expression.of(other).parts.items():
            parts[product] = parts[product] + factor if product in parts else factor
        return Expression(parts)

    def __neg__(self) -> Expression:
        return self.mapped(lambda factor: -factor)

    def __sub__(self, other: Expression | Number) -> Expression:
        return self + -Expression.of(other)

    def __mul__(self, other: Expression | Number) -> Expression:
        parts: dict[Product, Number] = {}
        for right, b in Expression.of(other).parts.items():
            for left, a in self.parts.items():
                product = tuple(sorted(left + right, key=lambda term: term.serial))
                parts[product] = wrapped(parts.get(product, 0) + wrapped(a * b, 64), 64)
        return Expression(parts)

    @cached_property
    def _key(self) -> frozenset[tuple[Product, int | bytes]]:
        return frozenset(
            (product, factor if isinstance(factor, int) else factor.tobytes())
            for product, factor in self.parts.items()
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._key == other._key

    def __repr__(self) -> str:
        return f"Expression({self.parts})"

    @cached_property
    def zeros(self) -> int:
        """How many low bits are zero, in every thread."""
        fewest = 64
        for product, factor in self.parts.items():
            bits = factor if isinstance(factor, int) else int(np.bitwise_or.reduce(factor))
            fewest = min(fewest, (bits & -bits).bit_length() - 1 + sum(t.zeros for t in product))
        return fewest

    @cached_property
    def bounds(self) -> Bounds:
        """The least and greatest value, for each thread."""
        return self.bounds_with({})

    def bounds_with(self, limits: Mapping[Term, Bounds]) -> Bounds:
        low: Bound = 0.0
        high: Bound = 0.0
        for product, factor in self.parts.items():
            least = most = factor * 1.0
            for term in product:
                a, b = limits.get(term, term.bounds)
                corners = (least * a, least * b, most * a, most * b)
                least = np.minimum(np.minimum(*corners[:2]), np.minimum(*corners[2:]))
                most = np.maximum(np.maximum(*corners[:2]), np.maximum(*corners[2:]))
            low, high = low + least, high + most
        return low, high

    def evaluate(self, given: Given) -> Number:
        """Threads run along the last axis, so a column of trips gives a table."""
        total: Number = 0
        for product, factor in self.parts.items():
            for term in product:
                if term not in given:
                    given[term] = term.evaluate(given)
                factor = wrapped(factor * given[term], 64)
            total = wrapped(total + factor, 64)
        return total


ZERO, ONE = Expression({}), Expression({(): 1})


def total(expressions: Iterable[Expression]) -> Expression:
    return sum(expressions, ZERO)


def common_part(first: Expression, *others: Expression) -> Expression:
    """The products with terms that all have, with the same coefficients."""
    return first.keeping(
        lambda product: (
            bool(product)
            and all(np.array_equal(first.parts[product], e.parts.get(product, 0)) for e in others)
        )
    )
