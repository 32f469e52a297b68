"""Other authors' pipelined kernels give the right result in the emulator, and no false race."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import xdsl_ptx
from xdsl_ptx.runtime.arguments import TensorMap

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")

NULL = np.uint64(0)


def launch(path, grid, block, args):
    module = xdsl_ptx.lift((CORPUS / path).read_text())
    xdsl_ptx.launch(module, None, grid, block, args, shared_bytes=227 * 1024)


def matrices(dtype, *shapes):
    random = np.random.RandomState(0)
    return [random.normal(0, 0.5, shape).astype(dtype) for shape in shapes]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.astype(np.float32), expected, rtol=0.01, atol=0.01)


def test_triton_with_tensor_maps_made_on_the_device():
    a, b = matrices(ml_dtypes.float8_e5m2, (256, 320), (320, 128))
    c, scratch = np.zeros((256, 128), np.float16), np.zeros(4096, np.uint8)
    path = "triton-runner/v3.4.0/ptx/sm90/matmul_kernel_make_tensor_desciptor.ptx"
    launch(path, (2, 2), 128, [a, b, c, *np.int32([256, 320, 128]), scratch])
    assert_close(c, a.astype(np.float32) @ b.astype(np.float32))


def test_warp_specialised_attention():
    q, k, v = matrices(np.float16, *[(512, 128)] * 3)
    out, log_sum = np.zeros_like(q), np.zeros(512, np.float32)
    args = [np.float32(0.25), log_sum, np.int32(1), np.int32(1)]
    for data, rows in ((q, 64), (k, 128), (v, 128), (out, 64)):
        args += [TensorMap(data, (rows, 64), 128), *np.int32([512, 128]), *np.int64([128, 1])]
    path = "triton-runner/tlx/v3.4.0/ptx/sm90/_attn_fwd_ws_pipelined_pingpong.ptx"
    launch(path, 4, 384, [*args, np.int32(512), NULL, NULL])
    weights = np.exp(0.25 * q.astype(np.float32) @ k.astype(np.float32).T)
    assert_close(out, weights / weights.sum(axis=1, keepdims=True) @ v)


def test_clusters_with_multicast():
    size = 256
    a, b = matrices(ml_dtypes.bfloat16, (size, 512), (size, 512))
    c = np.zeros((size, size), ml_dtypes.bfloat16)

    def in_slabs(data, box, swizzle):
        width = data.shape[1]
        return TensorMap(data, (1, *box), swizzle, (width // 64, size, 64), (128, 2 * width, 2))

    # Each cluster's list of tiles ends with -1.
    schedule = np.full(128, -1, np.int32)
    schedule[0] = 0
    maps = [in_slabs(c, (256, 72), 0), in_slabs(a, (128, 64), 128), in_slabs(b, (256, 64), 128)]
    args = [*np.int32([size, size, 512]), *maps, schedule]
    launch("pyptx/external/fastcu_k12_sm90a.ptx", 2, 384, args)
    assert_close(c, b.astype(np.float32) @ a.astype(np.float32).T)
