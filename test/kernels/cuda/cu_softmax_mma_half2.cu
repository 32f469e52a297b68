// Softmax with no maximum, all in half2, on f16 accumulators.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_softmax_mma_half2(const half *q, const half *k, half *out) {
  uint32_t s[4][2] = {};
  warp_gemm<16>(s, q + blockIdx.x * 256, k);
  UNROLL for (int h = 0; h < 2; h++) {
    half2 e[4];
    UNROLL for (int j = 0; j < 4; j++)
      e[j] = h2exp2(__hmul2(bit_cast<half2>(s[j][h]), __float2half2_rn(0.25f * kLog2e)));
    half2 sum = quad_sum((e[0] + e[1]) + (e[2] + e[3]));
    half2 inverse = h2rcp(sum + __lowhigh2highlow(sum));
    UNROLL for (int j = 0; j < 4; j++) s[j][h] = bit_cast<uint32_t>(e[j] * inverse);
  }
  store_tile(out + blockIdx.x * 512, s);
}
