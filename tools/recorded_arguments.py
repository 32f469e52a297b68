"""From the bytes of a recorded launch's parameters to named and typed arguments."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..analyses.limits import TENSOR_MAP_BYTES
from ..analyses.parameters.fields import Field, KernelParameters
from ..dialects.diagnostics import PtxError
from ..dialects.records import Plain
from ..runtime.arguments import DTYPES, Argument, Pointer, TensorMap
from ..runtime.emulator.floats import Array
from ..runtime.launch_file import NAME, Position
from .launch_file import description, used_variables

_TORCH_TYPES = {f"torch.{dtype.name}": name for name, dtype in reversed(DTYPES.items())}
_TRITON_TYPES = {
    **{f"fp{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{name: name for name in ("bf16", "u8", "u16", "u32", "u64")},
    **{"fp8e4nv": "e4m3", "fp8e5": "e5m2", "i1": "u8", "u1": "u8"},
}
_TENSOR_MAP_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16")
"""By `CUtensorMapDataType`. The later ones, which round or pack, a launch file cannot give."""


@dataclass(frozen=True)
class _Slot:
    """A field with the bytes that it had, and the allocation that those lead into."""

    position: Position
    field: Field
    data: bytes
    allocation: int | None = None
    address: int = 0
    tensor_map: dict[str, Any] | None = None


class RecordedArguments:
    """The arguments of the launch in `folder`, whose `launch.json` holds `record`."""

    def __init__(self, folder: Path, record: dict[str, Any], parameters: KernelParameters | None):
        self._folder, self._record, self._parameters = folder, record, parameters
        self._starts: list[int] = record["allocations"]
        self._sizes = [self._file(f"memory{n}").stat().st_size for n in range(len(self._starts))]
        self.buffers: dict[str, Array] = {}
        self.results: dict[str, Array] = {}
        """What the card left in the buffers that it changed."""
        self.names: dict[Position, str] = {}
        self.comments: dict[Position, str] = {}
        self.null: list[str] = []
        """The names of the null pointers."""
        self.warnings: list[str] = []
        self.variables = tuple(self._read_variables())
        slots = [
            list(self._slots(index, bytes.fromhex(image)))
            for index, image in enumerate(record["parameters"])
        ]
        self._arrays: dict[int, Array] = {}
        for number in range(len(self._starts)):
            self._read_allocation(number, [s for of in slots for s in of if s.allocation == number])
        self.args = [self._argument(index, of) for index, of in enumerate(slots)]

    def _file(self, stem: str, moment: str = "before") -> Path:
        return self._folder / f"{stem}.{moment}"

    def _read(self, stem: str, name: str, element: str | None, shape: Sequence[int] = ()) -> Array:
        size, dtype = self._file(stem).stat().st_size, DTYPES.get(element or "", DTYPES["u8"])
        dtype = DTYPES["u8"] if size % dtype.itemsize else dtype
        shape = shape if shape and math.prod(shape) * dtype.itemsize == size else (-1,)
        self.buffers[name] = np.fromfile(self._file(stem), dtype).reshape(shape)
        if self._file(stem, "after").exists():
            self.results[name] = np.fromfile(self._file(stem, "after"), dtype).reshape(shape)
        return self.buffers[name]

    def _read_variables(self) -> Iterator[str]:
        if self._parameters is None:
            return
        used = used_variables(self._parameters.addresses.function)
        # The card's addresses mean nothing elsewhere, so a table of them keeps its initialiser.
        declared = {v.name: v.size for v in used if not _holds_address(v.initialiser)}
        for number, name in enumerate(self._record["variables"]):
            stem = f"variable{number}"
            if declared.get(name) == self._file(stem).stat().st_size and NAME.fullmatch(name):
                self._read(stem, name, self._parameters.variable_type(name))
                yield name

    def _allocation_of(self, address: int) -> int | None:
        spans = list(enumerate(zip(self._starts, self._sizes, strict=True)))
        inside = (
            n for at in (address, address - 1) for n, (a, size) in spans if 0 <= at - a < size
        )
        return next(inside, None)

    def _known_fields(self, index: int) -> tuple[str, list[Field]]:
        """Return a parameter's name, and the fields that its kernel's PTX and Triton tell of."""
        name, fields = f"param_{index}", list[Field]()
        if self._parameters is not None:
            declared = self._parameters.addresses.function.params[index]
            name, fields = self._parameters.name_of(declared), self._parameters.fields(declared)
        signature = self._record.get("signature", [])
        if index < len(signature) and len(fields) == 1:
            stated = _TRITON_TYPES.get(signature[index][1].lstrip("*k"))
            fields = [replace(fields[0], type=stated or fields[0].type)]
        while name in self.variables or name in self.names.values():
            name += "_"
        return name, fields

    def _slots(self, index: int, image: bytes) -> Iterator[_Slot]:
        """Yield slots that hold every byte of a parameter that is read or is not zero."""
        name, fields = self._known_fields(index)
        self.names[index,] = name
        known, free = {field.offset: field for field in fields}, np.ones(len(image), np.bool_)

        def slot(offset: int, size: int, **leads_to: Any) -> Iterator[_Slot]:
            if not free[offset : offset + size].all():
                return
            free[offset : offset + size] = False
            field = known.get(offset)
            if field is None or field.size != size:
                field = Field("", offset, size, "unused")
            is_whole = size == len(image)
            field = replace(field, name=name if is_whole else f"{name}_{offset}")
            position = (index,) if is_whole else (index, offset)
            yield _Slot(position, field, image[offset : offset + size], **leads_to)

        for found in self._record["tensor_maps"]:
            number = self._allocation_of(address := found["address"])
            if found["parameter"] == index and number is not None:
                place = found["offset"], TENSOR_MAP_BYTES
                yield from slot(*place, allocation=number, address=address, tensor_map=found)
        for offset in range(0, len(image) - 7, 8):
            address = int.from_bytes(image[offset : offset + 8], "little")
            if (number := self._allocation_of(address)) is not None:
                yield from slot(offset, 8, allocation=number, address=address)
        for field in fields:
            if field.size <= 8:
                yield from slot(field.offset, field.size)
            elif free[field.offset]:
                self.warnings.append(f"the making of the tensor map {field.name} was not seen")
        for size in (len(image),) * (len(image) in (1, 2, 4, 8)) + (4, 2, 1):
            for offset in range(0, len(image) - size + 1, size):
                if size == len(image) or any(image[offset : offset + size]):
                    yield from slot(offset, size)

    def _read_allocation(self, number: int, slots: list[_Slot]) -> None:
        if not slots:
            return
        first = min(slots, key=lambda slot: slot.position)
        name = first.field.name if first.address == self._starts[number] else f"memory_{number}"
        tensor: dict[str, Any] = self._record["tensors"][number] or {}
        kinds: list[int] = [slot.tensor_map["type"] for slot in slots if slot.tensor_map]
        mapped = [_TENSOR_MAP_TYPES[kind] for kind in kinds if kind < len(_TENSOR_MAP_TYPES)]
        used = {slot.field.type for slot in slots if slot.field.type and not slot.tensor_map}
        stated = (
            _TORCH_TYPES.get(tensor.get("dtype", "")),
            *mapped,
            used.pop() if len(used) == 1 else None,
        )
        # Bytes often stand for something else, which another source may know.
        element = next((name for name in stated if name not in (None, "u8")), None)
        self._arrays[number] = self._read(f"memory{number}", name, element, tensor.get("shape", ()))

    def _argument(self, index: int, slots: list[_Slot]) -> Argument:
        values: dict[int, Argument] = {}
        for slot in slots:
            self.names[slot.position] = slot.field.name
            if slot.field.uses:
                self.comments[slot.position] = description(slot.field)
            elif self._parameters is not None:
                self.comments[slot.position] = "No read of this was found."
            values[slot.field.offset] = self._value(slot)
        return values[0] if slots and slots[0].position == (index,) else values

    def _value(self, slot: _Slot) -> Argument:
        field, bits = slot.field, 8 * slot.field.size
        if slot.allocation is not None:
            array, offset = (
                self._arrays[slot.allocation],
                slot.address - self._starts[slot.allocation],
            )
            if slot.tensor_map:
                return _tensor_map(slot.tensor_map, array, offset)
            return Pointer(array, offset) if offset else array
        if field.kind in ("texture", "surface"):
            self.warnings.append(f"{field.name} is a {field.kind}, whose texels are not recorded")
        elif field.kind == "pointer" and any(slot.data):
            self.warnings.append(f"{field.name} points to no memory that was recorded")
        elif field.kind == "pointer":
            self.null.append(field.name)
        dtype = DTYPES.get(field.type or "") if field.kind in ("number", "unused") else None
        if dtype is None or dtype.itemsize != field.size:
            dtype = DTYPES[f"u{bits}"]
        return np.frombuffer(slot.data, dtype)[0]


def _holds_address(value: Plain) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_address, value))
    return isinstance(value, str) and not value.startswith(("0f", "0d"))


def _tensor_map(given: dict[str, Any], array: Array, offset: int) -> TensorMap:
    is_plain = (
        not given["interleave"] and not given["fill"] and set(given["element_strides"]) == {1}
    )
    if not is_plain or given["swizzle"] > 3 or given["type"] >= len(_TENSOR_MAP_TYPES):
        raise PtxError("one of its tensor maps has settings that a launch file cannot give")
    if DTYPES[_TENSOR_MAP_TYPES[given["type"]]].itemsize != array.itemsize:
        raise PtxError("one of its tensor maps has another type than the rest of its allocation")
    return TensorMap(
        array,
        tuple(reversed(given["box"])),
        16 << given["swizzle"] if given["swizzle"] else 0,
        tuple(reversed(given["shape"])),
        (*reversed(given["strides"]), array.itemsize),
        offset,
    )
