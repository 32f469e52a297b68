"""
Which term of an address is the pointer, and which are offsets from it.

PTX does not tell a pointer from a 64-bit offset, so `p + stride` has two candidates. The answer is
given only where it is certain; an address without one may lie in any buffer.
"""

from collections.abc import Callable

import numpy as np

from .arithmetic import Derived
from .expressions import Expression, Number, Opaque, Parameter, Product, Symbol, Term

_KEEPS_POINTERS = ("select", "and", "or", "xor", "min", "max")
_SCALES_DOWN = ("shr", "div")


def _is_wide(term: Term) -> bool:
    """Whether the term is wide enough for an address, and not made of narrower things only."""
    if isinstance(term, Derived):
        passes_on = term.name in _KEEPS_POINTERS or term.name in _SCALES_DOWN
        return passes_on and any(map(may_hold_pointer, term.operands))
    if isinstance(term, Parameter):
        return term.size == 8
    return isinstance(term, Symbol) or (isinstance(term, Opaque) and term.may_be_pointer)


def _may_be_pointer(product: Product, factor: Number) -> bool:
    """A pointer may be chosen by a predicate or rebuilt from its halves, but is never scaled."""
    if product and np.any(np.equal(factor, 1 << 32)):
        return True
    scaled = [t for t in product if np.any(t.bounds[0] < 0) or np.any(t.bounds[1] > 1)]
    if len(scaled) != 1 or not _is_wide(term := scaled[0]):
        return False
    rescaled = isinstance(term, Symbol) or (isinstance(term, Derived) and term.name in _SCALES_DOWN)
    return rescaled or bool(np.all(np.abs(factor) <= 1))


def may_hold_pointer(value: Expression) -> bool:
    return any(_may_be_pointer(*part) for part in value.parts.items())


def possible_pointers(value: Expression) -> Expression:
    """Return the part of a value that is left when what is certainly an offset is taken away."""
    return value.keeping(lambda product: _may_be_pointer(product, value.parts[product]))


def pointer_in(
    value: Expression, is_pointer: Callable[[Term], bool] = lambda term: False
) -> Term | None:
    """
    Return the symbol, parameter or loaded pointer that the rest is an offset from, if that is sure.

    It is sure of a symbol, of the only candidate, and of the only one that `is_pointer` vouches
    for, as nothing adds two pointers.
    """
    candidates = possible_pointers(value)
    plain = [
        term
        for term in candidates.terms
        if isinstance(term, Symbol | Parameter | Opaque)
        and _is_wide(term)
        and value.coefficient(term).integer == (term.alignment if isinstance(term, Symbol) else 1)
    ]
    symbols = [leaf for leaf in value.leaves if isinstance(leaf, Symbol)]
    if symbols and (len(symbols) > 1 or symbols[0] in plain):
        return symbols[0] if len(symbols) == 1 else None
    if len(candidates.parts) == 1:
        return plain[0] if plain else None
    vouched = [term for term in candidates.terms if is_pointer(term)]
    return vouched[0] if len(vouched) == 1 and vouched[0] in plain else None
