// Not a softmax: each row is scaled by the sum of the row eight away.
// nvcc: -arch=sm_90
#include "common.cuh"

KERNEL cu_miss_other_row(const half *q, const half *k, float *out) {
  float s[2][4] = {}, sum[2] = {};
  warp_gemm<16>(s, q, k);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) sum[i / 2] += s[j][i] = __expf(0.25f * s[j][i]);
  UNROLL for (int h = 0; h < 2; h++) sum[h] = 1.f / quad_sum(sum[h]);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) s[j][i] *= sum[1 - i / 2];
  store_tile(out, s);
}
