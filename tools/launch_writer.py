"""Writing launch files, which `runtime/launch_file.py` reads."""

import io
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..dialects.diagnostics import PtxError
from ..runtime.arguments import (
    DTYPES,
    Argument,
    Resource,
    Surface,
    TensorMap,
    Texture,
    array_of,
    bytes_of,
    start_of,
)
from ..runtime.emulator.floats import FORMATS, Array
from ..runtime.launch_file import FORMAT, Launch, Position
from .common import write_atomically

_COMMENT_WIDTH = 94

Value: TypeAlias = "str | int | float | Sequence[Value] | Mapping[str, Value]"


@dataclass
class Entry:
    """One argument, field or buffer of a launch file that is being written."""

    keys: dict[str, Value]
    comment: str = ""
    fields: "list[Entry] | None" = None


def launch_text(
    header: Sequence[str], settings: Sequence[Entry], tables: Mapping[str, Sequence[Entry]]
) -> str:
    """Return TOML with opening comments, top-level keys, and arrays of tables such as `args`."""
    lines = [*(line for text in header for line in _comment(text)), f"format = {FORMAT}"]
    for setting in settings:
        lines += [*_comment(setting.comment), *_assignments(setting.keys)]
    for title, entries in tables.items():
        for entry in entries:
            lines += ["", *_comment(entry.comment), f"[[{title}]]", *_assignments(entry.keys)]
            if entry.fields is not None:
                lines += ["fields = [", *_field_lines(entry.fields), "]"]
    return "\n".join(lines) + "\n"


def _field_lines(fields: Sequence[Entry]) -> Iterator[str]:
    for member in fields:
        yield from (f"    {line}" for line in _comment(member.comment))
        yield f"    {_spelled(_inline(member))},"


def _inline(entry: Entry) -> dict[str, Value]:
    if entry.fields is None:
        return entry.keys
    return entry.keys | {"fields": [_inline(member) for member in entry.fields]}


def _comment(text: str) -> list[str]:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return [f"# {line}" for line in textwrap.wrap(printable, _COMMENT_WIDTH)]


def _assignments(keys: Mapping[str, Value]) -> list[str]:
    return [f"{key} = {_spelled(value)}" for key, value in keys.items()]


def _spelled(value: Value) -> str:
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_assignments(value))} }}"
    return f"[{', '.join(map(_spelled, value))}]"


def npy_bytes(array: Array) -> bytes:
    """Return an array as a `.npy` file. That has no bf16 or fp8, so those are saved as bits."""
    standard = issubclass(array.dtype.type, np.number)
    stream = io.BytesIO()
    np.save(stream, array if standard else array.view(f"u{array.itemsize}"))
    return stream.getvalue()


def write_launch(
    launch: Launch,
    path: str | Path,
    header: Sequence[str] = (),
    comments: Mapping[Position, str] | None = None,
) -> list[Path]:
    """Write `launch` so that `read_launch(path)` gives it back, and return the files written.

    Each buffer goes to `NAME.npy` in a folder that has the launch file's stem. `header` and
    `comments` become comments at the top of the file and above arguments.
    """
    path = Path(path)
    if not path.suffix:
        raise PtxError("a launch file's name needs a suffix, such as .toml", str(path))
    writer = _Writer(launch, path.stem, comments or {})
    text = writer.text(header)
    files = {path.parent / writer.file(name): data for name, data in launch.buffers.items()}
    for file in files:
        if file.resolve() in launch.files:
            raise PtxError("this input would be overwritten; choose another place", str(file))
    for file, data in files.items():
        write_atomically(file, npy_bytes(data))
    write_atomically(path, text)
    return [path, *files]


@dataclass
class _Writer:
    launch: Launch
    folder: str
    comments: Mapping[Position, str]
    declared: set[str] = field(default_factory=set[str])
    """The buffers that are written out in an argument, and not in a table of their own."""

    def text(self, header: Sequence[str]) -> str:
        launch = self.launch
        settings = {
            "entry": launch.entry,
            "grid": launch.grid,
            "block": launch.block,
            "cluster": launch.cluster,
            "shared_bytes": launch.shared_bytes,
        }
        args = [self._argument(argument, (index,)) for index, argument in enumerate(launch.args)]
        apart = [name for name in launch.buffers if name not in {*self.declared, *launch.globals}]
        tables = {
            title: [Entry({"name": name} | self._buffer(name)) for name in names]
            for title, names in (("globals", launch.globals), ("buffers", apart))
        }
        given = Entry({key: value for key, value in settings.items() if value})
        return launch_text(header, [given], tables | {"args": args})

    def file(self, name: str) -> str:
        return f"{self.folder}/{name}.npy"

    def _buffer(self, name: str) -> dict[str, Value]:
        data = self.launch.buffers[name]
        keys: dict[str, Value] = {
            "type": type_name(data.dtype),
            "shape": data.shape,
            "file": self.file(name),
        }
        return keys | ({"output": True} if name in self.launch.outputs else {})

    def _argument(self, argument: Argument, position: Position) -> Entry:
        name = self.launch.names.get(position, "arg" + "_".join(map(str, position)))
        entry = Entry({"offset": position[-1]} if position[1:] else {})
        entry.keys["name"], entry.comment = name, self.comments.get(position, "")
        if isinstance(argument, Mapping):
            members = sorted(argument.items(), key=lambda item: item[0])
            entry.fields = [self._argument(value, (*position, at)) for at, value in members]
        elif isinstance(argument, np.generic):
            entry.keys |= _scalar(argument)
        else:
            array = array_of(argument)
            owner = next(key for key, data in self.launch.buffers.items() if data is array)
            if position not in self.launch.names and owner not in self.declared:
                entry.keys["name"] = name = owner
            if name == owner:
                self.declared.add(owner)
            entry.keys |= (self._buffer(name) if name == owner else {"alias": owner}) | _view(
                argument
            )
        return entry


def type_name(dtype: np.dtype[Any]) -> str:
    for name, known in DTYPES.items():
        if known == dtype:
            return name
    raise PtxError(f"a launch file cannot hold {dtype}")


def _scalar(value: np.generic) -> dict[str, Value]:
    name, array = type_name(value.dtype), np.array([value])
    if name not in FORMATS:
        return {"type": name, "value": int(array[0])}
    if np.isnan(array[0]):  # TOML's `nan` has no payload.
        return {
            "type": f"b{8 * array.itemsize}",
            "value": int.from_bytes(bytes_of(array), "little"),
        }
    return {"type": name, "value": float(str(value)) if name == "f32" else float(array[0])}


def _view(resource: Resource) -> dict[str, Value]:
    keys: dict[str, Value] = {"byte_offset": start_of(resource)} if start_of(resource) else {}
    if isinstance(resource, TensorMap):
        options = {key: getattr(resource, key) for key in ("box", "swizzle", "shape", "strides")}
        keys["tensor_map"] = {key: value for key, value in options.items() if value}
    elif isinstance(resource, Texture):
        sampler = ("filter", "address", "normalized", "read")
        keys["texture"] = {key: getattr(resource, key) for key in sampler}
    elif isinstance(resource, Surface):
        keys["surface"] = True
    return keys
