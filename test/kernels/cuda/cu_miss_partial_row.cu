// Not a softmax: the sum lacks a shuffle, so it covers half of each row.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

KERNEL cu_miss_partial_row(const half *q, const half *k, float *out) {
  float s[2][4] = {};
  warp_gemm<16>(s, q, k);
  UNROLL for (int h = 0; h < 4; h += 2) {
    float top = quad_max(fmaxf(fmaxf(s[0][h], s[0][h + 1]), fmaxf(s[1][h], s[1][h + 1])));
    float sum = 0.f;
    UNROLL for (int j = 0; j < 2; j++)
      UNROLL for (int i = h; i < h + 2; i++) sum += s[j][i] = expf(s[j][i] - top);
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    UNROLL for (int j = 0; j < 2; j++)
      UNROLL for (int i = h; i < h + 2; i++) s[j][i] /= sum;
  }
  store_tile(out, s);
}
