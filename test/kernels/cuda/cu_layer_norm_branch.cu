// GEMM, column bias and residual; then, if asked, LayerNorm by E[x^2] - mean^2 with a gain.
// nvcc: -arch=sm_90 --use_fast_math
#include "common.cuh"

KERNEL cu_layer_norm_branch(const half *a, const half *w, const float *bias, const half *residual,
    const float *gain, half *out, int normalise) {
  float acc[4][4] = {};
  warp_gemm<32>(acc, a, w);
  UNROLL for (int j = 0; j < 4; j++)
    UNROLL for (int i = 0; i < 4; i++)
      acc[j][i] += bias[acc_col(j, i)] + __half2float(residual[acc_row(i) * 32 + acc_col(j, i)]);
  if (normalise) {
    UNROLL for (int h = 0; h < 4; h += 2) {
      float sum = 0.f, squares = 0.f;
      UNROLL for (int j = 0; j < 4; j++)
        UNROLL for (int i = h; i < h + 2; i++) {
          sum += acc[j][i];
          squares += acc[j][i] * acc[j][i];
        }
      float mean = quad_sum(sum) * (1.f / 32);
      float scale = rsqrtf(quad_sum(squares) * (1.f / 32) - mean * mean + 1e-6f);
      UNROLL for (int j = 0; j < 4; j++)
        UNROLL for (int i = h; i < h + 2; i++)
          acc[j][i] = (acc[j][i] - mean) * scale * gain[acc_col(j, i)];
    }
  }
  store_tile(out, acc);
}
