// Two-pass LayerNorm with gain and bias, by sqrtf and a division; a warp holds a row of 96.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_layer_norm_two_pass(const float *x, const float *gain, const float *bias, float *y,
    int rows) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;
  float v[3], sum = 0.f, squares = 0.f;
  UNROLL for (int i = 0; i < 3; i++) sum += v[i] = x[row * 96 + lane_id() + 32 * i];
  float mean = warp_sum(sum) / 96;
  UNROLL for (int i = 0; i < 3; i++) squares += (v[i] - mean) * (v[i] - mean);
  float deviation = sqrtf(warp_sum(squares) / 96 + 1e-5f);
  UNROLL for (int i = 0; i < 3; i++) {
    int c = lane_id() + 32 * i;
    y[row * 96 + c] = (v[i] - mean) / deviation * gain[c] + bias[c];
  }
}
