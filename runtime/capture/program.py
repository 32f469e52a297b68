"""What the running program knows of a launch, beyond what the driver does."""

import ctypes as c
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

_MOST_FRAMES = 64
_MOST_IMAGE_BYTES = 64 << 20
_FATBIN = b"\x50\xed\x55\xba"
_HOLD_NO_PTX_OF_THEIR_OWN = (b"\x7fELF", b"\xb1\x43\x62\x46")
"""A cubin, and the wrapper of a fat binary that lies in a library's file."""


@dataclass(frozen=True)
class TritonKernel:
    ptx: str
    parameters: list[tuple[str, str]] = field(default_factory=list[tuple[str, str]])
    """The name and Triton's type of each of the first parameters."""


def triton_kernel(function: int) -> TritonKernel | None:
    """Return what Triton compiled a function from. It gives the driver only machine code."""
    kind: Any = getattr(sys.modules.get("triton.compiler.compiler"), "CompiledKernel", None)
    if kind is None:
        return None
    for kernel in gc.get_referrers(kind):
        if type(kernel) is kind and getattr(kernel, "__dict__", {}).get("function") == function:
            parameters: list[tuple[str, str]] = []
            for name, spelled in getattr(kernel.src, "signature", {}).items():
                if not isinstance(spelled, str) or "<" in spelled:
                    break  # A tuple or a descriptor becomes several parameters.
                if spelled != "constexpr":
                    parameters.append((str(name), spelled))
            return TritonKernel(kernel.asm["ptx"], parameters)
    return None


def torch_storages() -> list[tuple[int, int]]:
    """Return the start and size of each live storage. The driver sees only whole segments."""
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
        return []
    return [
        (block["address"], block["requested_size"])
        for segment in cuda.memory_snapshot()
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    ]


def torch_tensors(spans: Sequence[tuple[int, int]]) -> list[dict[str, Any] | None]:
    """Return for each start and size the type and shape of a live tensor that fills it, if any."""
    torch: Any = sys.modules.get("torch")
    found: dict[tuple[int, int], dict[str, Any]] = {}
    kinds = {id(torch.Tensor), id(torch.nn.Parameter)} if hasattr(torch, "nn") and spans else ()
    objects: list[Any] = gc.get_objects() if kinds else []
    for tensor in objects:
        if id(type(tensor)) in kinds:  # pyright: ignore[reportUnknownArgumentType]
            with suppress(RuntimeError):  # Sparse and nested tensors have no address or shape.
                if tensor.is_cuda and tensor.is_contiguous():
                    span = tensor.data_ptr(), tensor.numel() * tensor.element_size()
                    found.setdefault(span, {"dtype": str(tensor.dtype), "shape": [*tensor.shape]})
    return [found.get(span) for span in spans]


def demangled(symbol: str) -> str:
    """Return a C++ symbol as source code spells it, and any other symbol unchanged."""
    if not symbol.startswith("_Z"):
        return symbol
    # Loaded no earlier than this, so that a program with a newer copy of its own gets that.
    library: Any = c.CDLL("libstdc++.so.6")
    demangle = library["__cxa_demangle"]
    demangle.restype = c.c_void_p
    if not (text := demangle(symbol.encode(), None, None, None)):
        return symbol
    name = c.string_at(text).decode()
    library.free(c.c_void_p(text))
    return name


def image_at(address: int) -> bytes | None:
    """Return a copy of the PTX or fat binary that the program hands to the driver."""
    head = c.string_at(address, 4)
    if head in _HOLD_NO_PTX_OF_THEIR_OWN:
        return None
    if head != _FATBIN:
        return c.string_at(address)
    size = 16 + c.c_uint64.from_address(address + 8).value
    return c.string_at(address, size) if size <= _MOST_IMAGE_BYTES else None


class _SymbolInfo(c.Structure):
    _fields_ = (("file", c.c_char_p), ("rest", c.c_void_p * 3))


def calling_libraries() -> list[str]:
    """Return the files whose code is on this thread's stack, the innermost first."""
    process: Any = c.CDLL(None)
    frames, info, files = (c.c_void_p * _MOST_FRAMES)(), _SymbolInfo(), list[str]()
    for index in range(process.backtrace(frames, _MOST_FRAMES)):
        if process.dladdr(c.c_void_p(frames[index]), c.byref(info)) and info.file:
            files.append(os.path.abspath(os.fsdecode(info.file)))
    return list(dict.fromkeys(files))
