// A leaky ReLU: negative values are scaled by 0.01, in half2.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_leaky_relu(const half *a, const half *w, half *out) {
  uint32_t acc[2][2] = {};
  warp_gemm<32>(acc, a, w);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int h = 0; h < 2; h++) {
      half2 x = bit_cast<half2>(acc[j][h]);
      acc[j][h] = bit_cast<uint32_t>(__hmax2(x, x * __float2half2_rn(0.01f)));
    }
  store_tile(out, acc);
}
