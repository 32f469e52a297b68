"""Run PTX text on an NVIDIA card through the driver API."""

import ctypes
import importlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..analyses.limits import Dimensions, block_shape, check_shared_bytes, grid_shape
from ..analyses.symbolic.thread_block import Shape
from ..dialects.diagnostics import PtxError
from .arguments import (
    Argument,
    Image,
    Resource,
    Surface,
    TensorMap,
    Texture,
    array_of,
    pack_arguments,
    resources_in,
    start_of,
)
from .emulator.floats import Array

_TENSOR_MAP_TYPES = ("int32", "int64", "float16", "float32", "float64", "bfloat16")
"""The element types that the driver knows beside the unsigned ones."""


def run(
    code: str | bytes,
    entry: str,
    grid: Dimensions,
    block: Dimensions,
    args: Sequence[Argument],
    shared_bytes: int = 0,
    *,
    repeat: int = 0,
    cluster: Shape | None = None,
    variables: Mapping[str, Array] | None = None,
) -> list[float]:
    """Launch `entry` of PTX text or a cubin on the first card, and update the buffers in `args`.

    `variables` gives the contents of module variables, and is updated too.
    Then launch it `repeat` more times, without copying anything back, and return the
    milliseconds that each of those launches took.
    """
    grid, block = grid_shape(grid), block_shape(block)
    check_shared_bytes(shared_bytes)
    with ExitStack() as cleanup:
        card = _Card(cleanup)
        module = card.load(code)
        function = card.kernel(module, entry, shared_bytes)
        for name, array in (variables or {}).items():
            card.set_variable(module, name, array)
        card.upload(array_of(r) for r in resources_in(args) if not isinstance(r, Image))
        sizes = card.parameter_sizes(function)
        packed = pack_arguments(args, sizes, lambda resource, _: card.place(resource))
        images = [ctypes.create_string_buffer(image) for image in packed]
        pointers = (ctypes.c_void_p * len(images))(*map(ctypes.addressof, images))
        launch = (
            card.configuration(grid, block, shared_bytes, cluster),
            function,
            ctypes.addressof(pointers),
            0,
        )
        card.call("cuLaunchKernelEx", *launch)
        card.call("cuCtxSynchronize")
        card.copy_back()

        # Queueing every launch before waiting keeps the host's delays out of the times.
        events = [card.create("cuEventCreate", "cuEventDestroy", 0) for _ in range(2 * repeat)]
        pairs = list(zip(events[::2], events[1::2], strict=True))
        for start, stop in pairs:
            card.call("cuEventRecord", start, 0)
            card.call("cuLaunchKernelEx", *launch)
            card.call("cuEventRecord", stop, 0)
        card.call("cuCtxSynchronize")
        return [card.call("cuEventElapsedTime", start, stop) for start, stop in pairs]


class _Card:
    """The driver's state for one launch. `cleanup` frees it."""

    def __init__(self, cleanup: ExitStack) -> None:
        try:
            self.driver: Any = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            raise PtxError("running on a card needs: pip install 'xdsl-ptx[cuda]'") from None
        try:
            self.call("cuInit", 0)
        except (RuntimeError, OSError, PtxError) as error:
            raise PtxError("no CUDA card or driver was found; use the device 'cpu'") from error
        self.cleanup = cleanup
        self.buffers: dict[int, tuple[Array, int]] = {}
        """Each array and its address on the card, by the array's `id`."""
        self.surfaces: list[tuple[Surface, Any]] = []
        # Never released: making the context again would cost every launch a fraction of a second.
        context = self.call("cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", 0))
        self.call("cuCtxPushCurrent", context)
        cleanup.callback(self.driver.cuCtxPopCurrent)

    def call(self, name: str, *args: object) -> Any:
        status, *results = getattr(self.driver, name)(*args)
        if status:
            raise PtxError(f"{name} failed with {status.name}")
        return results[0] if results else None

    def create(self, name: str, destructor: str, *args: object) -> Any:
        handle = self.call(name, *args)
        self.cleanup.callback(getattr(self.driver, destructor), handle)
        return handle

    def load(self, code: str | bytes) -> Any:
        option, log = self.driver.CUjit_option, bytearray(4096)
        keys = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = code if isinstance(code, bytes) else code.encode() + b"\0"
        try:
            return self.create(
                "cuModuleLoadDataEx", "cuModuleUnload", image, len(keys), keys, [log, len(log)]
            )
        except PtxError as error:
            report = log.partition(b"\0")[0].decode(errors="replace").strip()
            message = f"{error.message}; lines are those of the PTX as sent to the driver:"
            raise PtxError(f"{message}\n{report}" if report else error.message) from None

    def kernel(self, module: Any, entry: str, shared_bytes: int) -> Any:
        status, function = self.driver.cuModuleGetFunction(module, entry.encode())
        if status:
            raise PtxError(f"there is no kernel named '{entry}'")
        attribute = self.driver.CUfunction_attribute
        shared = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("cuFuncSetAttribute", function, shared, shared_bytes)
        # This allows clusters of 9 to 16 blocks. A card without clusters may refuse it.
        large_clusters = attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        self.driver.cuFuncSetAttribute(function, large_clusters, 1)
        return function

    def configuration(
        self, grid: Shape, block: Shape, shared_bytes: int, cluster: Shape | None
    ) -> Any:
        driver = self.driver
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes = shared_bytes
        if cluster:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attribute.value.clusterDim
            size.x, size.y, size.z = cluster
            config.attrs, config.numAttrs = [attribute], 1
        return config

    def set_variable(self, module: Any, name: str, array: Array) -> None:
        status, address, size = self.driver.cuModuleGetGlobal(module, name.encode())
        if status:
            raise PtxError(f"the module has no .global or .const variable named '{name}'")
        if array.nbytes > size:
            raise PtxError(f"the variable '{name}' has {size} bytes, not {array.nbytes}")
        self._copy_in(array, int(address))

    def upload(self, arrays: Iterable[Array]) -> None:
        """Copy arrays to the card. Those that overlap on the host overlap in one allocation."""
        groups: list[list[Array]] = []
        end = 0
        for array in sorted(arrays, key=lambda array: array.ctypes.data):
            if array.ctypes.data >= end:
                groups.append([])
            groups[-1].append(array)
            end = max(end, array.ctypes.data + array.nbytes)
        for group in groups:
            start = group[0].ctypes.data
            size = max(array.ctypes.data + array.nbytes for array in group) - start
            base = int(self.create("cuMemAlloc", "cuMemFree", max(size, 1)))
            for array in group:
                self._copy_in(array, base + array.ctypes.data - start)

    def parameter_sizes(self, function: Any) -> list[int]:
        sizes: list[int] = []
        while not (info := self.driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
            sizes.append(info[2])
        return sizes

    def place(self, resource: Resource) -> bytes:
        if isinstance(resource, TensorMap):
            return self._tensor_map(resource)
        if isinstance(resource, Texture):
            handle = self._texture(resource)
        elif isinstance(resource, Surface):
            handle = self._surface(resource)
        else:
            handle = self._address(resource)
        return int(handle).to_bytes(8, "little")

    def copy_back(self) -> None:
        for array, address in self.buffers.values():
            if array.flags.writeable:
                self.call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        for surface, array in self.surfaces:
            self._copy_image(surface, "dst", array, "src")

    def _copy_in(self, array: Array, address: int) -> None:
        self.call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
        self.buffers[id(array)] = (array, address)

    def _address(self, resource: Resource) -> int:
        return self.buffers[id(array_of(resource))][1] + start_of(resource)

    def _image(self, image: Image) -> Any:
        """Upload an image and describe it as a resource."""
        driver, dtype = self.driver, image.data.dtype
        if dtype.kind == "f":
            format = "HALF" if dtype == np.float16 else "FLOAT"
        else:
            format = f"{'UN' if dtype.kind == 'u' else ''}SIGNED_INT{8 * dtype.itemsize}"
        layout = driver.CUDA_ARRAY3D_DESCRIPTOR()
        layout.Height, layout.Width, layout.NumChannels = image.texels.shape
        layout.Format = getattr(driver.CUarray_format, f"CU_AD_FORMAT_{format}")
        layout.Flags = driver.CUDA_ARRAY3D_SURFACE_LDST
        array = self.create("cuArray3DCreate", "cuArrayDestroy", layout)
        self._copy_image(image, "src", array, "dst")
        if isinstance(image, Surface):
            self.surfaces.append((image, array))
        resource = driver.CUDA_RESOURCE_DESC()
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = array
        return resource

    def _copy_image(self, image: Image, host_side: str, array: Any, array_side: str) -> None:
        copy, kinds = self.driver.CUDA_MEMCPY2D(), self.driver.CUmemorytype
        copy.Height, copy.WidthInBytes = len(image.data), image.data[0].nbytes
        setattr(copy, f"{host_side}MemoryType", kinds.CU_MEMORYTYPE_HOST)
        setattr(copy, f"{host_side}Host", image.data.ctypes.data)
        setattr(copy, f"{host_side}Pitch", copy.WidthInBytes)
        setattr(copy, f"{array_side}MemoryType", kinds.CU_MEMORYTYPE_ARRAY)
        setattr(copy, f"{array_side}Array", array)
        self.call("cuMemcpy2D", copy)

    def _surface(self, surface: Surface) -> Any:
        return self.create("cuSurfObjectCreate", "cuSurfObjectDestroy", self._image(surface))

    def _texture(self, texture: Texture) -> Any:
        driver = self.driver
        sampler = driver.CUDA_TEXTURE_DESC()
        address = getattr(driver.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{texture.address.upper()}")
        sampler.addressMode = [address] * 3
        sampler.filterMode = getattr(
            driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{texture.filter.upper()}"
        )
        as_integer = texture.read == "element" and texture.data.dtype.kind != "f"
        sampler.flags = (
            driver.CU_TRSF_NORMALIZED_COORDINATES * texture.normalized
            | driver.CU_TRSF_READ_AS_INTEGER * as_integer
        )
        resource = self._image(texture)
        return self.create("cuTexObjectCreate", "cuTexObjectDestroy", resource, sampler, None)

    def _tensor_map(self, tensor: TensorMap) -> bytes:
        driver, data = self.driver, tensor.view
        swizzle = f"{tensor.swizzle}B" if tensor.swizzle else "NONE"
        known = data.dtype.name in _TENSOR_MAP_TYPES
        element = data.dtype.name.upper() if known else f"UINT{8 * data.itemsize}"
        descriptor = self.call(
            "cuTensorMapEncodeTiled",
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            data.ndim,
            self._address(tensor),
            [driver.cuuint64_t(size) for size in data.shape[::-1]],
            [driver.cuuint64_t(stride) for stride in data.strides[-2::-1] or (16,)],
            [driver.cuuint32_t(size) for size in tensor.box[::-1]],
            [driver.cuuint32_t(1)] * data.ndim,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(descriptor.getPtr(), 128)
