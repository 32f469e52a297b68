// Attention over 32 keys: scaled, causally masked softmax through exp2f between two GEMMs.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

KERNEL cu_softmax_mma_causal(const half *q, const half *k, const half *vt, half *out) {
  int first = 16 * warp_id();
  float s[4][4] = {};
  warp_gemm<32>(s, q + first * 32, k);
  UNROLL for (int h = 0; h < 4; h += 2) {
    float top = -INFINITY, sum = 0.f;
    UNROLL for (int j = 0; j < 4; j++)
      UNROLL for (int i = h; i < h + 2; i++) {
        s[j][i] = acc_col(j, i) <= first + acc_row(i) ? s[j][i] * 0.17677669f : -INFINITY;
        top = fmaxf(top, s[j][i]);
      }
    top = quad_max(top) * kLog2e;
    UNROLL for (int j = 0; j < 4; j++)
      UNROLL for (int i = h; i < h + 2; i++) sum += s[j][i] = exp2f(s[j][i] * kLog2e - top);
    sum = quad_sum(sum);
    UNROLL for (int j = 0; j < 4; j++)
      UNROLL for (int i = h; i < h + 2; i++) s[j][i] /= sum;
  }
  float o[2][4] = {};
  mma_step(o, pack_a(s[0], s[1]), vt, 32);
  mma_step(o, pack_a(s[2], s[3]), vt + 16, 32);
  store_tile(out + first * 16, o);
}
