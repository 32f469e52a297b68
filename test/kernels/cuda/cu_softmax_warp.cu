// Softmax with expf and a division; a warp holds a row of 128.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_softmax_warp(const float *x, float *y) {
  int row = blockIdx.x * blockDim.y + threadIdx.y;
  float v[4], top = -INFINITY, sum = 0.f;
  UNROLL for (int i = 0; i < 4; i++) {
    v[i] = x[row * 128 + i * 32 + threadIdx.x];
    top = fmaxf(top, v[i]);
  }
  top = warp_max(top);
  UNROLL for (int i = 0; i < 4; i++) sum += v[i] = expf(v[i] - top);
  sum = warp_sum(sum);
  UNROLL for (int i = 0; i < 4; i++) y[row * 128 + i * 32 + threadIdx.x] = v[i] / sum;
}
