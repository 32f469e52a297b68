"""Writes a recording: one numbered folder for each launch, which `tools/recording.py` reads.

    launch.json           the launch, its parameters as bytes, and where its PTX may be
    NAME.before           the bytes of an allocation or a module variable before the launch
    NAME.after            the same after it, if they changed
    finished              an empty file, written once all of those are

A launch is on disk before it runs, so that of a kernel that kills the program is kept too.
"""

import ctypes as c
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import program
from .driver import (
    Call,
    CaptureError,
    Driver,
    LaunchCall,
    Subscription,
    TensorMapArguments,
    word_at,
)

NOTES = "notes.txt"
TENSOR_MAP_BYTES = 128
_MOST_TENSOR_MAPS = 4096
_NO_MORE_LAUNCHES = "not recorded, as the limit on launches is reached"


@dataclass(frozen=True)
class Settings:
    folder: str
    kernel: str
    """A regular expression that is searched for in the mangled and the demangled name."""
    skip: int
    per_kernel: int
    max_launches: int
    max_bytes: int
    cupti_folders: Sequence[str]
    """Where to look for NVIDIA's wheel, if the program has none."""


@dataclass(frozen=True)
class _Saved:
    name: str
    address: int
    data: bytearray


class Recorder:
    """Follows the driver's calls. Several processes may record into one folder."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self._folder, self._pattern = Path(settings.folder), re.compile(settings.kernel)
        self._launches: Counter[int] = Counter()
        self._code: dict[int, bytes | str] = {}
        """The image or the file that each module or library was loaded from."""
        self._variable_names: set[str] = set()
        self._tensor_maps: dict[bytes, dict[str, Any]] = {}
        self._graph_captures = 0
        self._running: dict[int, tuple[Path, int, list[_Saved]]] = {}
        """The launch that each thread has entered: its folder, stream and memory."""
        launches = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
        handlers: dict[Callable[[Call], None], tuple[str, ...]] = {
            self._on_launch: launches,
            self._on_graph_capture: (
                "cuStreamBeginCapture_v2",
                "cuStreamBeginCaptureToGraph",
                "cuStreamEndCapture",
            ),
            self._on_load: (
                "cuModuleLoad",
                "cuModuleLoadData",
                "cuModuleLoadDataEx",
                "cuModuleLoadFatBinary",
                "cuLibraryLoadData",
                "cuLibraryLoadFromFile",
            ),
            self._on_unload: ("cuModuleUnload", "cuLibraryUnload"),
            self._on_variable: ("cuModuleGetGlobal_v2", "cuLibraryGetGlobal"),
            self._on_tensor_map: ("cuTensorMapEncodeTiled",),
        }
        self._handlers = {
            name + suffix: handler
            for handler, names in handlers.items()
            for name in names
            for suffix in ("", "_ptsz")
        }

    def start(self) -> None:
        self._driver, self._process = Driver(), os.getpid()
        folders = self._settings.cupti_folders
        self._subscription = Subscription(folders, self._handlers, self._on_call)

    def stop(self) -> None:
        if os.getpid() == self._process:
            self._subscription.cancel()

    def _on_call(self, call: Call) -> None:
        try:
            self._handlers[call.name](call)
        except Exception as error:  # Whatever goes wrong here, the program must run on.
            cause = error if isinstance(error, CaptureError | OSError) else repr(error)
            self._note(f"{call.symbol or call.name}: {cause}")

    def _note(self, text: str) -> None:
        with suppress(OSError), (self._folder / NOTES).open("a", encoding="utf-8") as notes:
            print(text, file=notes)

    def _on_graph_capture(self, call: Call) -> None:
        if "Begin" in call.name:
            self._graph_captures += call.succeeded
        elif call.has_returned:
            self._graph_captures = max(self._graph_captures - 1, 0)

    def _on_load(self, call: Call) -> None:
        if not call.succeeded:
            return
        handle, source = word_at(word_at(call.arguments)), word_at(call.arguments, 1)
        if call.name in ("cuModuleLoad", "cuLibraryLoadFromFile"):
            self._code[handle] = os.path.abspath(os.fsdecode(c.string_at(source)))
        elif image := program.image_at(source):
            self._code[handle] = image

    def _on_unload(self, call: Call) -> None:
        if call.succeeded:
            self._code.pop(word_at(call.arguments), None)

    def _on_variable(self, call: Call) -> None:
        """Remember a module variable that the host asks for, and so may write."""
        if call.succeeded:
            self._variable_names.add(c.string_at(word_at(call.arguments, 3)).decode())

    def _on_tensor_map(self, call: Call) -> None:
        if not call.succeeded:
            return
        given: Any = TensorMapArguments.from_address(call.arguments)
        rank = given.rank
        if len(self._tensor_maps) == _MOST_TENSOR_MAPS:
            del self._tensor_maps[next(iter(self._tensor_maps))]
        self._tensor_maps[_tensor_map_key(c.string_at(given.map, TENSOR_MAP_BYTES))] = {
            **{
                key: getattr(given, key)
                for key in ("type", "address", "interleave", "swizzle", "fill")
            },
            **{key: getattr(given, key)[:rank] for key in ("shape", "box", "element_strides")},
            "strides": given.strides[: rank - 1] if rank > 1 else [],
        }

    def _on_launch(self, call: Call) -> None:
        if not call.has_returned:
            launch = LaunchCall.of(call)
            if self._is_chosen(call.symbol, launch.function):
                self._record(call.symbol, launch)
        elif running := self._running.pop(threading.get_ident(), None):
            if not call.succeeded:
                raise CaptureError("the driver refused this launch")
            folder, stream, memory = running
            for saved in memory:
                after = self._driver.read(saved.address, len(saved.data), stream)
                if after != saved.data:
                    (folder / f"{saved.name}.after").write_bytes(after)
            (folder / "finished").touch()

    def _is_chosen(self, symbol: str, function: int) -> bool:
        skip, key = self._settings.skip, hash((symbol, function))
        if self._launches[key] >= skip + self._settings.per_kernel:
            return False
        if not (self._pattern.search(symbol) or self._pattern.search(program.demangled(symbol))):
            self._launches[key] = skip + self._settings.per_kernel
            return False
        if self._graph_captures:
            raise CaptureError("a launch into a CUDA graph is not recorded")
        self._launches[key] += 1
        return self._launches[key] > skip

    def _record(self, symbol: str, launch: LaunchCall) -> None:
        driver = self._driver
        if (self._folder / str(self._settings.max_launches - 1)).exists():
            raise CaptureError(_NO_MORE_LAUNCHES)
        parameters, container = driver.parameters(launch), driver.container(launch.function)
        allocations = self._allocations(parameters)
        names = sorted(self._variable_names)
        variables = {name: at for name in names if (at := driver.variable(launch.function, name))}
        spans = {f"memory{n}": span for n, span in enumerate(allocations)}
        spans |= {f"variable{n}": span for n, span in enumerate(variables.values())}
        self._check_room(sum(size for _, size in spans.values()))
        memory = [
            _Saved(name, address, driver.read(address, size, launch.stream))
            for name, (address, size) in spans.items()
        ]
        folder = self._claim_folder()
        for saved in memory:
            (folder / f"{saved.name}.before").write_bytes(saved.data)
        description = {
            "symbol": symbol,
            "capability": driver.capability(),
            "grid": launch.grid,
            "block": launch.block,
            "cluster": launch.cluster,
            "shared_bytes": launch.shared_bytes,
            "parameters": [image.hex() for image in parameters],
            "allocations": [address for address, _ in allocations],
            "tensors": program.torch_tensors(allocations),
            "variables": list(variables),
            "tensor_maps": list(self._tensor_maps_in(parameters)),
            **self._save_code(folder, symbol, launch.function, container),
        }
        (folder / "launch.json").write_text(json.dumps(description, indent=1) + "\n")
        self._running[threading.get_ident()] = folder, launch.stream, memory

    def _allocations(self, parameters: Sequence[bytes]) -> list[tuple[int, int]]:
        """Return the start and size of each allocation that a word of a parameter points into."""
        words = [
            int.from_bytes(image[at : at + 8], "little")
            for image in parameters
            for at in range(0, len(image) - 7, 8)
        ]
        words += [found["address"] for found in self._tensor_maps_in(parameters)]
        storages, spans = program.torch_storages(), list[tuple[int, int]]()
        for word in filter(None, words):
            # A pointer may also stand just past the end of what it points to.
            for address in (word, word - 1):
                owners = [span for span in storages if 0 <= address - span[0] < span[1]]
                if not owners and (whole := self._driver.allocation(address)):
                    # In PyTorch's pool, a word that points outside every storage is left over.
                    in_pool = any(0 <= start - whole[0] < whole[1] for start, _ in storages)
                    owners = [] if in_pool else [whole]
                if owners:
                    spans.append(owners[0])
                    break
        return list(dict.fromkeys(spans))

    def _tensor_maps_in(self, parameters: Sequence[bytes]) -> Iterator[dict[str, Any]]:
        for index, image in enumerate(parameters):
            for at in range(0, len(image) - TENSOR_MAP_BYTES + 1, 64):
                key = _tensor_map_key(image[at : at + TENSOR_MAP_BYTES])
                if found := self._tensor_maps.get(key):
                    yield {"parameter": index, "offset": at, **found}

    def _check_room(self, size: int) -> None:
        used = sum(file.stat().st_size for file in self._folder.glob("*/*.before"))
        if size > (room := self._settings.max_bytes - used):
            raise CaptureError(
                f"not recorded, as its data is {size} bytes and the limit leaves {room}"
            )

    def _claim_folder(self) -> Path:
        for number in range(self._settings.max_launches):
            with suppress(FileExistsError):
                (folder := self._folder / str(number)).mkdir()
                return folder
        raise CaptureError(_NO_MORE_LAUNCHES)

    def _save_code(
        self, folder: Path, symbol: str, function: int, container: int | None
    ) -> dict[str, Any]:
        """Return the files that may hold the PTX, and any names of parameters that Triton has."""
        code = self._code.get(container or 0)
        if code is None and (triton := program.triton_kernel(function)):
            (folder / "code").write_text(triton.ptx, encoding="utf-8")
            return {"code": ["code"], "signature": triton.parameters}
        if isinstance(code, bytes):
            (folder / "code").write_bytes(code)
            return {"code": ["code"]}
        if code is not None:
            # Triton's cache, from which TorchInductor loads, has the PTX beside each cubin.
            return {"code": [code, str(Path(code).with_suffix(".ptx"))]}
        return {"code": program.calling_libraries()}


def _tensor_map_key(image: bytes) -> bytes:
    """Leave out the bit that CUTLASS and Triton clear after encoding a small tensor."""
    return image[:10] + bytes([image[10] & ~0x20]) + image[11:]
