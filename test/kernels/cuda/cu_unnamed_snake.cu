// An elementwise function with no name among the idioms: x + sin(a x)^2 / a.
// nvcc: -arch=sm_90 --use_fast_math
#include "common.cuh"

KERNEL cu_unnamed_snake(const half *a, const half *w, const float *frequency, float *out) {
  float acc[2][4] = {};
  warp_gemm<16>(acc, a, w);
  UNROLL for (int j = 0; j < 2; j++)
    UNROLL for (int i = 0; i < 4; i++) {
      float f = frequency[acc_col(j, i)], wave = sinf(f * acc[j][i]);
      acc[j][i] += wave * wave / f;
    }
  store_tile(out, acc);
}
