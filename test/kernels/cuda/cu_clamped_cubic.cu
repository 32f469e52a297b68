// An fp8 MLP with a clamped cubic in half2: x * (0.5 + y * (1/3 - |y| / 18)), y = clamp(x, -3, 3).
// nvcc: -arch=sm_90
#include <cuda_fp8.h>

#include "common.cuh"

DEVICE uint32_t activate(uint32_t bits) {
  half2 x = bit_cast<half2>(bits);
  half2 y = __hmax2(__hmin2(x, __float2half2_rn(3.f)), __float2half2_rn(-3.f));
  half2 slope = __hfma2(__habs2(y), __float2half2_rn(-1.f / 18), __float2half2_rn(1.f / 3));
  half2 out = __hfma2(slope, y, __float2half2_rn(0.5f)) * x;
  return __nv_cvt_halfraw2_to_fp8x2(out, __NV_SATFINITE, __NV_E4M3);
}

KERNEL cu_clamped_cubic(const e4m3 *x, const e4m3 *w1, const e4m3 *w2, half *out) {
  uint32_t hidden[4][2] = {}, y[3][2] = {};
  warp_gemm<64>(hidden, x, w1);
  // The pack permutes k, so w2 is taken to be permuted alike.
  FragA a;
  UNROLL for (int r = 0; r < 4; r++)
    a.r[r] = activate(hidden[r / 2 * 2][r % 2]) | activate(hidden[r / 2 * 2 + 1][r % 2]) << 16;
  mma_step(y, a, w2, 32);
  store_tile(out, y);
}
