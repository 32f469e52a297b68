"""Two-dimensional textures and surfaces."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ....dialects import ptx
from ...arguments import Image, Surface, Texture, bytes_of
from ..floats import F16, F32, Array, decode, encode
from ..machine import Execution
from ..memory import element_type
from ..threads import Fault, Threads, Unsupported
from .decoder import Behaviour, Instruction, Reader, dtype_of, implements, reader
from .movement import CACHE_HINTS, VECTORS, join, split

_Image = TypeVar("_Image", bound=Image)
_WEIGHT_STEPS = 256


def _operand(i: Instruction, position: int, coordinate_type: str) -> tuple[Reader, Reader, Reader]:
    """The handle and the two coordinates."""
    i.need("2d")
    match i.arg(position):
        case ptx.Address(handle, 0, (ptx.Vector((column, row)),)):
            return (
                reader(handle, "u64"),
                reader(column, coordinate_type),
                reader(row, coordinate_type),
            )
        case _:
            raise Unsupported("it needs a handle and two coordinates")


def _images(x: Execution, handles: Array, kind: type[_Image]) -> Iterator[tuple[_Image, Array]]:
    """Each image that the threads name, and which threads name it."""
    images = x.machine.memory.images
    for handle in map(int, np.unique(handles)):
        image, which = images[handle - 1] if 0 < handle <= len(images) else None, handles == handle
        if not isinstance(image, kind):
            message = f"the handle is not that of a {kind.__name__.lower()}"
            raise Fault(message, int(x.threads.ids[which.argmax()]))
        yield image, which


def _texels(texture: Texture, column: Array, row: Array) -> Array:
    """The texels at integer coordinates, after the address mode."""
    texels, inside, indices = texture.texels, np.ones(len(row), np.bool_), list[Array]()
    for index, size in zip((row, column), texels.shape[:2], strict=True):
        if texture.address == "wrap":
            index = index % size
        elif texture.address == "mirror":
            index = np.minimum(index % (2 * size), ~index % (2 * size))
        indices.append(np.clip(index, 0, size - 1))
        inside &= (indices[-1] == index) | (texture.address != "border")
    found = texels[indices[0], indices[1]]
    found[~inside] = 0
    return found


def _as_floats(texture: Texture, texels: Array) -> Array:
    if texture.read == "normalized":
        return np.maximum(texels / np.iinfo(texels.dtype).max, -1)
    return texels.astype(np.float64)


def _position(texture: Texture, coordinate: Array, axis: int) -> Array:
    """A coordinate in texels."""
    position = np.nan_to_num(decode(coordinate, F32))
    scale = texture.data.shape[axis] if texture.normalized else 1
    return np.clip(position * scale, -(2.0**40), 2.0**40)


def _filtered(texture: Texture, column: Array, row: Array) -> Array:
    """Bilinear interpolation, with weights of eight fraction bits."""
    (left, across), (top, down) = (
        np.divmod(np.floor((position - 0.5) * _WEIGHT_STEPS + 0.5).astype(np.int64), _WEIGHT_STEPS)
        for position in (column, row)
    )
    corner = (across * down + _WEIGHT_STEPS // 2) // _WEIGHT_STEPS
    weights = (_WEIGHT_STEPS - across - down + corner, across - corner, down - corner, corner)
    total = np.zeros(1)
    for number, weight in enumerate(weights):
        texels = _as_floats(texture, _texels(texture, left + number % 2, top + number // 2))
        total = total + np.where(weight[:, None] > 0, texels * weight[:, None], 0) / _WEIGHT_STEPS
    if texture.read == "normalized":
        limit = 65535 if texture.data.dtype.kind == "u" else 32767
        return np.floor(total * limit + 0.5) / limit
    format = F16 if texture.data.dtype == np.float16 else F32
    return decode(encode(total, format, "rna"), format)


def _sample(texture: Texture, column: Array, row: Array, name: str) -> Array:
    """The channels that the texture has, as bits of the type `name`."""
    if column.dtype.kind == "i":
        if texture.normalized:
            raise Unsupported("integer coordinates need a texture that is not normalized")
        # Integer coordinates take no notice of the address mode.
        texels = _texels(replace(texture, address="border"), column, row)
        values = _as_floats(texture, texels)
    else:
        column, row = _position(texture, column, 1), _position(texture, row, 0)
        texels = _texels(texture, np.floor(column).astype(np.int64), np.floor(row).astype(np.int64))
        linear = texture.filter == "linear"
        values = _filtered(texture, column, row) if linear else _as_floats(texture, texels)
        texels = values.astype(np.float32) if linear else texels

    if texels.dtype.kind != "f" and texture.read == "element":
        if name.startswith("f16"):
            raise Unsupported("a texture of integers cannot be read as f16")
        return texels.astype(np.uint32)
    if name.startswith("f16"):
        return (
            texels.view(np.uint16)
            if texels.dtype == np.float16
            else encode(values.astype(np.float64), F16)
        )
    return (texels if texels.dtype == np.float32 else values.astype(np.float32)).view(np.uint32)


@implements("tex")
def sample(i: Instruction) -> Behaviour:
    """With one level there is nothing for a level of detail or a gradient to choose."""
    levels = {"level": 1, "grad": 2}.get(i.take("base", "level", "grad") or "", 0)
    i.need("v2", "v4")
    name = i.type("u32", "s32", "f32", "f16", "f16x2")
    handle, column, row = _operand(i, 1, i.type("s32", "f32"))
    if len(i.args) > 2 + levels:
        raise Unsupported("offsets and depth comparison are not implemented")
    targets = i.targets()
    if len(targets) != (2 if name == "f16x2" else 4):
        raise Unsupported("its destination has the wrong length")

    def run(x: Execution) -> None:
        channels = np.zeros((x.threads.count, 4), np.uint16 if "f16" in name else np.uint32)
        for texture, which in _images(x, handle(x), Texture):
            found = _sample(texture, column(x)[which], row(x)[which], name)
            channels[which, : found.shape[1]] = found
        for write, values in zip(targets, split(channels, name), strict=True):
            write(x, values)

    return Behaviour(run)


def _locate(
    threads: Threads, surface: Surface, byte: Array, row: Array, size: int, mode: str
) -> tuple[Array, Array, Array]:
    """The surface in elements of `size` bytes, the index of each access, and whether it counts."""
    height, pitch = len(surface.data), surface.data[0].nbytes
    threads.require(byte % size == 0, "misaligned surface access")
    if pitch % size:
        raise Unsupported("the surface's rows are not a multiple of the access's size")
    column, line = np.clip(byte // size, 0, pitch // size - 1), np.clip(row, 0, height - 1)
    inside = (column == byte // size) & (line == row) | (mode == "clamp")
    if mode == "trap":
        threads.require(inside, "out-of-bounds surface access")
    index = line.astype(np.int64) * (pitch // size) + column
    return bytes_of(surface.data).view(element_type(size)), index, inside


@implements("suld.b sust.b sust.p")
def access_surface(i: Instruction) -> Behaviour:
    loads, formatted = i.opcode == "suld", "p" in i.form.modifiers
    i.ignore(*CACHE_HINTS, *VECTORS)
    name, mode = i.type("b8", "b16", "b32", "b64"), i.need("trap", "clamp", "zero")
    handle, column, row = _operand(i, loads, "s32")
    targets, sources = (i.targets(), []) if loads else ([], i.sources(1, name))
    size = len(targets or sources) * dtype_of(name).itemsize

    def run(x: Execution) -> None:
        data = (
            np.zeros(x.threads.count, element_type(size))
            if loads
            else join([s(x) for s in sources])
        )
        for surface, which in _images(x, handle(x), Surface):
            values, byte = data[which], column(x)[which].astype(np.int64)
            if formatted:
                values = _to_texels(surface, values)
                byte *= values.itemsize
            cells, index, inside = _locate(
                x.threads[which], surface, byte, row(x)[which], values.itemsize, mode
            )
            if loads:
                data[np.flatnonzero(which)[inside]] = cells[index[inside]]
            else:
                cells[index[inside]] = values[inside]
        for write, values in zip(targets, split(data, name), strict=False):
            write(x, values)

    return Behaviour(run)


def _to_texels(surface: Surface, values: Array) -> Array:
    """`sust.p` converts 32-bit channels to the surface's format."""
    dtype, count = surface.data.dtype, surface.texels.shape[2]
    given = values.view(np.uint32).reshape(len(values), -1)[:, :count]
    if given.shape[1] < count:
        raise Unsupported("it gives fewer channels than the surface has")
    given = np.ascontiguousarray(given)
    if dtype == np.float16:
        values = decode(given, F32)
        nan = given >> 16 & F16.sign | 0x7C00 | np.maximum(given >> 13 & 0x3FF, 1)
        given = np.where(np.isnan(values), nan, encode(values, F16, "rz")).astype(np.uint16)
    elif dtype.itemsize < 4:
        limits = np.iinfo(dtype)
        given = np.clip(given.view(f"{dtype.kind}4"), limits.min, limits.max).astype(dtype)
    return given.view(element_type(count * dtype.itemsize))[:, 0]


@implements("txq suq")
def query(i: Instruction) -> Behaviour:
    axis, _ = int(i.need("height", "width") == "width"), i.type("b32")
    handle, write = i.address(1, None), i.target()

    def run(x: Execution) -> None:
        sizes = np.zeros(x.threads.count, np.uint32)
        for image, which in _images(x, handle(x), Image):
            sizes[which] = image.data.shape[axis]
        write(x, sizes)

    return Behaviour(run)
