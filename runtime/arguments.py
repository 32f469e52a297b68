"""What a kernel can be given, in the same form for the emulator and for a card."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ..dialects.diagnostics import PtxError
from .emulator.floats import FORMATS, TF32, Array

DTYPES: dict[str, np.dtype[Any]] = {
    f"{prefix}{bits}": np.dtype(f"{kind}{bits // 8}")
    for prefix, kind in (("u", "u"), ("s", "i"), ("b", "u"))
    for bits in (8, 16, 32, 64)
} | {name: format.dtype for name, format in FORMATS.items() if format is not TF32}
"""The NumPy type of each PTX type that a buffer can hold."""


@dataclass(frozen=True, eq=False)
class Image:
    """Texels as `[height, width]` or `[height, width, channels]`."""

    data: Array

    def __post_init__(self) -> None:
        shape, dtype = self.data.shape, self.data.dtype
        if len(shape) < 2 or shape[2:] not in ((), (1,), (2,), (4,)) or not self.data.size:
            raise PtxError("an image's shape is [height, width] or [height, width, 1, 2 or 4]")
        if dtype.name not in ("float16", "float32") and (
            dtype.kind not in "iu" or dtype.itemsize > 4
        ):
            raise PtxError("an image holds f16, f32 or integers of up to 32 bits")

    @property
    def texels(self) -> Array:
        return np.atleast_3d(self.data)


@dataclass(frozen=True, eq=False)
class Texture(Image):
    """A 2D texture object."""

    filter: Literal["point", "linear"] = "point"
    address: Literal["clamp", "border", "wrap", "mirror"] = "clamp"
    normalized: bool = False
    read: Literal["element", "normalized"] = "element"

    def __post_init__(self) -> None:
        super().__post_init__()
        integer = self.data.dtype.kind != "f"
        if self.address in ("wrap", "mirror") and not self.normalized:
            raise PtxError(f"address mode '{self.address}' needs normalized coordinates")
        if self.read == "normalized" and not (integer and self.data.itemsize <= 2):
            raise PtxError("only 8- and 16-bit integers can be read as normalized")
        if self.filter == "linear" and integer and self.read == "element":
            raise PtxError("linear filtering needs floats, or integers read as normalized")


@dataclass(frozen=True, eq=False)
class Surface(Image):
    """A 2D surface object, updated in place."""


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of a byte inside `data`, or of its end. The kernel may reach all of `data`."""

    data: Array
    offset: int

    def __post_init__(self) -> None:
        if not 0 <= self.offset <= self.data.nbytes:
            raise PtxError(f"byte {self.offset} lies outside the buffer's {self.data.nbytes}")


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled `CUtensorMap` over `data`, or over a view of it with `shape` and `strides`.

    All sizes are in NumPy's order, the innermost last. Strides and `offset` are in bytes.
    """

    data: Array
    box: tuple[int, ...]
    swizzle: int = 0
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        if self.offset % 16:
            raise PtxError("a tensor starts at a multiple of 16 bytes")
        view = self.view
        if not 1 <= len(self.box) == view.ndim <= 5:
            raise PtxError("a tensor map has one to five dimensions, and a box size for each")
        row = self.box[-1] * view.itemsize
        if not all(1 <= size <= 256 for size in self.box) or row % 16:
            raise PtxError("box sizes are 1 to 256, and a box's row is a multiple of 16 bytes")
        if view.strides[-1] != view.itemsize or any(step % 16 for step in view.strides[:-1]):
            raise PtxError("a tensor's rows are contiguous, and a multiple of 16 bytes apart")
        if self.swizzle not in (0, 32, 64, 128) or 0 < self.swizzle < row:
            raise PtxError("swizzle is 0, 32, 64 or 128 bytes, and no less than a box's row")

    @property
    def view(self) -> Array:
        shape = self.shape or self.data.shape
        try:
            return np.ndarray(
                shape, self.data.dtype, bytes_of(self.data), self.offset, self.strides
            )
        except (TypeError, ValueError, OverflowError):
            raise PtxError("the tensor map's shape and strides do not fit its buffer") from None


Resource: TypeAlias = Array | Pointer | Texture | Surface | TensorMap
"""An argument that lives in device memory."""

Argument: TypeAlias = "Resource | np.generic | Mapping[int, Argument]"
"""A resource, a scalar passed by value, or a struct's fields by byte offset."""


def array_of(resource: Resource) -> Array:
    return resource if isinstance(resource, np.ndarray) else resource.data


def start_of(resource: Resource) -> int:
    """Return how many bytes into its array the address that the kernel receives lies."""
    return resource.offset if isinstance(resource, Pointer | TensorMap) else 0


def resources_in(args: Sequence[Argument]) -> Iterator[Resource]:
    """Yield every argument and struct field that lives in device memory."""
    for number, argument in enumerate(args, 1):
        fields = (field for _, field in _fields(argument, number))
        yield from (field for field in fields if not isinstance(field, np.generic))


def bytes_of(array: Array) -> Array:
    """A flat view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


def pack_arguments(
    args: Sequence[Argument], sizes: Sequence[int], place: Callable[[Resource, str], bytes]
) -> list[bytes]:
    """The bytes of each parameter. `place` puts a named resource on the device."""
    if len(args) != len(sizes):
        raise PtxError(f"the kernel takes {len(sizes)} arguments, but {len(args)} were given")
    packed: list[bytes] = []
    for number, (argument, size) in enumerate(zip(args, sizes, strict=True), 1):
        image, end = bytearray(size), 0
        for offset, field in sorted(_fields(argument, number), key=lambda item: item[0]):
            name = f"argument {number}" + (f"+{offset}" if isinstance(argument, Mapping) else "")
            data = field.tobytes() if isinstance(field, np.generic) else place(field, name)
            if not isinstance(argument, Mapping) and len(data) != size:
                raise PtxError(f"argument {number} has {len(data)} bytes; its parameter has {size}")
            if offset < end or offset + len(data) > size:
                raise PtxError(
                    f"argument {number}: the field at offset {offset} overlaps another "
                    f"or lies outside the parameter's {size} bytes"
                )
            end = offset + len(data)
            image[offset:end] = data
        packed.append(bytes(image))
    return packed


def _has_width(argument: object) -> bool:
    """Python numbers and lists are the usual mistake."""
    return isinstance(argument, np.generic | np.ndarray | Pointer | Image | TensorMap)


def _fields(argument: Argument, number: int) -> Iterator[tuple[int, Resource | np.generic]]:
    if isinstance(argument, Mapping):
        for offset, field in argument.items():
            yield from ((offset + inner, leaf) for inner, leaf in _fields(field, number))
        return
    if not _has_width(argument):
        raise PtxError(
            f"argument {number} is a Python {type(argument).__name__}; "
            "pass a NumPy array, or a NumPy scalar such as np.int32(1)"
        )
    if not isinstance(argument, np.generic):
        array = array_of(argument)
        if not array.flags.c_contiguous or array.dtype.hasobject:
            raise PtxError(f"argument {number} is not a C-contiguous array of numbers")
    yield 0, argument
