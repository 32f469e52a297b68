"""Descriptors that no compiled kernel has."""

import numpy as np
import pytest
from xdsl_ptx import lift
from xdsl_ptx.analyses.memory.descriptors import decode
from xdsl_ptx.analyses.symbolic.addresses import Addresses
from xdsl_ptx.dialects import ptx

KERNEL = """
.version 8.0
.target sm_90a
.address_size 64
.entry k() {
  .reg .b64 %desc;
  .reg .f32 %d<4>;
  mov.b64 %desc, WORD;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3},
    %desc, %desc, 0, 1, 1, 0, 0;
}
"""


@pytest.mark.parametrize("row", [0, 1, 7])
def test_a_swizzle_begins_at_the_base_offset(row):
    start = 1024 + 128 * row
    word = start >> 4 | 1024 >> 4 << 32 | row << 49 | 1 << 62
    kernel = ptx.find_entry(lift(KERNEL.replace("WORD", hex(word))))
    (multiply,) = (op for op in kernel.operations() if isinstance(op, ptx.WgmmaOp))
    found = decode(Addresses(kernel), multiply, "b")
    assert (found.swizzle, found.stride, found.base_offset) == (128, 1024, row)
    assert (found.swizzled(start + np.array([0, 16, 128])) - start).tolist() == [0, 16, 144]
