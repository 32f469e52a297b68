"""The emulator's `CUtensorMap`. Kernels treat it as opaque, so its layout is our own."""

import numpy as np

from ...analyses.memory.shared_layouts import TENSOR_MAP_TYPES
from ..arguments import TensorMap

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
    unsigned = TENSOR_MAP_TYPES.index(f"u{8 * data.itemsize}")
    fields["elemtype"] = _TYPE_NUMBERS.get(data.dtype.name, unsigned)
    fields["swizzle_mode"] = SWIZZLES.index(tensor.swizzle)
    return fields.tobytes()
