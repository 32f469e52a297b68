// An int8 GEMM, dequantised by row and column scales, with bias and ReLU, and requantised.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_requantise_int8(const int8_t *a, const int8_t *w, const float *row_scale,
    const float *column_scale, const float *bias, int8_t *out, float out_scale) {
  int acc[2][4] = {};
  warp_gemm<64>(acc, a, w);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) {
      int r = acc_row(i), c = acc_col(j, i);
      float x = acc[j][i] * row_scale[r] * column_scale[c] + bias[c];
      x = x > 0.f ? x : 0.f;
      out[r * 16 + c] = min(__float2int_rn(x * out_scale), 127);
    }
}
