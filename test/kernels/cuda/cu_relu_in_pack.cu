// A two-layer MLP whose ReLU is a modifier of the pack between its GEMMs.
// nvcc: -arch=sm_80
#include "common.cuh"

DEVICE uint32_t pack_relu(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

KERNEL cu_relu_in_pack(const half *x, const half *w1, const float *bias, const half *w2,
    half *out) {
  float hidden[4][4] = {}, y[2][4] = {};
  warp_gemm<16>(hidden, x + warp_id() * 256, w1);
  UNROLL for (int step = 0; step < 2; step++) {
    FragA a;
    UNROLL for (int r = 0; r < 4; r++) {
      int j = 2 * step + r / 2, i = r % 2 * 2;
      float2 b = *(const float2 *)(bias + acc_col(j, 0));
      a.r[r] = pack_relu(hidden[j][i] + b.x, hidden[j][i + 1] + b.y);
    }
    mma_step(y, a, w2 + 16 * step, 32);
  }
  store_tile(out + warp_id() * 256, y);
}
