"""How an offset moves from block to block, from iteration to iteration and from warp to warp."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ..symbolic.addresses import Addresses
from ..symbolic.closed_forms import linear
from ..symbolic.expressions import ZERO, Expression, Opaque, Register, Term, Trip, total
from ..symbolic.thread_block import WARP
from ..symbolic.values import block_of
from .accesses import Access
from .facts import Stride

Steps: TypeAlias = dict[Term, Expression]
"""The bytes by which an offset moves when a block index or a loop's counter rises by one."""


def is_index(term: Term) -> bool:
    """Return whether the term is a loop's counter or a block's index, and not a size."""
    return isinstance(term, Trip) or (isinstance(term, Register) and not np.any(term.bounds[0]))


def _step(offset: Expression, index: Term) -> Expression | None:
    """Return the step if the offset is linear in the index, equally for all threads."""
    step = offset.coefficient(index)
    rest = offset - step * Expression.of(index)
    if index in rest.leaves or any(map(is_index, step.leaves)):
        return None
    if any(_may_depend(unknown, index) for unknown in offset.unresolved):
        return None
    return step if all(isinstance(factor, int) for factor in step.parts.values()) else None


def _may_depend(unknown: Opaque, index: Term) -> bool:
    if not isinstance(index, Trip) or unknown.value is None:
        return True
    return block_of(unknown.value) in index.loop.blocks


def common_steps(addresses: Addresses, accesses: Sequence[Access]) -> Steps:
    """Return the steps that hold for all the accesses; a loop's need only hold for those in it."""
    offsets = {(a.offset.symbolic, *addresses.loops_around(a.op)) for a in accesses}
    found: Steps = {}
    for index in {term for offset, *_ in offsets for term in offset.terms if is_index(term)}:
        steps = {
            _step(offset, index)
            for offset, *loops in offsets
            if not isinstance(index, Trip) or index.loop in loops
        }
        if len(steps) == 1 and (step := steps.pop()) is not None:
            found[index] = step
    return found


def moved_by(steps: Steps) -> Expression:
    return total(step * Expression.of(index) for index, step in steps.items())


def as_strides(addresses: Addresses, steps: Steps) -> list[Stride]:
    strides = (Stride(str(i), step.integer or addresses.spell(step)) for i, step in steps.items())
    return sorted(strides, key=lambda stride: stride.per)


def warp_strides(
    addresses: Addresses, accesses: Sequence[Access]
) -> tuple[list[Stride], Expression] | None:
    """
    Return the strides and the constant that together move the first warp's addresses to those of
    each other warp, or None if no such move exists, as under a swizzle.
    """
    block, threads = addresses.block, accesses[0].threads
    twin = np.minimum(int(threads.argmax()) // WARP * WARP + block.lanes, block.count - 1)
    moves = {
        access.offset.mapped(lambda n: 0 if isinstance(n, int) else n - n[twin])
        for access in accesses
    }
    if len(moves) > 1:
        return None
    by_field: dict[str, Expression] = {}
    constant = ZERO
    for product, factor in moves.pop().parts.items():
        form = block.form(factor, threads)
        if form is None or form.swizzle is not None:
            return None
        constant += Expression({product: form.constant})
        for field in form.fields:
            if field.index == "lane" or (field.index == "tid.x" and field.divisor % WARP):
                return None
            step = Expression({product: field.stride})
            by_field[field.variable] = step + by_field.get(field.variable, 0)
    strides = [Stride(name, s.integer or addresses.spell(s)) for name, s in by_field.items()]
    return strides, constant


def spell_strides(strides: Iterable[Stride]) -> str:
    return linear(
        (s.bytes, s.per) if isinstance(s.bytes, int) else (1, f"({s.bytes})*{s.per}")
        for s in strides
    )
