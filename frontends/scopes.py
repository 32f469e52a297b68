"""What names mean. Scopes are flattened, so a name that is declared again gets a `$n` suffix."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Attribute

from ..dialects.ptx import CARRY, Symbol, hint_for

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
        self.ranges: dict[str, tuple[int, Attribute, int]] = {}
        """`%r<100>` as count, type and vector length. A member is made when first named."""

    def declare_register(
        self, name: str, register_type: Attribute, vector: int
    ) -> Register | tuple[Register, ...]:
        hint = self.registers.unique(hint_for(name))
        if vector == 1:
            declared = Register(hint, register_type)
        else:
            declared = tuple(Register(f"{hint}.{x}", register_type) for x in "xyzwstuv"[:vector])
        self.bindings[name] = declared
        return declared

    def lookup(self, name: str) -> Binding | None:
        scope: Scope | None = self
        while scope is not None:
            if (found := scope.bindings.get(name)) is not None:
                return found
            if scope.ranges:
                for split in range(max(len(name.rstrip("0123456789")), len(name) - 12), len(name)):
                    count, register_type, vector = scope.ranges.get(name[:split], _NO_RANGE)
                    if (index := int(name[split:])) < count:
                        plain = f"{name[:split]}{index}"
                        known = scope.bindings.get(plain)
                        return known or scope.declare_register(plain, register_type, vector)
            scope = scope.parent
        return None

    def label(self, name: str) -> str | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.labels:
            scope = scope.parent
        return scope and scope.labels[name]


_NO_RANGE = (0, CARRY, 1)
