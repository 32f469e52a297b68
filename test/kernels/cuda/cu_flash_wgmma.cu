// Flash attention on wgmma; lanes keep partial row sums, which meet only after the loop.
// nvcc: -arch=sm_90a --use_fast_math
#include "common.cuh"

KERNEL cu_flash_wgmma(const half *q, const half *k, const half *vt, half *out, int keys) {
  constexpr float scale = 0.25f * kLog2e;
  __shared__ alignas(128) uint4 q_tile[128], k_tile[32], v_tile[32];
  uint64_t query = stage<64>(q_tile, q, 16);
  float o[2][4] = {}, top[2] = {-INFINITY, -INFINITY}, sum[2] = {};
#pragma unroll 1
  for (int key = 0; key < keys; key += 16) {
    uint64_t k_desc = stage<16>(k_tile, k + key * 16, 16);
    uint64_t v_desc = stage<16>(v_tile, vt + key, keys);
    float s[2][4] = {};
    wgmma_fence(s);
    wgmma(s, query, k_desc);
    wgmma_finish(s);
    UNROLL for (int h = 0; h < 2; h++) {
      float previous = top[h];
      UNROLL for (int j = 0; j < 2; j++)
        top[h] = fmaxf(top[h], fmaxf(s[j][2 * h], s[j][2 * h + 1]));
      top[h] = quad_max(top[h]);
      float decay = exp2f((previous - top[h]) * scale);
      sum[h] *= decay;
      UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int i = 2 * h; i < 2 * h + 2; i++) {
          sum[h] += s[j][i] = exp2f(s[j][i] * scale - top[h] * scale);
          o[j][i] *= decay;
        }
    }
    FragA p = pack_a(s[0], s[1]);
    wgmma_fence(o);
    wgmma(o, p, v_desc);
    wgmma_finish(o);
    __syncthreads();
  }
  UNROLL for (int h = 0; h < 2; h++) {
    float total = quad_sum(sum[h]);
    sum[h] = total == 0.f ? 1.f : 1.f / total;
  }
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) o[j][i] *= sum[i / 2];
  store_tile(out + warp_id() * 256, o);
}
