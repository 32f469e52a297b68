"""Variables, parameters and the headers of modules and functions."""

import math
from dataclasses import dataclass

from xdsl.irdl import irdl_attr_definition

from ..records import Plain, RecordAttr
from .types import storage_bits


@dataclass(frozen=True)
class Variable:
    """A variable or parameter (ISA 5.4). Words are without their dots."""

    name: str
    space: str
    type: str
    """A PTX type, or `texref`, `samplerref` or `surfref`."""
    dims: tuple[int, ...] = ()
    """-1 stands for `[]`."""
    vector: int = 1
    align: int = 0
    linkage: str = ""
    attribute: str = ""
    """What stands inside `.attribute(...)`."""
    pointer: str = ""
    """For a `.ptr` parameter, the space that it points to, or `generic`."""
    pointer_align: int = 0
    initialiser: tuple[Plain, ...] = ()
    """
    Empty, or the one initial value: an integer, a tuple for braces, or a string in normal form:
    a float (`0f3F800000`, `0d…`), an address (`x+4`, `generic(x)+4`, `0xFF00(x+4)`) or a sampler's
    setting (`filter_mode = nearest`).
    """
    qualifiers: tuple[str, ...] = ()
    """Those of a newer PTX than we know."""

    @property
    def element_bytes(self) -> int:
        return max((storage_bits(self.type) or 64) // 8, 1) * self.vector

    @property
    def alignment(self) -> int:
        return self.align or self.element_bytes

    @property
    def size(self) -> int:
        """In bytes; zero for an array of unknown length."""
        first = self.initialiser[0] if self.initialiser else ()
        given = len(first) if isinstance(first, tuple) else 0
        return self.element_bytes * math.prod(given if dim < 0 else dim for dim in self.dims)

    @property
    def components(self) -> str:
        return "xyzwstuv"[: self.vector]

    @property
    def registers(self) -> tuple[str, ...]:
        """The scalar registers of a `.reg` parameter."""
        if self.space != "reg":
            return ()
        if self.vector == 1:
            return (self.name,)
        return tuple(f"{self.name}.{component}" for component in self.components)


@irdl_attr_definition
class VariableAttr(RecordAttr[Variable]):
    name = "ptx.variable"
    record = Variable


@dataclass(frozen=True)
class Header:
    """`.version`, `.target` and `.address_size`."""

    version: str
    target: tuple[str, ...]
    address_size: int = 0

    @property
    def architecture(self) -> str:
        """The target's architecture, as in `sm_90a`. `compute_90a` is a synonym of that."""
        names = (word.replace("compute_", "sm_") for word in self.target)
        return next((name for name in names if name.startswith("sm_")), "")


@irdl_attr_definition
class HeaderAttr(RecordAttr[Header]):
    name = "ptx.header"
    record = Header


@dataclass(frozen=True)
class Signature:
    """A function's header, less its parameters."""

    name: str
    kind: str = "func"
    """`entry` or `func`."""
    linkage: str = ""
    attribute: str = ""
    directives: tuple[tuple[int | str, ...], ...] = ()
    """Each is a name and its arguments: `("maxntid", 256, 1, 1)`, `("noreturn",)`."""

    def directive(self, name: str) -> tuple[int | str, ...] | None:
        return next((found[1:] for found in self.directives if found[0] == name), None)


@irdl_attr_definition
class SignatureAttr(RecordAttr[Signature]):
    name = "ptx.signature"
    record = Signature


@dataclass(frozen=True)
class Directive:
    """A directive that does not change what a kernel computes: `.loc`, `.file`, `.pragma`, …"""

    name: str
    args: tuple[int | str, ...] = ()
    """Its tokens, commas and quotes included."""
    label: str = ""
    """Of a `.callprototype` or `.calltargets`."""
    rows: tuple[tuple[int | str, ...], ...] = ()
    """The contents of a `.section`: `("name:",)` or `("b8", 1, 2)`."""
    bare: bool = False
    """Ends without a semicolon, as `.loc`, `.file` and `.section` always do."""


@irdl_attr_definition
class DirectiveAttr(RecordAttr[Directive]):
    name = "ptx.note"
    record = Directive


def hint_for(register: str) -> str:
    """Return the name hint for a register. xDSL drops a trailing `_N`, so that gets a `-`."""
    name = register.removeprefix("%")
    if name[0].isdecimal():
        name = f"${name}"
    stem = name.rstrip("0123456789")
    return f"{name}-" if stem != name and stem.endswith("_") else name
