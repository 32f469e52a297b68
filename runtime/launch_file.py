"""Launch files: a kernel's grid, block and arguments in TOML. See docs/launch-files.md."""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..analyses.limits import block_shape, check_shared_bytes, grid_shape
from ..analyses.symbolic.thread_block import Shape
from ..dialects.diagnostics import PtxError
from .arguments import (
    DTYPES,
    Argument,
    Pointer,
    Surface,
    TensorMap,
    Texture,
    array_of,
    bytes_of,
    start_of,
)
from .emulator.floats import FORMATS, Array, encode
from .toml_table import Table

FORMAT = 1
MAX_BUFFER_BYTES = 4 << 30
MARK = "TODO"
"""What stands in a launch file for a value that its user has yet to fill in."""
NAME = re.compile(r"[\w$][\w$.-]{0,199}")

_CONTENTS = ("fill", "values", "file", "random")
_BUFFER_KEYS = ("type", "shape", "parts", "output", *_CONTENTS)
_VIEWS = ("texture", "surface", "tensor_map")
_TEXT_KEYS = ("name", "alias", "entry")
_RANDOM_CHUNK = 1 << 20


Position = tuple[int, ...]
"""An argument's index and then, for a field, its offset in each struct around it."""


@dataclass(frozen=True)
class Launch:
    """How to start a kernel, and the state of its arguments before it runs."""

    entry: str | None
    grid: Shape
    block: Shape
    args: list[Argument]
    buffers: dict[str, Array]
    """The arrays inside `args`, and those of `globals`, by name."""
    shared_bytes: int = 0
    outputs: frozenset[str] = frozenset()
    """Buffers that are outputs even if the kernel leaves them alone."""
    files: frozenset[Path] = frozenset()
    """The data files that were read."""
    cluster: Shape | None = None
    globals: tuple[str, ...] = ()
    """The buffers that are the contents of the module variables of the same names."""
    names: dict[Position, str] = field(default_factory=dict[Position, str])
    """The name of each argument and struct field."""
    redraws: dict[str, Callable[[int], Array]] = field(
        default_factory=dict[str, Callable[[int], Array]], repr=False, compare=False
    )
    """For each buffer with random data, its contents when a number is added to its seeds."""

    def instantiate(self) -> tuple[list[Argument], dict[str, Array]]:
        """Return fresh copies of `args` and `buffers`, for one run to update."""
        return copy.deepcopy((self.args, self.buffers))


def read_launch(path: str | Path, *, reseed: int = 0) -> Launch:
    """Read a launch file and the data that it names. `reseed` is added to every random seed."""
    top = Table.read(Path(path))
    if top.get("format", int, FORMAT) != FORMAT:
        raise top.error(f"this release reads only format {FORMAT}", "format")
    if marks := [path for path in top.places_of(MARK) if path[-1] not in _TEXT_KEYS]:
        others = f", and {len(marks) - 1} more after it" if marks[1:] else ""
        raise top.error(f'this "{MARK}" is still to be filled in{others}', *marks[0])
    top.allow(
        "format", "entry", "grid", "block", "cluster", "shared_bytes", "args", "buffers", "globals"
    )
    grid, block = top.sizes("grid"), top.sizes("block")
    shared_bytes = top.get("shared_bytes", int, 0)
    with top.blamed("grid"):
        grid = grid_shape(grid)
    with top.blamed("block"):
        block = block_shape(block)
    with top.blamed("shared_bytes"):
        check_shared_bytes(shared_bytes)
    reader = _ArgumentReader(reseed)
    with np.errstate(all="ignore"):
        variables = tuple(reader.read_storage(table) for table in top.tables("globals"))
        for table in top.tables("buffers"):
            reader.read_storage(table)
        args = [reader.read(table, (index,)) for index, table in enumerate(top.tables("args"))]
    return Launch(
        top.get("entry", str) if "entry" in top else None,
        grid,
        block,
        args,
        reader.buffers,
        shared_bytes,
        frozenset(reader.outputs),
        frozenset(reader.files),
        _cluster(top),
        variables,
        reader.names,
        {name: partial(_buffer, table) for name, table in reader.random.items()},
    )


def as_launch(
    given: Launch | str | Path, entry: str | None = None, block: Shape | None = None
) -> Launch:
    """Return a launch, or that of a file, for the kernel `entry`. `block` must agree with it."""
    launch = given if isinstance(given, Launch) else read_launch(given)
    if block not in (None, launch.block):
        file = None if isinstance(given, Launch) else str(given)
        raise PtxError(f"the launch has a block of {launch.block}, not {block}", file)
    return replace(launch, entry=entry or launch.entry)


def _cluster(top: Table) -> Shape | None:
    if "cluster" not in top:
        return None
    sizes = top.sizes("cluster")
    if len(sizes) > 3:
        raise top.error(f"cluster has one to three sizes, not {len(sizes)}", "cluster")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@dataclass
class _ArgumentReader:
    reseed: int
    named: dict[str, Argument] = field(default_factory=dict[str, Argument])
    names: dict[Position, str] = field(default_factory=dict[Position, str])
    buffers: dict[str, Array] = field(default_factory=dict[str, Array])
    outputs: set[str] = field(default_factory=set[str])
    files: set[Path] = field(default_factory=set[Path])
    random: dict[str, Table] = field(default_factory=dict[str, Table])

    def read_storage(self, table: Table) -> str:
        """Read a buffer that is not itself an argument, and return its name."""
        table.allow("name", *_BUFFER_KEYS)
        name = _name(table)
        self._define(table, name, self._buffer(table, name))
        return name

    def read(self, table: Table, position: Position) -> Argument:
        common = ("name", "offset") if len(position) > 1 else ("name",)
        table.allow(*common, "alias", "byte_offset", "fields", "value", *_BUFFER_KEYS, *_VIEWS)
        name = self.names[position] = _name(table)
        if "alias" in table:
            table.allow(*common, "alias", "byte_offset", *_VIEWS)
            if table.get("alias", str) not in self.named:
                raise table.error("no earlier argument or buffer has this name", "alias")
            argument = _view(table, self.named[table.get("alias", str)])
        elif "fields" in table:
            table.allow(*common, "fields")
            argument = self._struct(table, position)
        elif "value" in table:
            table.allow(*common, "type", "value")
            table.get("value", float)
            argument = _numbers(table, "value")[()]
        else:
            argument = _view(table, self._buffer(table, name))
        self._define(table, name, argument)
        return argument

    def _define(self, table: Table, name: str, argument: Argument) -> None:
        if name in self.named:
            raise table.error(f"'{name}' is used twice", "name")
        self.named[name] = argument

    def _struct(self, table: Table, position: Position) -> Argument:
        fields: dict[int, Argument] = {}
        for member in table.tables("fields"):
            offset = member.get("offset", int)
            if offset < 0 or offset in fields:
                raise member.error("the offset is negative or used twice", "offset")
            fields[offset] = self.read(member, (*position, offset))
        return fields

    def _buffer(self, table: Table, name: str) -> Array:
        data = self.buffers[name] = _buffer(table, self.reseed)
        sources = table, *table.tables("parts")
        self.files |= {_path(source).resolve() for source in sources if "file" in source}
        if any("random" in source for source in sources):
            self.random[name] = table
        if table.get("output", bool, False):
            self.outputs.add(name)
        return data


def _buffer(table: Table, reseed: int) -> Array:
    with np.errstate(all="ignore"):
        data = _contents(table, reseed)[0]
        for part in table.tables("parts"):
            _overwrite(bytes_of(data), part, reseed)
    return data


def _name(table: Table) -> str:
    name = table.get("name", str)
    if not NAME.fullmatch(name):
        raise table.error("a name is up to 200 letters, digits, '_', '$', '-' and '.'", "name")
    return name


def _view(table: Table, target: Argument) -> Argument:
    """Return what the kernel receives for `target`: itself, a pointer into it or a descriptor."""
    view = _at_most_one(table, _VIEWS)
    if view and table.items[view] is False:
        view = None
    if view is None and "byte_offset" not in table:
        return target
    if not isinstance(target, np.ndarray | Pointer | TensorMap):
        raise table.error("this names no buffer", "alias")
    data, offset = array_of(target), start_of(target) + table.get("byte_offset", int, 0)
    if view is None:
        with table.blamed("byte_offset"):
            return Pointer(data, offset)
    if view == "tensor_map":
        options = table.table(view)
        options.allow("box", "swizzle", "shape", "strides")
        box, swizzle = options.sizes("box"), options.get("swizzle", int, 0)
        layout = {key: options.sizes(key) for key in ("shape", "strides") if key in options}
        with table.blamed(view):
            return TensorMap(data, box, swizzle, offset=offset, **layout)
    if offset:
        raise table.error("an image starts where its buffer does", view)
    if view == "texture":
        sampler = {} if table.items[view] is True else _sampler(table.table(view))
        with table.blamed(view):
            return Texture(data, **sampler)
    table.get(view, bool)
    with table.blamed(view):
        return Surface(data)


def _sampler(table: Table) -> dict[str, Any]:
    table.allow("filter", "address", "normalized", "read")
    return {
        "filter": table.choice("filter", "point", "linear"),
        "address": table.choice("address", "clamp", "border", "wrap", "mirror"),
        "normalized": table.get("normalized", bool, False),
        "read": table.choice("read", "element", "normalized"),
    }


def _at_most_one(table: Table, keys: tuple[str, ...]) -> str | None:
    present = [key for key in keys if key in table]
    if len(present) > 1:
        raise table.error(f"cannot be given with '{present[0]}'", present[1])
    return present[0] if present else None


def _overwrite(target: Array, part: Table, reseed: int) -> None:
    part.allow("offset", "type", "shape", "repeat", "stride", *_CONTENTS)
    offset, repeat = part.get("offset", int), part.get("repeat", int, 1)
    if not 1 <= repeat <= len(target):
        raise part.error(f"expected 1 to {len(target)}", "repeat")
    copies = bytes_of(_contents(part, reseed, repeat)).reshape(repeat, -1)
    size = copies.shape[1]
    stride = part.get("stride", int, size)
    if stride < size:
        raise part.error(f"copies of {size} bytes would overlap", "stride")
    end = offset + stride * (repeat - 1) + size
    if offset < 0 or end > len(target):
        raise part.error(f"bytes {offset} to {end} lie outside the buffer's {len(target)}")
    np.lib.stride_tricks.as_strided(target[offset:], copies.shape, (stride, 1))[:] = copies


def _type(table: Table) -> str:
    return table.choice("type", *DTYPES, required=True)


def _contents(table: Table, reseed: int, copies: int = 1) -> Array:
    """The data of a buffer or part, with a first axis over its copies."""
    dtype, source = DTYPES[_type(table)], _at_most_one(table, _CONTENTS)
    given = None
    if source in ("values", "file"):
        given = _numbers(table, "values") if source == "values" else _file(table, dtype)
    shape = table.sizes("shape") if given is None or "shape" in table else given.shape
    if math.prod(shape) * copies * dtype.itemsize > MAX_BUFFER_BYTES:
        raise table.error(f"a buffer holds at most {MAX_BUFFER_BYTES >> 30} GiB")
    data = np.zeros((copies, *shape), dtype)
    if given is not None:
        if given.size != math.prod(shape) or (given.ndim > 1 < len(shape) and given.shape != shape):
            found = f"{list(given.shape)} elements"
            raise table.error(f"has {found}, but the shape is {list(shape)}", str(source))
        data[:] = given.reshape(shape)
    elif source == "fill":
        table.get("fill", float)
        data[:] = _numbers(table, "fill")
    elif source == "random":
        _randomise(data.reshape(-1), table.table("random"), _type(table), reseed)
    return data


def _numbers(table: Table, key: str) -> Array:
    name = _type(table)
    numbers = np.array(table.items[key], dtype=object)
    kinds = (int, float) if name in FORMATS else (int,)
    if not numbers.size or not all(type(number) in kinds for number in numbers.flat):
        what = "numbers" if name in FORMATS else "integers"
        raise table.error(f"{name} takes {what}, and rows of equal length", key)
    try:
        values = numbers.astype(np.float64 if name in FORMATS else DTYPES[name])
    except OverflowError:
        raise table.error(f"out of range for {name}", key) from None
    if name not in FORMATS:
        return values
    rounded = encode(values.reshape(-1), FORMATS[name]).view(DTYPES[name]).reshape(values.shape)
    if (np.isfinite(rounded) != np.isfinite(values)).any():
        raise table.error(f"out of range for {name}", key)
    return rounded


def _path(table: Table) -> Path:
    return table.file.parent / table.get("file", str)


def _file(table: Table, dtype: np.dtype[Any]) -> Array:
    path = _path(table)
    try:
        if path.suffix.lower() == ".npy":
            data = np.lib.format.open_memmap(path, mode="r")
        else:
            data = np.memmap(path, dtype, mode="r")
    except (OSError, ValueError) as error:
        raise table.error(f"cannot read {path}: {error}", "file") from None
    # NumPy saves the narrow floats of ml_dtypes as opaque bytes.
    opaque = data.dtype.kind in "uV" and data.itemsize == dtype.itemsize and not data.dtype.names
    native = data.dtype.newbyteorder("=")
    if native != dtype and not opaque:
        raise table.error(f"{path} holds {data.dtype}, not {_type(table)}", "file")
    return np.atleast_1d(data).astype(native, copy=False).view(dtype)


def _randomise(data: Array, table: Table, name: str, reseed: int) -> None:
    uniform = name not in FORMATS or "low" in table or "high" in table
    table.allow("seed", *(("low", "high") if uniform else ("scale", "mean")))
    seed = table.get("seed", int)
    if not 0 <= seed < 2**32:
        raise table.error("a seed is 0 to 4294967295", "seed")
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    random = np.random.RandomState((seed + reseed) % 2**32)

    if name not in FORMATS:
        limits = np.iinfo(data.dtype)
        low, high = table.get("low", int, limits.min), table.get("high", int, limits.max + 1)
        if not limits.min <= low < high <= limits.max + 1:
            raise table.error(f"expected {limits.min} <= low < high <= {limits.max + 1}")
        data[:] = random.randint(low, high, len(data), data.dtype)
        return

    if uniform:
        draw, x, y = random.uniform, table.get("low", float, 0), table.get("high", float, 1)
    else:
        draw, x, y = random.normal, table.get("mean", float, 0), table.get("scale", float, 1)
    if not math.isfinite(y - x) or (y <= x if uniform else y < 0):
        raise table.error(
            f"expected finite numbers with {'low < high' if uniform else 'scale >= 0'}"
        )
    for start in range(0, len(data), _RANDOM_CHUNK):
        chunk = data[start : start + _RANDOM_CHUNK]
        chunk[:] = encode(draw(x, y, len(chunk)), FORMATS[name], finite=True).view(data.dtype)
