// Flash attention that reduces the row sum across lanes on every trip.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_flash_mma(const half *q, const half *k, const half *vt, half *out, int keys,
    float scale) {
  q += warp_id() * 16 * 32;
  FragA query[2] = {load_a(q, 32), load_a(q + 16, 32)};
  float o[4][4] = {}, top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
#pragma unroll 1
  for (int key = 0; key < keys; key += 16) {
    float s[2][4] = {};
    mma_step(s, query[0], k + key * 32, 32);
    mma_step(s, query[1], k + key * 32 + 16, 32);
    UNROLL for (int h = 0; h < 2; h++) {
      float next = -INFINITY, part = 0.f;
      UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) next = fmaxf(next, s[j][i] *= scale);
      next = fmaxf(top[h], quad_max(next));
      UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) part += s[j][i] = __expf(s[j][i] - next);
      float decay = __expf(top[h] - next);
      sum[h] = sum[h] * decay + quad_sum(part);
      top[h] = next;
      UNROLL for (int j = 0; j < 4; j++)
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) o[j][i] *= decay;
    }
    mma_step(o, pack_a(s[0], s[1]), vt + key, keys);
  }
  UNROLL for (int j = 0; j < 4; j++)
    UNROLL for (int i = 0; i < 4; i++) o[j][i] /= sum[i / 2];
  store_tile(out + warp_id() * 16 * 32, o);
}
