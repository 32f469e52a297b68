"""The emulator's `CUtensorMap`. Kernels treat it as opaque, so its layout is our own."""

import numpy as np

from .arguments import TensorMap
from .floats import Array

SIZE = 128
LAYOUT = np.dtype(
    [
        ("global_address", "<i8"),
        ("global_stride", "<i8", 4),
        ("global_dim", "<u4", 5),
        ("box_dim", "<u4", 5),
        ("element_stride", "<u4", 5),
        ("rank", "<u4"),
        ("elemtype", "<u4"),
        ("swizzle_mode", "<u4"),
        ("interleave_layout", "<u4"),
        ("fill_mode", "<u4"),
        ("unused", "<u4", 2),
    ]
)
"""The fields and their values are those of `tensormap.replace`."""

ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16")
SWIZZLES = (0, 32, 64, 128)
_TYPE_NUMBERS = {
    "int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 9, "bfloat16": 10,
}  # fmt: skip


def encode(tensor: TensorMap, address: int) -> bytes:
    data, fields = tensor.view, np.zeros((), LAYOUT)
    fields["global_address"] = address
    fields["global_stride"][: data.ndim - 1] = data.strides[-2::-1]
    fields["global_dim"][: data.ndim] = data.shape[::-1]
    fields["box_dim"][: data.ndim] = tensor.box[::-1]
    fields["element_stride"] = 1
    fields["rank"] = data.ndim - 1
    unsigned = ELEMENT_TYPES.index(f"u{8 * data.itemsize}")
    fields["elemtype"] = _TYPE_NUMBERS.get(data.dtype.name, unsigned)
    fields["swizzle_mode"] = SWIZZLES.index(tensor.swizzle)
    return fields.tobytes()


def swizzled(addresses: Array, width: Array | int, phase: Array | int = 0) -> Array:
    """Where a swizzle over rows of `width` bytes puts these shared addresses; 16 is none."""
    return addresses ^ (((addresses >> 7) - phase) & (width // 16 - 1)) << 4
