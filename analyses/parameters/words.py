"""The stretches of a kernel's parameters that are loaded, and the registers that receive them."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import ptx
from ..memory.accesses import Access
from ..symbolic.addresses import Addresses
from ..symbolic.arithmetic import Derived
from ..symbolic.expressions import Expression, Parameter, Term
from .pointers import choices_of

_MOST_CHOICES, _MOST_DEPTH = 64, 4


def loaded_words(
    addresses: Addresses, parameter: ptx.Variable, reads: Sequence[Access]
) -> dict[Parameter, list[SSAValue]]:
    """Return the words of a parameter that `reads` may load and that are then used."""
    words: dict[Parameter, list[SSAValue]] = {}
    starts = {_constant_start(access) for access in reads}
    for access in reads:
        if not isinstance(op := access.op, ptx.LdOp) or not access.size:
            continue
        offsets = _values_of(addresses, access.offset, _MOST_DEPTH)
        if offsets is None:
            # An array with an unknown index is taken to reach up to whatever is read next.
            start, step = _constant_start(access), _step(access.offset.symbolic) or access.size
            end = min((at for at in starts if at >= start + step), default=parameter.size)
            offsets = range(start, end, step)
        for offset, (at, size, value) in product(offsets, _parts(op)):
            if 0 <= offset + at <= parameter.size - size and value.uses:
                word = addresses.leaves.parameter(parameter.name, offset + at, size).term
                assert isinstance(word, Parameter)
                words.setdefault(word, []).append(value)
    return words


def _constant_start(access: Access) -> int:
    return int(np.min(access.offset.constant))


def _step(offset: Expression) -> int:
    return int(np.gcd.reduce([np.gcd.reduce(np.ravel(n)) for n in offset.parts.values()] or [0]))


def _values_of(addresses: Addresses, value: Expression, depth: int) -> Sequence[int] | None:
    """Return all that an expression may be, if that is a few constants."""
    found = set(map(int, np.ravel(value.constant)))
    for terms, factor in value.symbolic.parts.items():
        choices = _choices(addresses, terms[0], depth) if len(terms) == 1 else None
        if choices is None or not isinstance(factor, int):
            return None
        found = {known + factor * choice for known in found for choice in choices}
        if len(found) > _MOST_CHOICES:
            return None
    return sorted(found)


def _choices(addresses: Addresses, term: Term, depth: int) -> Sequence[int] | None:
    low, high = np.min(term.bounds[0]), np.max(term.bounds[1])
    if high - low < _MOST_CHOICES:
        return range(int(low), int(high) + 1)
    if not depth or (isinstance(term, Derived) and term.name != "select"):
        return None
    found: list[int] = []
    for choice in choices_of(addresses, term) or [Expression.of(term)]:
        if (values := _values_of(addresses, choice, depth - 1)) is None:
            return None
        found += values
    return found


def _parts(load: ptx.LdOp) -> Iterator[tuple[int, int, SSAValue]]:
    """Yield the offset, size and register of each part of a load.

    Compilers merge the loads of adjacent fields, so a register that is only split is its parts.
    """
    for index, loaded in enumerate(load.data):
        user = loaded.get_user_of_unique_use() if isinstance(loaded, SSAValue) else None
        is_split = isinstance(user, ptx.MovOp) and len(user.operands) == 1
        parts = ptx.items(user.args[0]) if isinstance(user, ptx.MovOp) and is_split else (loaded,)
        size = load.element_bytes // len(parts)
        for number, part in enumerate(parts):
            if isinstance(part, SSAValue) and size:
                yield index * load.element_bytes + number * size, size, part
