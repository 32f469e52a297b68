// A bf16 GEMM, a row bias, then GELU through erff.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

KERNEL cu_gelu_erf_bf16(const nv_bfloat16 *a, const nv_bfloat16 *b, const float *bias,
    nv_bfloat16 *out) {
  float acc[2][4] = {};
  warp_gemm<48>(acc, a, b);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) {
      float x = acc[j][i] + bias[acc_row(i)];
      out[acc_row(i) * 16 + acc_col(j, i)] = x * 0.5f * (1.f + erff(x * 0.70710678f));
    }
}
