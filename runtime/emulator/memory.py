"""The emulator's address map, and the memory that lasts for a whole launch.

A generic address is a segment's number and an offset. Each state space has a segment, and so does
each buffer, far from every other, so that a stray access never lands in a neighbour.
"""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...analyses.limits import MAX_SHARED_BYTES
from ...analyses.ranges import align
from ...dialects import ptx
from ...dialects.diagnostics import PtxError
from ...dialects.records import Plain
from ..arguments import Image, Resource, TensorMap, array_of, bytes_of, start_of
from . import tensor_maps
from .floats import Array

SEGMENT_BITS = 40
WINDOWS = {
    space: number << SEGMENT_BITS
    for number, space in enumerate(("shared", "local", "const", "param"), start=1)
}
FIRST_BUFFER = len(WINDOWS) + 1
BUFFER_START = 1 << (SEGMENT_BITS - 1)

SHARED_START = 1024
"""An H100 keeps the first KiB for itself."""
RANK_SHIFT = 24
"""A shared address holds its block's rank in the cluster above this bit."""
LOCAL_START = 1024
MAX_LOCAL_BYTES = 512 * 1024
PARAM_START = 1 << 24
"""Lower parameter addresses are those of calls, which live in local memory."""
CONST_START = 1 << 25
MAX_VARIABLE_BYTES = 4 << 30
_FUNCTION_START = 1 << 26

_ADDRESS = re.compile(r"(?:(0x\w+)\()?(generic\()?([^()+]+)\)?(?:\+(-?\d+))?\)?")


def element_type(size: int) -> np.dtype[Any]:
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


@dataclass(frozen=True)
class Region:
    name: str
    data: Array
    """Bytes."""
    source: Array | None = None
    """The caller's array, for a buffer that is an argument."""

    def elements(self, size: int) -> Array:
        return self.data[: len(self.data) // size * size].view(element_type(size))


@dataclass(frozen=True)
class Place:
    """Where a symbol is. Local addresses are relative to the function's frame."""

    space: str
    address: int
    variable: ptx.Variable | None = None


def lay_out(
    variables: Iterable[ptx.Variable], space: str, start: int
) -> tuple[dict[str, Place], int]:
    """Put variables one after another. Also returns the end of the last."""
    places: dict[str, Place] = {}
    for variable in variables:
        start = align(start, variable.alignment)
        places[variable.name] = Place(space, start, variable)
        start += variable.size
    return places, start


class Memory:
    """Buffers, images, module variables and kernel parameters, and where each symbol is."""

    def __init__(self, entry: ptx.FuncOp, shared_bytes: int, contents: Mapping[str, Array]):
        self.buffers: list[Region] = []
        self.images: list[Image] = []
        self.functions = {function.symbol: function for function in entry.module.functions}
        self.dynamic_shared_bytes = shared_bytes
        self.module_symbols = {
            name: Place("function", _FUNCTION_START + 16 * number)
            for number, name in enumerate(self.functions)
        }
        self.symbols: dict[ptx.FuncOp, dict[str, Place]] = {}
        self.frame_bytes: dict[ptx.FuncOp, int] = {}

        self._variables: list[tuple[dict[str, Place], ptx.Variable]] = []
        self._specials: set[str] = set()
        self._collect(entry)
        self.shared_size = self._lay_out_shared() + shared_bytes
        if self.shared_size > MAX_SHARED_BYTES:
            limit = f"an H100 has {MAX_SHARED_BYTES}"
            raise ptx.error_at(entry, f"a block needs {self.shared_size} shared bytes; {limit}")
        self.reserved_shared = SHARED_START + align(self.shared_size, 16)
        """The address of the system's KiB, which cooperative groups use. Here it comes last."""
        if any(name.startswith("reserved_smem_offset") for name in self._specials):
            self.shared_size = self.reserved_shared
        self.const = self._lay_out_static(entry, contents)
        places, end = lay_out(entry.params, "param", PARAM_START)
        self.symbols[entry] = places | self.symbols[entry]
        self.param = Region("the kernel's parameters", np.zeros(end - PARAM_START, np.uint8))
        self._parameter_offsets = [place.address - PARAM_START for place in places.values()]

    def find(self, function: ptx.FuncOp, name: str) -> Place | None:
        return self.symbols[function].get(name) or self.module_symbols.get(name)

    def function_at(self, address: int) -> ptx.FuncOp | None:
        number, within = divmod(address - _FUNCTION_START, 16)
        found = not within and 0 <= number < len(self.functions)
        return list(self.functions.values())[number] if found else None

    def contains(self, addresses: Array, size: int) -> Array:
        """Whether each global access lies within a buffer."""
        lengths = np.array([len(buffer.data) for buffer in self.buffers] + [0])
        index = np.clip((addresses >> SEGMENT_BITS) - FIRST_BUFFER, -1, len(self.buffers))
        offsets = (addresses & (2 * BUFFER_START - 1)) - BUFFER_START
        return (offsets >= 0) & (offsets + size <= lengths[index])

    def set_parameters(self, images: list[bytes]) -> None:
        for offset, image in zip(self._parameter_offsets, images, strict=True):
            self.param.data[offset : offset + len(image)] = list(image)

    def place(self, resource: Resource, name: str) -> bytes:
        """Make a resource visible to the kernel, and return what the kernel is passed."""
        if isinstance(resource, Image):
            self.images.append(resource)
            return len(self.images).to_bytes(8, "little")
        array = array_of(resource)
        segment = next((n for n, b in enumerate(self.buffers) if b.source is array), None)
        if segment is None:
            segment = len(self.buffers)
            self.buffers.append(Region(name, bytes_of(array), array))
        address = self._buffer_address(segment) + start_of(resource)
        if isinstance(resource, TensorMap):
            return tensor_maps.encode(resource, address)
        return address.to_bytes(8, "little")

    @staticmethod
    def _buffer_address(index: int) -> int:
        return (FIRST_BUFFER + index) << SEGMENT_BITS | BUFFER_START

    def _collect(self, entry: ptx.FuncOp) -> None:
        """Find the functions and variables that the kernel can reach, and lay out the frames."""
        declared = {variable.name: variable for variable in entry.module.variables}
        seen, names = {entry.symbol}, [entry.symbol]
        while names:
            name = names.pop()
            if function := self.functions.get(name):
                variables = function.variables
                framed = (
                    function.returns + variables + ([] if function is entry else function.params)
                )
                self.symbols[function], self.frame_bytes[function] = lay_out(
                    (v for v in framed if v.space in ("local", "param")), "local", 0
                )
                self._variables += [(self.symbols[function], variable) for variable in variables]
                ops = (op for op in function.operations() if isinstance(op, ptx.InstructionOp))
                forms = {id(op.form): op.form for op in ops}
                leaves = [leaf for form in forms.values() for leaf in form.leaves]
                used = {x.name for x in leaves if isinstance(x, ptx.Symbol)}
                self._specials.update(x.name for x in leaves if isinstance(x, ptx.Special))
            else:
                variables = [declared[name]] if name in declared else []
                used = set[str]()
            used.update(*map(addresses_in, variables))
            names += sorted(used - seen)
            seen |= used
        self._variables[:0] = [
            (self.module_symbols, v) for v in declared.values() if v.name in seen
        ]

    def _lay_out_shared(self) -> int:
        """Static variables come first; all dynamic ones start where they end."""
        shared = [pair for pair in self._variables if pair[1].space == "shared"]
        dynamic = [pair for pair in shared if pair[1].linkage == "extern"]
        end = SHARED_START
        for scope, variable in shared:
            if variable.linkage != "extern":
                places, end = lay_out([variable], "shared", end)
                scope |= places
        if dynamic or self.dynamic_shared_bytes:
            end = align(end, max([16, *(variable.alignment for _, variable in dynamic)]))
        for scope, variable in dynamic:
            scope[variable.name] = Place("shared", end, variable)
        return end - SHARED_START

    def _lay_out_static(self, entry: ptx.FuncOp, contents: Mapping[str, Array]) -> Region:
        """Allocate and initialise the global and constant variables. Returns the constant bank."""
        static = [
            (scope, variable)
            for scope, variable in self._variables
            if variable.space in ("global", "const")
            and variable.linkage != "extern"
            and variable.type in ptx.TYPE_BITS
        ]
        if sum(variable.size for _, variable in static) > MAX_VARIABLE_BYTES:
            raise ptx.error_at(entry, f"its variables exceed {MAX_VARIABLE_BYTES >> 30} GiB")
        end = CONST_START
        for scope, variable in static:
            if variable.space == "const":
                places, end = lay_out([variable], "const", end)
                scope |= places
            else:
                address = self._buffer_address(len(self.buffers))
                scope[variable.name] = Place("global", address, variable)
                given = contents.get(variable.name) if scope is self.module_symbols else None
                data = np.zeros(variable.size, np.uint8) if given is None else bytes_of(given)
                self.buffers.append(Region(variable.name, data, given))
        bank = Region("constant memory", np.zeros(end - CONST_START, np.uint8))
        for scope, variable in static:
            address = scope[variable.name].address
            if variable.space == "const":
                data = bank.data[address - CONST_START :][: variable.size]
            else:
                data = self.buffers[(address >> SEGMENT_BITS) - FIRST_BUFFER].data
            if scope is self.module_symbols and variable.name in contents:
                if variable.space == "const":
                    data[:] = bytes_of(contents[variable.name])
            elif variable.initialiser and data.size:
                data[:] = initial_bytes(variable, ChainMap(scope, self.module_symbols))
        return bank


def initial_bytes(variable: ptx.Variable, symbols: Mapping[str, Place] | None = None) -> Array:
    """Return what a variable holds at first. `symbols` gives the addresses that it may name."""
    data = np.zeros(variable.size, np.uint8)
    if variable.initialiser:
        dims = [*variable.dims, *([variable.vector] * (variable.vector > 1))]
        elements = data.view(element_type(variable.element_bytes // variable.vector))
        _initialise(elements.reshape(dims or [1]), variable.initialiser[0], variable, symbols or {})
    return data


def _initialise(
    target: Array, value: Plain, variable: ptx.Variable, symbols: Mapping[str, Place]
) -> None:
    values = value if isinstance(value, tuple) else (value,)
    if not any(isinstance(item, tuple) for item in values):
        target = target.reshape(-1)
    if len(values) > len(target):
        raise PtxError(f"'{variable.name}' has more initial values than elements")
    for index, item in enumerate(values):
        if isinstance(item, tuple):
            _initialise(
                np.atleast_1d(target[index : index + 1].squeeze(0)), item, variable, symbols
            )
        else:
            target[index] = _constant(item, variable, symbols) & ((1 << 8 * target.itemsize) - 1)


def _constant(value: Plain, variable: ptx.Variable, symbols: Mapping[str, Place]) -> int:
    width = ptx.TYPE_BITS[variable.type]
    if isinstance(value, int):
        return ptx.Float.of(value).bits_as(width) if ptx.is_float(variable.type) else value
    text = str(value)
    if text[:2] in ("0f", "0d"):
        return ptx.Float(int(text[2:], 16), 32 if text[1] == "f" else 64).bits_as(width)
    match = _ADDRESS.fullmatch(text)
    place = match and symbols.get(match[3])
    if not match or not place:
        raise PtxError(f"cannot work out '{text}', the initial value of '{variable.name}'")
    address = place.address + int(match[4] or 0) + WINDOWS.get(place.space, 0) * bool(match[2])
    mask = int(match[1], 16) if match[1] else -1
    return (address & mask) // (mask & -mask)


def addresses_in(variable: ptx.Variable) -> set[str]:
    """Return the symbols whose addresses are among the variable's initial values."""
    texts = (x for x in _flatten(variable.initialiser) if isinstance(x, str))
    matches = (_ADDRESS.fullmatch(text) for text in texts if text[:2] not in ("0f", "0d"))
    return {match[3] for match in matches if match}


def _flatten(value: Plain) -> Iterator[Plain]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value
