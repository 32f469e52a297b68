"""A block program while it is being found: a graph whose values may still be pending."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from xdsl.ir import Operation

from ...dialects import tile
from ...dialects.ptx import TYPE_BITS
from ...dialects.tile.formula import Constant, Formula, Input, Step, Term, operator
from .loops import Rolled, Scope
from .polynomials import Atom, Poly, leaf, rebuilt

Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False, repr=False)
class Value:
    """
    The result of `op`. One without an op is pending until it becomes the `same` as another, or is
    the program's argument `name`.
    """

    element: str
    shape: Shape
    op: type[tile.TileOp] | None = None
    operands: Sequence[Value | Poly] = ()
    properties: tuple[object, ...] = ()
    same: Value | None = None
    name: str = ""
    source: Operation | None = None
    """The instruction that it stands for."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def depends_on(self, other: Value) -> bool:
        work, seen = list[Value]([self]), set[Value]()
        while work and other not in seen:
            if (value := work.pop()) not in seen:
                seen.add(value)
                work += (x for x in (value.same, *value.operands) if isinstance(x, Value))
        return other in seen

    def as_index(self, low: float, high: float) -> Poly:
        """Return an atom that stands for this value's elements in an index formula."""
        return leaf("value", self, low, high)


@dataclass(eq=False, repr=False)
class Carried:
    """A variable that a loop carries: it is `start`, and then each iteration's `following`."""

    loop: Rolled
    following: Value
    start: Value | None = None
    is_read: bool = False
    """Whether the loop uses it, and not only what follows the loop."""
    current: Value = field(init=False)
    result: Value = field(init=False)

    def __post_init__(self) -> None:
        self.current = Value(self.following.element, self.following.shape)
        self.result = Value(self.following.element, self.following.shape)


@dataclass(eq=False, repr=False)
class Effect:
    write: Value
    scope: Scope
    time: int


def splat(bits: int, element: str, shape: Shape) -> Value:
    return Value(element, shape, tile.SplatOp, (), (tile.Splat(bits % (1 << TYPE_BITS[element])),))


def constant_bits(value: Value) -> int | None:
    found = value.properties[0] if value.op is tile.SplatOp else None
    return found.bits if isinstance(found, tile.Splat) else None


def _with_parts(formula: Poly, shape: Shape, whole: Atom | None = None) -> Poly:
    """Make tiles of their own of a formula's long parts, which it may use several times."""

    def replace(atom: Atom) -> Poly:
        if not atom.args or not atom.poly.depends_on("coordinate"):
            return atom.poly
        long = atom.op in ("div", "mod") and len(atom.args[0].terms) > 1
        if atom is not whole and (long or atom.op in ("table", "where", "min", "max")):
            return _part(atom, shape)
        return rebuilt(atom, [_with_parts(arg, shape) for arg in atom.args])

    return formula.mapped(replace)


@lru_cache(1 << 10)
def _part(atom: Atom, shape: Shape) -> Poly:
    return indexed(atom.poly, "s64", shape).as_index(*atom.bounds)


def indexed(formula: Poly, element: str, shape: Shape) -> Value:
    """Return the tile of a formula, with size one on the axes that it does not depend on."""
    if formula.terms:
        formula = _with_parts(formula, shape, formula.atom)
    sizes = [1] * len(shape)
    for atom in formula.leaves:
        if atom.op == "coordinate":
            sizes[atom.label] = shape[atom.label]
        elif atom.op == "value":
            sizes = [*map(max, sizes, atom.label.shape or sizes)]
    if not formula.terms:
        return splat(formula.constant, element, tuple(sizes))
    return Value(element, tuple(sizes), tile.IndexOp, (formula,))


def mapped(mnemonic: str, args: Sequence[Value], element: str, shape: Shape) -> Value:
    """Return one step on each element; constants go into its formula."""
    inputs = [*dict.fromkeys(x for x in args if constant_bits(x) is None)] or [args[0]]
    terms: list[Term] = [
        Input(inputs.index(x)) if x in inputs else Constant(constant_bits(x) or 0) for x in args
    ]
    step = Step(mnemonic, tuple(terms), TYPE_BITS[operator(mnemonic).result])
    return Value(element, shape, tile.MapOp, inputs, (Formula((step,)),))


def retyped(value: Value, element: str) -> Value:
    """Return the same bits as another type."""
    if value.element == element:
        return value
    if (bits := constant_bits(value)) is not None:
        return splat(bits, element, value.shape)
    return mapped(f"mov.b{TYPE_BITS[element]}", [value], element, value.shape)


def broadcast(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    if (bits := constant_bits(value)) is not None:
        return splat(bits, value.element, shape)
    return Value(value.element, shape, tile.BroadcastOp, (value,))


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    while value.op is tile.ReshapeOp and isinstance(source := value.operands[0], Value):
        value = source
    if value.shape == tuple(shape):
        return value
    return Value(value.element, tuple(shape), tile.ReshapeOp, (value,))


def permuted(value: Value, axes: Sequence[int]) -> Value:
    shape, moved = [value.shape[n] for n in axes], [n for n in axes if value.shape[n] > 1]
    if moved == sorted(moved):
        return reshaped(value, shape)
    order = (tile.Permutation(tuple(axes)),)
    return Value(value.element, tuple(shape), tile.PermuteOp, (value,), order)


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def taken(value: Value, axis: int, index: Poly, count: int) -> Value:
    """Pick `count` slices along an axis, by a formula in the first coordinate."""
    indices = broadcast(indexed(index, "s32", (count,)), (count,))
    shape = resized(value.shape, axis, count)
    return Value(value.element, shape, tile.TakeOp, (value, indices), (tile.Axis(axis),))


def joined(parts: Sequence[Value], axis: int) -> Value:
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Value(parts[0].element, shape, tile.ConcatOp, parts, (tile.Axis(axis),))
