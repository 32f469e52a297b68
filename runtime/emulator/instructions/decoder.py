"""Turns an instruction's form into a function over arrays.

Each implementation takes the modifiers that it understands from an `Instruction`. One that is left
over makes the instruction an error, so nothing runs with a meaning that was guessed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np

from ....dialects import ptx
from ....dialects.ptx.operands import In, Out
from ..floats import FORMATS, Array, encode
from ..machine import Execution
from ..memory import element_type
from ..special_registers import special_register
from ..threads import Unsupported

Reader = Callable[[Execution], Array]
Writer = Callable[[Execution, Array], None]
Action = Callable[[Execution], None]
Elementwise = (
    Callable[[Array], Array]
    | Callable[[Array, Array], Array]
    | Callable[[Array, Array, Array], Array]
    | Callable[[Array, Array, Array, Array], Array]
)

ROUNDINGS = ("rn", "rz", "rm", "rp")
SCOPES = ("cta", "cluster", "gpu", "sys")


@dataclass(frozen=True)
class Behaviour:
    run: Action
    ready: Reader | None = None
    """Which threads can run the instruction now; the others wait."""
    arrive: Action | None = None
    """Runs once for each thread, before it waits."""


@cache
def dtype_of(ptx_type: str) -> np.dtype[Any]:
    """Signed types are signed; all others, floats too, are unsigned bits."""
    if ptx_type == "pred":
        return np.dtype(np.bool_)
    size = max(ptx.TYPE_BITS[ptx_type] // 8, 1)
    return np.dtype(f"i{size}") if ptx_type[0] == "s" else element_type(size)


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """The low bits of `values`, or `values` extended as its own type says."""
    if values.dtype is dtype:
        return values
    if values.itemsize == dtype.itemsize and "b" not in (dtype.kind, values.dtype.kind):
        return values.view(dtype)
    if "V" in (dtype.kind, values.dtype.kind):
        raise Unsupported("a 128-bit register does not match the instruction's type")
    return values.astype(dtype)


def reader(operand: ptx.Operand, ptx_type: str) -> Reader:
    dtype = dtype_of(ptx_type)
    match operand:
        case In(index):
            return lambda x: cast(x.operands[index], dtype)
        case int() | ptx.Float():
            constant = cast(_immediate(operand, ptx_type), dtype)
            return lambda x: constant.repeat(x.threads.count)
        case ptx.Special(name):
            special = special_register(name)
            return lambda x: cast(special(x), dtype)
        case ptx.Not(inner):
            predicate = reader(inner, "pred")
            return lambda x: cast(~predicate(x), dtype)
        case ptx.Vector((only,)) | ptx.Tied(only, _):
            return reader(only, ptx_type)
        case ptx.Symbol() | ptx.Offset() | ptx.Element():
            location = address_reader(operand, generic=False)
            return lambda x: cast(location(x), dtype)
        case _:
            raise Unsupported("it has an operand of an unexpected kind")


def _immediate(operand: int | ptx.Float, ptx_type: str) -> Array:
    if ptx_type in ("f16", "bf16", "f32", "f64") and (
        isinstance(operand, int) or operand.width != ptx.TYPE_BITS[ptx_type]
    ):
        value = operand if isinstance(operand, int) else operand.value
        return encode(np.array([value], np.float64), FORMATS[ptx_type])
    if isinstance(operand, ptx.Float):
        operand = operand.bits_as(64 if ptx.TYPE_BITS[ptx_type] == 64 else 32)
    return np.array([operand % 2**64], np.uint64)


def address_reader(operand: ptx.Operand, generic: bool) -> Reader:
    """With `generic`, a variable stands for its generic address."""
    match operand:
        case ptx.Address(base, offset) | ptx.Offset(base, offset):
            start, step = address_reader(base, generic), np.int64((offset + 2**63) % 2**64 - 2**63)
            return (lambda x: start(x) + step) if offset else start
        case ptx.Symbol(name):
            return lambda x: x.address_of(name, generic)
        case ptx.Element(ptx.Symbol(name), index):
            position = reader(index, "s64")

            def element(x: Execution) -> Array:
                variable = x.find(name).variable
                size = variable.element_bytes if variable else 1
                return x.address_of(name, generic) + position(x) * size

            return element
        case ptx.Selected(inner, "unified"):
            return address_reader(inner, generic)
        case ptx.Element():
            raise Unsupported("only variables can be indexed")
        case _:
            return reader(operand, "s64")


def writer(operand: ptx.Operand) -> Writer:
    match operand:
        case Out(index):
            return lambda x, values: x.results.__setitem__(index, values)
        case ptx.Sink():
            return lambda x, values: None
        case ptx.Vector((only,)) | ptx.Tied(_, only):
            return writer(only)
        case _:
            raise Unsupported("it has a destination of an unexpected kind")


class Instruction:
    """A form, and those of its modifiers that have not been understood yet."""

    def __init__(self, form: ptx.Form):
        self.form = form
        self.opcode = form.opcode
        self.args = form.args
        self.left = list(form.modifiers)

    def take(self, *choices: str) -> str | None:
        """The first modifier among `choices`. `name::` stands for `name` with any suffix."""
        for modifier in self.left:
            if modifier in choices or f"{modifier.partition('::')[0]}::" in choices:
                self.left.remove(modifier)
                return modifier
        return None

    def flag(self, name: str) -> bool:
        return self.take(name) is not None

    def need(self, *choices: str) -> str:
        found = self.take(*choices)
        if found is None:
            raise Unsupported(f"it needs one of .{', .'.join(choices[:12])}")
        return found

    def ignore(self, *hints: str) -> None:
        """Modifiers that change nothing in the emulator."""
        while self.take(*hints):
            pass

    def type(self, *choices: str) -> str:
        """The next type modifier."""
        found = next((modifier for modifier in self.left if modifier in ptx.TYPE_BITS), None)
        if found is None or (choices and found not in choices):
            raise Unsupported(f"the type .{found} is not known here" if found else "it has no type")
        self.left.remove(found)
        return found

    def space(self) -> str | None:
        found = self.take("global", "local", "const", "shared::", "param::")
        return found and found.partition("::")[0]

    def arg(self, position: int) -> ptx.Operand:
        if position >= len(self.args):
            raise Unsupported("it has too few operands")
        return self.args[position]

    def source(self, position: int, ptx_type: str) -> Reader:
        return reader(self.arg(position), ptx_type)

    def optional_source(self, position: int, ptx_type: str) -> Reader | None:
        return self.source(position, ptx_type) if position < len(self.args) else None

    def sources(self, position: int, ptx_type: str) -> list[Reader]:
        return [reader(item, ptx_type) for item in ptx.items(self.arg(position))]

    def constant(self, position: int) -> int:
        if not isinstance(value := self.arg(position), int):
            raise Unsupported(f"operand {position + 1} must be a constant")
        return value

    def address(self, position: int, space: str | None) -> Reader:
        return address_reader(self.arg(position), generic=space is None)

    def target(self) -> Writer:
        return writer(self.arg(0))

    def targets(self) -> list[Writer]:
        return [writer(item) for item in ptx.items(self.arg(0))]

    def computes(self, function: Elementwise, *types: str) -> Behaviour:
        """The destination is `function` of the sources, which have these types."""
        if len(self.args) != 1 + len(types):
            raise Unsupported(f"it should have {1 + len(types)} operands")
        sources = [self.source(position, name) for position, name in enumerate(types, 1)]
        write = self.target()
        return Behaviour(lambda x: write(x, function(*[read(x) for read in sources])))


Decoder = Callable[[Instruction], Behaviour]
_Decoder = TypeVar("_Decoder", bound=Decoder)
_DECODERS: dict[str, list[tuple[list[str], bool | None, Decoder]]] = {}


def implements(names: str, floats: bool | None = None) -> Callable[[_Decoder], _Decoder]:
    """Register a decoder for opcodes such as `bar` or `bar.warp`; the longest name that fits wins.

    `floats` restricts it to instructions whose last type is, or is not, a floating-point one.
    """

    def register(decoder: _Decoder) -> _Decoder:
        for name in names.split():
            opcode, *words = name.split(".")
            _DECODERS.setdefault(opcode, []).append((words, floats, decoder))
            _DECODERS[opcode].sort(key=lambda entry: -len(entry[0]))
        return decoder

    return register


@lru_cache(maxsize=1 << 14)
def behaviour_of(form: ptx.Form) -> Behaviour:
    """An instruction that is not understood becomes an error only if a thread reaches it."""
    try:
        return _decode(form)
    except Unsupported as error:
        reason = error.message

    def refuse(x: Execution) -> None:
        raise Unsupported(reason)

    return Behaviour(refuse)


def _decode(form: ptx.Form) -> Behaviour:
    is_float = bool(form.types) and ptx.is_float(form.types[-1])
    for words, floats, decoder in _DECODERS.get(form.opcode, ()):
        if floats in (None, is_float) and all(word in form.modifiers for word in words):
            instruction = Instruction(form)
            instruction.ignore(*words)
            behaviour = decoder(instruction)
            if instruction.left:
                raise Unsupported(f"the modifier .{instruction.left[0]} is not known here")
            return behaviour
    raise Unsupported("the instruction is not implemented")
