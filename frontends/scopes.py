"""What names mean. Scopes are flattened, so a name that is declared again gets a `$n` suffix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Attribute

from ..dialects.ptx import REGISTER_TYPES, Symbol, Variable, hint_for
from ..dialects.ptx.grammar import GrammarError
from ..dialects.ptx.types import storage_bits

MAX_DEPTH = 256
"""Of braces within a function."""


@dataclass(eq=False, slots=True)
class Register:
    hint: str
    type: Attribute


Binding = Register | tuple[Register, ...] | Symbol
"""A tuple is a vector register."""


class Names:
    """Hands out names that are unique within one function."""

    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def unique(self, name: str) -> str:
        wanted = name
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}${self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


class Scope:
    def __init__(self, parent: Scope | None, registers: Names):
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.registers = registers
        self.bindings: dict[str, Binding] = {}
        self.labels: dict[str, str] = {}
        self.tables: dict[str, list[str]] = {}
        """The labels of each `.branchtargets`."""
        self.ranges: dict[str, tuple[int, Callable[[str], Binding]]] = {}
        """`%r<100>` as its count and what makes a member, which happens when it is first named."""

    def declare(
        self, name: str, count: int | None, make: Callable[[str], Binding], offset: int
    ) -> None:
        if count is not None:
            self.ranges[name] = (count, make)
        elif isinstance(self.bindings.get(name), Register | tuple):
            raise GrammarError(f"'{name}' is already declared", offset)
        else:
            self.bindings[name] = make(name)

    def declare_registers(self, variable: Variable, count: int | None, offset: int) -> None:
        register_type = REGISTER_TYPES.get(storage_bits(variable.type))
        if register_type is None or variable.dims:
            what = "an array" if variable.dims else f"of type .{variable.type}"
            raise GrammarError(f"a register cannot be {what}", offset)

        def make(name: str) -> Binding:
            hint = self.registers.unique(hint_for(name))
            if variable.vector == 1:
                return Register(hint, register_type)
            return tuple(Register(f"{hint}.{x}", register_type) for x in variable.components)

        self.declare(variable.name, count, make, offset)

    def lookup(self, name: str) -> Binding | None:
        scope: Scope | None = self
        while scope is not None:
            if (found := scope.bindings.get(name)) is not None:
                return found
            if scope.ranges:
                for split in range(max(len(name.rstrip("0123456789")), len(name) - 12), len(name)):
                    count, make = scope.ranges.get(name[:split], (0, None))
                    if make and (index := int(name[split:])) < count:
                        # ptxas takes `%r01` for `%r1`.
                        plain = f"{name[:split]}{index}"
                        if plain not in scope.bindings:
                            scope.bindings[plain] = make(plain)
                        return scope.bindings[plain]
            scope = scope.parent
        return None

    def table(self, name: str) -> list[str] | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.tables:
            scope = scope.parent
        return scope and scope.tables[name]

    def label(self, name: str) -> str | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.labels:
            scope = scope.parent
        return scope and scope.labels[name]
