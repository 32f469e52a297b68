// RMS norm without 1/N or gain, in half2, on the A fragments of a GEMM.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

KERNEL cu_rms_norm_prologue(const half *x, const half *w, float *out) {
  x += blockIdx.x * 16 * 32;
  FragA a[2] = {load_a(x, 32), load_a(x + 16, 32)};
  UNROLL for (int h = 0; h < 2; h++) {
    half2 squares = __float2half2_rn(0.f);
    UNROLL for (int i = h; i < 8; i += 2) {
      half2 v = bit_cast<half2>(a[i / 4].r[i % 4]);
      squares = __hfma2(v, v, squares);
    }
    half total = quad_sum(__hadd(__low2half(squares), __high2half(squares)));
    half2 scale = __half2half2(hrsqrt(total + __float2half(1e-3f)));
    UNROLL for (int i = h; i < 8; i += 2)
      a[i / 4].r[i % 4] = bit_cast<uint32_t>(bit_cast<half2>(a[i / 4].r[i % 4]) * scale);
  }
  float acc[3][4] = {};
  mma_step(acc, a[0], w, 32);
  mma_step(acc, a[1], w + 16, 32);
  store_tile(out + blockIdx.x * 16 * 24, acc);
}
