// Takes each exponential twice. The first time, the last product of expf is fused into the sum.
#include <cfloat>

extern "C" __global__ void recomputed_softmax(const float* x, float* y) {
  x += 128 * blockIdx.x, y += 128 * blockIdx.x;
  float top = -FLT_MAX, sum = 0;
  for (int i = 0; i < 4; ++i) top = fmaxf(top, x[32 * i + threadIdx.x]);
  for (int offset = 16; offset; offset /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, offset));
#pragma unroll 1
  for (int i = threadIdx.x; i < 128; i += 32) sum += expf(x[i] - top);
  for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
#pragma unroll 1
  for (int i = threadIdx.x; i < 128; i += 32) y[i] = expf(x[i] - top) / sum;
}
