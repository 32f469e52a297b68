// Softmax of a row of any length: a warp strides over it three times.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_softmax_strided(const float *__restrict__ x, float *__restrict__ y, int columns) {
  x += (size_t)blockIdx.x * columns;
  y += (size_t)blockIdx.x * columns;
  float top = -INFINITY;
  for (int c = threadIdx.x; c < columns; c += 32) top = fmaxf(top, x[c]);
  top = warp_max(top);
  float sum = 0.f;
  for (int c = threadIdx.x; c < columns; c += 32) sum += __expf(x[c] - top);
  float inverse = 1.f / warp_sum(sum);
  for (int c = threadIdx.x; c < columns; c += 32) y[c] = __expf(x[c] - top) * inverse;
}
