"""The launch that a trace came from, as plain data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ...analyses.symbolic.thread_block import Shape
from ...dialects.ptx import TYPE_BITS, is_float
from ...dialects.tile.formula import decode
from .polynomials import Atom, Poly, leaf

LARGEST_ARGUMENT = 1 << 30
_MOST_OPEN_FIELDS = 16


class Scalar(NamedTuple):
    element: str
    bits: int
    struct: int | None = None
    """The argument that it is a field of."""

    @property
    def is_index(self) -> bool:
        return not is_float(self.element)

    @property
    def value(self) -> int:
        """As a register holds it: signed."""
        return int(decode(self.bits, f"s{TYPE_BITS[self.element]}"))


class Buffer(NamedTuple):
    element: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Setting:
    kernel: str
    arguments: dict[str, Scalar | Buffer]
    grid: Shape
    cluster: Shape

    @cached_property
    def scalars(self) -> dict[str, Scalar]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Scalar)}

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Buffer)}

    @cached_property
    def symbols(self) -> dict[str, Poly]:
        """The leaf for each integer argument, and for `%ctaid.x`, `%nctaid.x` and their like."""
        found = {
            name: leaf(
                "argument", name, min(scalar.value, 0), max(LARGEST_ARGUMENT, 2 * scalar.value)
            )
            for name, scalar in self.scalars.items()
            if scalar.is_index
        }
        for axis in "xyz":
            found[f"%ctaid.{axis}"] = leaf("block", f"%ctaid.{axis}", 0, LARGEST_ARGUMENT - 1)
            found[f"%nctaid.{axis}"] = leaf("grid", f"%nctaid.{axis}", 1, LARGEST_ARGUMENT)
        return found

    def given(self, name: str) -> int:
        """Return an argument or a size of the grid as the launch states it."""
        if scalar := self.scalars.get(name):
            return int(decode(scalar.bits, scalar.element))
        return self.grid["xyz".index(name[-1])]

    def values(self, block: Any) -> dict[Atom, Any]:
        """Return the symbols' values in a block, or in an array of them, by number."""
        numbers: dict[str, Any] = {name: x.value for name, x in self.scalars.items() if x.is_index}
        for axis, letter in enumerate("xyz"):
            numbers[f"%ctaid.{letter}"] = block // math.prod(self.grid[:axis]) % self.grid[axis]
            numbers[f"%nctaid.{letter}"] = self.grid[axis]
        return {next(self.symbols[name].atoms()): value for name, value in numbers.items()}

    @cached_property
    def fixed(self) -> set[str]:
        """The symbols that no program leaves open: negative ones, and those of large structs."""
        indices = [name for name, x in self.scalars.items() if x.is_index]
        structs = (x for x in map(self.fixed_with, indices) if len(x) > _MOST_OPEN_FIELDS)
        return {name for name in indices if self.scalars[name].value < 0}.union(*structs)

    def fixed_with(self, name: str) -> list[str]:
        """Return the integers of the struct that holds an argument, and the grid's unused axes."""
        struct = self.scalars[name].struct if name in self.scalars else None
        together = (n for n, x in self.scalars.items() if x.is_index and x.struct == struct)
        unused = (f"%nctaid.{x}" for x, size in zip("xyz", self.grid, strict=True) if size == 1)
        return [] if struct is None else [*together, *unused]
