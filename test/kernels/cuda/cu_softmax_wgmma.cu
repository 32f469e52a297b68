// Softmax of wgmma scores plus an additive mask of the columns.
// nvcc: -arch=sm_90a
#include "common.cuh"

KERNEL cu_softmax_wgmma(const half *q, const half *k, const float *mask, float *out) {
  __shared__ alignas(128) uint4 q_tile[2][128], k_tile[2][32];
  uint64_t a[2], b[2];
  UNROLL for (int step = 0; step < 2; step++) {
    a[step] = stage<64>(q_tile[step], q + 16 * step, 32);
    b[step] = stage<16>(k_tile[step], k + 16 * step, 32);
  }
  float s[2][4] = {};
  wgmma_fence(s);
  wgmma(s, a[0], b[0]);
  wgmma(s, a[1], b[1]);
  wgmma_finish(s);

  float top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) {
      s[j][i] = fmaf(s[j][i], 0.125f, mask[acc_col(j, i)]);
      top[i / 2] = fmaxf(top[i / 2], s[j][i]);
    }
  UNROLL for (int h = 0; h < 2; h++) top[h] = quad_max(top[h]);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) sum[i / 2] += s[j][i] = __expf(s[j][i] - top[i / 2]);
  UNROLL for (int h = 0; h < 2; h++) sum[h] = __frcp_rn(quad_sum(sum[h]));
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) s[j][i] *= sum[i / 2];
  store_tile(out + warp_id() * 256, s);
}
