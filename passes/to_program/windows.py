"""Describes the places of a tile in a buffer: as a window of a strided view, or by offsets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...analyses.trace.graph import Array
from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from .arrangement import split_at
from .builder import Builder
from .choices import TooIrregular
from .closed_forms import coordinate
from .facts import Facts
from .indices import Polys
from .loops import Scope
from .polynomials import ONE, ZERO, Atom, Poly, divided, maximum, minimum, number
from .values import Shape, Value, indexed


class Access(NamedTuple):
    """Formulas for a tile's offsets, in elements, and for the conditions of its mask."""

    offsets: Poly
    conditions: list[Poly]
    shape: Shape

    def tiles(self) -> list[Value]:
        """Return the operands of a gather or scatter."""
        mask = math.prod(self.conditions, start=ONE)
        masks = [indexed(mask, "pred", self.shape)] if mask != ONE else []
        return [indexed(self.offsets, "s64", self.shape), *masks]


class Window(NamedTuple):
    view: Value
    corner: list[Poly]
    split: Shape
    """The tile's shape, with each axis split into as many as need a stride of their own."""
    order: list[int]
    """For each axis of the view, that of `split`."""


def access(
    builder: Builder, scope: Scope, places: Polys, mask: Polys, known: Array, element: str
) -> Access:
    """Generalise the byte offsets and masks of elements."""
    shape, size = known.shape[len(scope) :], max(TYPE_BITS[element] // 8, 1)
    general = builder.generaliser(scope, shape)
    used = known & ((mask.terms != 0) | (mask.constants != 0))
    offsets = general.formula(places, used)
    if not builder.indices.is_multiple(offsets, size):
        raise TooIrregular("its addresses may not be multiples of its elements' size")
    conditions = general.conditions(mask, known)
    return Access(general.facts.tidy(divided(offsets, number(size))), conditions, shape)


def _cuts(formula: Poly, variable: Atom) -> set[int]:
    """Return the numbers that a coordinate is divided by."""
    found: set[int] = set()
    for atom in formula.atoms():
        if atom.op in ("div", "mod") and not atom.args[1].terms:
            inner, by = atom.args[0].atom, atom.args[1].constant
            if inner and inner.op == "div" and inner.args[0].atom is variable:
                found |= {inner.args[1].constant, inner.args[1].constant * by}
            elif inner is variable:
                found.add(by)
    return found


def _in_digits(found: Access, facts: Facts) -> Access:
    """Split each axis at the digits that its offsets are linear in."""
    shape: list[int] = []
    digits: dict[Atom, Poly] = {}
    for axis, size in enumerate(found.shape):
        variable, total = coordinate(axis, size).atom, ZERO
        for part in split_at(size, _cuts(found.offsets, variable)) if variable else (1,):
            total = total * part + coordinate(len(shape), part)
            shape.append(part)
        digits |= {variable: total} if variable else {}
    if len(shape) == len(found.shape):
        return found
    offsets, *conditions = (
        facts.tidy(p.substituted(digits)) for p in (found.offsets, *found.conditions)
    )
    return Access(offsets, conditions, tuple(shape))


def _is_scalar(p: Poly) -> bool:
    return not any(x.op == "coordinate" or (x.op == "value" and x.label.size > 1) for x in p.leaves)


def _moves(monomial: Sequence[Atom], _: int) -> bool:
    """Return whether a term differs between blocks or iterations."""
    return any(x.poly.depends_on("block", "counter", "grid") for x in monomial)


def _by_top_digit(builder: Builder, p: Poly) -> Poly:
    """Write `64 * i + j < n` as `i < n // 64`, if n is a multiple of 64 and j stays below it."""
    digits, rest = p.split(lambda monomial, _: all(x.op == "coordinate" for x in monomial))
    if len(digits.terms) < 2:
        return p
    top = Poly((min(digits.terms, key=lambda term: term[1]),))
    step, (low, high) = top.divisor, (digits - top).bounds
    if -step < low <= high <= 0 and builder.indices.is_multiple(rest + 1, step):
        return divided(top, number(step)) + divided(rest + 1, number(step)) - 1
    return p


def _room(builder: Builder, found: Access, axes: Sequence[Poly]) -> list[Poly | None] | None:
    """Return how many elements the mask keeps along each axis, if it only cuts off their ends."""
    room: list[Poly | None] = [None] * len(axes)
    for condition in found.conditions:
        if (atom := condition.atom) is None or atom.op != "ge":
            return None
        margin = _by_top_digit(builder, atom.args[0])
        limits = ((n, margin + axis + 1) for n, axis in enumerate(axes))
        if (limit := next((x for x in limits if _is_scalar(x[1])), None)) is None:
            return None
        other = room[limit[0]]
        room[limit[0]] = limit[1] if other is None else minimum(other, limit[1])
    return room


def _steps_of(base: Poly, stride: Poly) -> Poly:
    """Return the multiple of a stride that the moving terms of an offset hold."""
    if len(stride.items) != 1:
        return ZERO
    (atoms, factor), found = stride.items[0], ZERO
    for monomial, times in base.split(_moves)[0].terms:
        rest = tuple(x for x in monomial if x not in atoms)
        # A term with another argument in it belongs to the stride that has that argument.
        own = len(rest) + len(atoms) == len(monomial) and not any(x.op == "argument" for x in rest)
        if own and times % factor == 0:
            found += Poly(((rest, times // factor),))
    return found


def _extent(builder: Builder, corner: Poly, size: int, facts: Facts) -> Poly:
    """Return the size of a view that holds the windows of all blocks and iterations."""
    ends: dict[Atom, Poly] = {}
    for monomial, factor in corner.terms:
        if len(monomial) != 1 or factor < 0 or (atom := monomial[0]).op not in ("block", "counter"):
            continue
        if atom in (corner - atom.poly * factor).leaves:
            continue
        is_block = atom.op == "block"
        count = builder.paths.symbol(f"%n{atom.label[1:]}") if is_block else atom.label.trips
        ends[atom] = builder.generaliser((), ()).with_operands(count) - 1
    return facts.tidy(corner.mapped(lambda x: ends.get(x, x.poly)) + size)


def _start(limit: Poly, facts: Facts) -> Poly:
    """Return the corner in `size - corner`, with all of the constant if that can be."""
    moving = -limit.split(_moves)[0]
    whole = moving - limit.constant
    return whole if moving.terms and facts.is_non_negative(whole) else moving


def window(
    builder: Builder, scope: Scope, found: Access, buffer: str, element: str
) -> Window | None:
    """Return the access as a window, if its offsets are linear and its mask is a box."""
    facts = builder.paths.anywhere_in(scope)
    found = _in_digits(found, facts)
    axes = [coordinate(n, size) for n, size in enumerate(found.shape)]
    strides = [found.offsets.factor_of(x.atom) if x.atom else ZERO for x in axes]
    base = found.offsets - sum((x * y for x, y in zip(axes, strides, strict=True)), ZERO)
    room = _room(builder, found, axes)
    if room is None or not all(map(_is_scalar, (base, *strides))):
        return None
    long = [n for n, x in enumerate(axes) if x.terms and (strides[n] != ZERO or room[n])]
    if any(strides[n].bounds[1] < 0 for n in long):
        return None
    values = [builder.indices.value_of(x) or 0 for x in strides]
    order = list(range(len(axes)))
    for place, axis in zip(long, sorted(long, key=lambda n: -values[n]), strict=True):
        order[place] = axis
    shape = [size if n in long else 1 for n, size in enumerate(found.shape)]
    corner, sizes = [ZERO] * len(axes), [ONE] * len(axes)
    held = builder.setting.buffers[buffer]
    span = math.prod(held.shape) * TYPE_BITS[held.element] // TYPE_BITS[element]
    for axis in order:
        limit = room[axis]
        start = _steps_of(base, strides[axis]) if limit is None else _start(limit, facts)
        if axis not in long or not facts.is_non_negative(start):
            start = ZERO
        corner[axis], base = start, base - start * strides[axis]
        if limit is None:
            whole = 0 if strides[axis].terms else span // max(strides[axis].constant, 1)
            fits = start.terms and facts.is_non_negative(-start + (whole - shape[axis]))
            sizes[axis] = number(whole) if fits else _extent(builder, start, shape[axis], facts)
        else:
            sizes[axis] = facts.tidy(maximum(limit + start, ZERO))
        span = strides[axis].constant if axis in long else span
    extents = [*(sizes[n] for n in order), *(strides[n] if n in long else ONE for n in order)]
    operands = [Value(element, (), name=buffer), base, *extents]
    view = Value(element, tuple(shape[n] for n in order), tile.StridedViewOp, operands)
    return Window(view, [corner[n] for n in order], found.shape, order)


def pin_structs(builder: Builder, found: Access) -> None:
    """Fix the structs behind an irregular access: their fields are mostly computed by the host."""
    atoms = (x for p in (found.offsets, *found.conditions) for x in p.leaves if x.op == "argument")
    fields = {name for x in atoms for name in builder.setting.fixed_with(x.label)}
    builder.choices.pin(builder.setting.symbols[name] for name in fields)


def inverse(order: Sequence[int]) -> list[int]:
    return np.argsort(order).tolist()
