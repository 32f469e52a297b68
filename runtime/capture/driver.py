"""The parts of the CUDA driver and of CUPTI that recording needs, through ctypes."""

import ctypes as c
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_DRIVER_API = 1
_MOST_CALLBACK_IDS = 2000
_PER_THREAD_STREAM = 2
_CLUSTER_DIMENSION = 4
_PARAMETER_BUFFER = 1
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_CONTAINERS = {
    "cuFuncGetModule": "cuModuleGetGlobal_v2",
    "cuKernelGetLibrary": "cuLibraryGetGlobal",
}
"""A kernel lies in a module or a library: how to get that, and then one of its variables."""


class CaptureError(Exception):
    """Why recording cannot start, or why a launch cannot be recorded."""


class CallbackData(c.Structure):
    """The start of `CUpti_CallbackData`."""

    _fields_ = (
        ("site", c.c_int),
        ("name", c.c_char_p),
        ("arguments", c.c_void_p),
        ("result", c.POINTER(c.c_int)),
        ("symbol", c.c_char_p),
    )


class LaunchArguments(c.Structure):
    """The arguments of `cuLaunchKernel`; `cuLaunchCooperativeKernel` lacks the last."""

    _fields_ = (
        ("function", c.c_uint64),
        ("sizes", c.c_uint * 7),
        ("stream", c.c_uint64),
        ("parameters", c.POINTER(c.c_uint64)),
        ("extra", c.POINTER(c.c_uint64)),
    )


class LaunchAttribute(c.Structure):
    _fields_ = (("id", c.c_uint), ("padding", c.c_uint), ("value", c.c_uint * 16))


class LaunchConfig(c.Structure):
    _fields_ = (
        ("sizes", c.c_uint * 7),
        ("stream", c.c_uint64),
        ("attributes", c.POINTER(LaunchAttribute)),
        ("count", c.c_uint),
    )


class LaunchExArguments(c.Structure):
    _fields_ = (
        ("config", c.POINTER(LaunchConfig)),
        ("function", c.c_uint64),
        ("parameters", c.POINTER(c.c_uint64)),
        ("extra", c.POINTER(c.c_uint64)),
    )


class TensorMapArguments(c.Structure):
    """The arguments of `cuTensorMapEncodeTiled`."""

    _fields_ = (
        ("map", c.c_uint64),
        ("type", c.c_int),
        ("rank", c.c_uint),
        ("address", c.c_uint64),
        ("shape", c.POINTER(c.c_uint64)),
        ("strides", c.POINTER(c.c_uint64)),
        ("box", c.POINTER(c.c_uint)),
        ("element_strides", c.POINTER(c.c_uint)),
        ("interleave", c.c_int),
        ("swizzle", c.c_int),
        ("promotion", c.c_int),
        ("fill", c.c_int),
    )


_Callback = c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_uint, c.POINTER(CallbackData))


def word_at(address: int, index: int = 0) -> int:
    """Return a pointer-sized word of this process's memory."""
    return c.c_uint64.from_address(address + 8 * index).value


@dataclass(frozen=True)
class Call:
    """A call of the driver, just before it runs or just after."""

    name: str
    arguments: int
    """The address of a struct of its arguments."""
    has_returned: bool
    succeeded: bool
    symbol: str
    """The kernel's name, for a launch."""


@dataclass(frozen=True)
class LaunchCall:
    function: int
    grid: list[int]
    block: list[int]
    shared_bytes: int
    cluster: list[int] | None
    stream: int
    parameters: Any
    extra: Any

    @staticmethod
    def of(call: Call) -> "LaunchCall":
        cluster = None
        if "KernelEx" in call.name:
            given: Any = LaunchExArguments.from_address(call.arguments)
            config = given.config.contents
            for index in range(config.count):
                if config.attributes[index].id == _CLUSTER_DIMENSION:
                    cluster = config.attributes[index].value[:3]
        else:
            given = config = LaunchArguments.from_address(call.arguments)
        sizes, extra = config.sizes[:], None if "Cooperative" in call.name else given.extra
        stream = config.stream or _PER_THREAD_STREAM * call.name.endswith("_ptsz")
        return LaunchCall(
            given.function,
            sizes[:3],
            sizes[3:6],
            sizes[6],
            cluster,
            stream,
            given.parameters,
            extra,
        )


class Driver:
    """The driver's functions, which act on the context that is current in the calling thread."""

    def __init__(self) -> None:
        try:
            self.library: Any = c.CDLL("libcuda.so.1")
        except OSError:
            raise CaptureError("no CUDA driver was found; recording needs a card") from None

    def _ask(self, name: str, *arguments: object) -> bool:
        """Call a function with every integer as 64 bits, and return whether it succeeded."""
        widened = (c.c_uint64(x) if isinstance(x, int) else x for x in arguments)
        return not getattr(self.library, name)(*widened)

    def parameters(self, launch: LaunchCall) -> list[bytes]:
        offset, size, images = c.c_size_t(), c.c_size_t(), list[bytes]()
        while any(
            self._ask(name, launch.function, len(images), c.byref(offset), c.byref(size))
            for name in ("cuFuncGetParamInfo", "cuKernelGetParamInfo")
        ):
            if launch.parameters:
                start = launch.parameters[len(images)]
            else:
                start = _parameter_buffer(launch.extra) + offset.value
            images.append(c.string_at(start, size.value))
        return images

    def container(self, function: int) -> int | None:
        """Return the module or library that a kernel was loaded from."""
        handle = c.c_uint64()
        found = any(self._ask(name, c.byref(handle), function) for name in _CONTAINERS)
        return handle.value if found else None

    def variable(self, function: int, name: str) -> tuple[int, int] | None:
        """Return the start and size of a variable of a kernel's module, if it has one so named."""
        handle, start, size = c.c_uint64(), c.c_uint64(), c.c_size_t()
        for get_container, get_variable in _CONTAINERS.items():
            if self._ask(get_container, c.byref(handle), function):
                found = self._ask(
                    get_variable, c.byref(start), c.byref(size), handle, name.encode()
                )
                return (start.value, size.value) if found else None
        return None

    def allocation(self, address: int) -> tuple[int, int] | None:
        """Return the start and size of the allocation that holds an address."""
        start, size = c.c_uint64(), c.c_size_t()
        found = self._ask("cuMemGetAddressRange_v2", c.byref(start), c.byref(size), address)
        return (start.value, size.value) if found else None

    def capability(self) -> int:
        """Return the card's compute capability as in its target's name: 90 for sm_90."""
        device, major, minor = c.c_int(), c.c_int(), c.c_int()
        self._ask("cuCtxGetDevice", c.byref(device))
        self._ask("cuDeviceGetAttribute", c.byref(major), _CAPABILITY_MAJOR, device)
        self._ask("cuDeviceGetAttribute", c.byref(minor), _CAPABILITY_MINOR, device)
        return 10 * major.value + minor.value

    def read(self, address: int, size: int, stream: int) -> bytearray:
        """Return device memory as it is once the stream's earlier work is done."""
        data = bytearray(size)
        target = (c.c_char * size).from_buffer(data)
        copied = self._ask("cuMemcpyDtoHAsync_v2", target, address, size, stream)
        if not (copied and self._ask("cuStreamSynchronize", stream)):
            raise CaptureError("the card's memory could not be read; has a kernel failed?")
        return data


def _parameter_buffer(extra: Any) -> int:
    """Return where the packed parameters are, from the list of keys and values `extra`."""
    index = 0
    while extra and extra[index]:
        if extra[index] == _PARAMETER_BUFFER:
            return extra[index + 1]
        index += 2
    raise CaptureError("the launch gives no parameters")


class Subscription:
    """Has CUPTI report the driver's calls of these names, until `cancel`."""

    def __init__(
        self, folders: Sequence[str], names: Collection[str], on_call: Callable[[Call], None]
    ):
        def report(_: object, domain: int, number: int, pointer: Any) -> None:
            data = pointer.contents
            name, has_returned = data.name.decode(), bool(data.site)
            symbol = (data.symbol or b"") if name.startswith("cuLaunch") else b""
            succeeded = has_returned and not data.result[0]
            on_call(Call(name, data.arguments, has_returned, succeeded, symbol.decode()))

        self._cupti: Any = _load_cupti(folders)
        self._handle, self._callback = c.c_void_p(), _Callback(report)
        if status := self._cupti.cuptiSubscribe(c.byref(self._handle), self._callback, None):
            raise CaptureError(f"CUPTI refused with status {status}; is a profiler running?")
        name = c.c_char_p()
        for number in range(_MOST_CALLBACK_IDS):
            known = not self._cupti.cuptiGetCallbackName(_DRIVER_API, number, c.byref(name))
            if known and (name.value or b"").decode() in names:
                self._cupti.cuptiEnableCallback(1, self._handle, _DRIVER_API, number)

    def cancel(self) -> None:
        self._cupti.cuptiUnsubscribe(self._handle)


def _cupti_files(folders: Sequence[str]) -> Iterator[Path]:
    """Yield NVIDIA's wheels of CUPTI, the program's own first, as it may come to load that too."""
    for folder in (*sys.path, *folders):
        yield from sorted(Path(folder).glob("nvidia/*/lib/libcupti.so.*"), reverse=True)


def _load_cupti(folders: Sequence[str]) -> c.CDLL:
    try:
        return c.CDLL(str(next(_cupti_files(folders), "libcupti.so")))
    except OSError:
        raise CaptureError("recording needs CUPTI: pip install 'xdsl-ptx[capture]'") from None
