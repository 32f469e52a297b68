"""
GEMM shapes of third-party kernels, model-labelled from their stores, copies and loop steps before
the analysis was run on them. A shape is one trip of one warp, or of one warpgroup for wgmma.
"""

from pathlib import Path

import pytest
from xdsl_ptx.analyses.gemm.gemms import find_gemms
from xdsl_ptx.dialects import ptx
from xdsl_ptx.tools.common import load

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"

SHAPES = {
    # 16 v4.f32 stores by 128 threads are 128x64; a trip copies 16 + 8 KiB of f16, so k is 64.
    # A warp reads 16 tiles of A and 8 of B, each 16x16, over four k-steps.
    "triton-runner/v3.3.x/ptx/sm80/matmul_kernel.ptx": "64x32x64",
    "triton-runner/v3.7.0/ptx/sm80/matmul_kernel.ptx": "64x32x64",
    # 8 stores of 8 halves are 64x128, from copies of 8 + 16 KiB; a warp reads the same tiles.
    "triton-runner/performance-7096/v3.4.0_cache/matmul_kernel.ptx": "64x32x64",
    # 12288 bytes of e5m2 a trip are (128 + 64) x 64; a warp reads 4096 of A and 2048 of B.
    "triton-runner/v3.4.0/ptx/sm120/matmul_kernel_make_tensor_desciptor.ptx": "64x32x64",
    # One warpgroup stores all 128x64 floats, and copies 16 + 8 KiB of f16 a trip.
    "triton-runner/v3.2.0/ptx/sm90/matmul_kernel.ptx": "128x64x64",
    # Its barriers expect 8192 and 4096 bytes of e5m2 a trip; 8 stmatrix.x4 a warp are 128x64.
    "triton-runner/v3.4.0/ptx/sm90/matmul_kernel_make_tensor_desciptor.ptx": "128x64x64",
    # Q is 16 KiB (64x128 halves), K and V 32 KiB, and the loop steps by 128 keys. Each of two
    # consumers has QK before its loop, QK and PV in it, and PV after it.
    "triton-runner/tlx/v3.4.0/ptx/sm90/_attn_fwd_ws_pipelined_pingpong.ptx": "64x128x128 " * 8,
    # The loop steps by 128 rows. 64 ex2 a thread are 128x128 scores over 8 warps, with two row
    # statistics a thread: 16 rows a warp. 8 v4.f32 stores of dQ are 128x64. S, dV, dP, dK, dQ.
    "triton-runner/high_usage-7268/v3.3.0_cache/_bwd_kernel.ptx": (
        "16x128x64 16x64x128 16x128x64 16x64x128 16x64x128"
    ),
    # Both loops step by 64, with 32 ex2 a thread: 64x64 scores. The first kernel stores 64 halves
    # a thread (dQ is 64x128), the second 128 (dK and dV). S, dP, dQ; S, dP, dV, dK.
    "ptxbench/trial_2026_0427_mha_bwd_d128/kernel.ptx": (
        "64x64x128 64x64x128 64x128x64 64x64x128 64x64x128 64x128x64 64x128x64"
    ),
    # 32 halves stored by 128 threads are 64x64; the counter steps by 4 tiles of k = 64.
    "ptxbench/trial_turn3_exp019_gemm/kernel.ptx": "64x64x256",
    # Its name gives tiles of 128x256x64 for two consumers. One tile comes before the loop, which
    # counts down by two, and an odd one after it.
    "pyptx/external/fastcu_k12_sm90a.ptx": "64x256x64 64x256x128 64x256x64",
    # 256 threads store 8 floats each, 32x64 over 8 warps; k steps by 32; 4 + 4 ldmatrix.
    "ptx-ir/linear.ptx": "16x16x32",
    # 128 threads load and store 2 floats each of 16x16 matrices; a warp takes half the columns.
    "ptx-ir/ffn_kernel.ptx": "16x8x16",
    # 128 threads load and store 8 halves each of 32x32 matrices; 2 + 2 ldmatrix.x4 a warp.
    "ptx-ir/simple_block_dot.ptx": "16x16x32",
    # Three 64x64 matrices of floats over 4 warps; 16 ldmatrix.x4 are 32x64 of A.
    "ptx-ir/transform.ptx": "32x32x64",
    # One 16x16 store; the inner loop moves A by 32 bytes.
    "pyptx/external/matmul_wmma_v1.ptx": "16x16x8",
    # One store; a trip moves A by 128 bytes, and by 256 in the next file.
    "pyptx/external/matmul_wmma_v2.ptx": "16x16x32",
    "pyptx/external/matmul_wmma_v5.ptx": "16x16x64",
    # Four stores side by side; a trip moves A by 256 bytes.
    "pyptx/external/matmul_wmma_v9.ptx": "16x64x64",
    # Each kernel loops over one instruction, whose shape is in the kernel's name.
    "less_slow/less_slow_sm70.ptx": "8x8x4 8x8x4",
    "less_slow/less_slow_sm80.ptx": "16x16x16 16x16x16 8x8x4 16x16x8",
    "less_slow/less_slow_sm90a.ptx": "64x256x16 64x256x16 64x256x8 64x256x256",
    # One A and two B; a thread stores 8 floats.
    "zluda/spirv_run/mma_m16n8k16_f32_bf16_bf16_f32_2x.ptx": "16x16x16",
}


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")
@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    functions = ptx.functions_in(load(CORPUS / name))
    gemms = [gemm for function in functions for gemm in find_gemms(function)]
    assert [f"{gemm.m}x{gemm.n}x{gemm.k}" for gemm in gemms] == SHAPES[name].split()
    assert {gemm.structure for gemm in gemms} == {"dense"}
