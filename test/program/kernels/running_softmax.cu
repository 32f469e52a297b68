// Each lane keeps a maximum and a sum. Two of them are joined with the larger maximum first.
#include <cfloat>

struct Running {
  float top, sum;
};

__device__ Running joined(Running a, Running b) {
  bool first = a.top > b.top;
  Running high = first ? a : b, low = first ? b : a;
  return {high.top, high.sum + low.sum * expf(low.top - high.top)};
}

extern "C" __global__ void running_softmax(const float* x, float* y) {
  int start = 256 * (blockIdx.x * blockDim.y + threadIdx.y);
  Running all{-FLT_MAX, 0};
#pragma unroll 1
  for (int i = threadIdx.x; i < 256; i += 32) all = joined(all, {x[start + i], 1});
  for (int offset = 16; offset; offset /= 2)
    all = joined(all, {__shfl_xor_sync(~0u, all.top, offset), __shfl_xor_sync(~0u, all.sum, offset)});
#pragma unroll 1
  for (int i = threadIdx.x; i < 256; i += 32) y[start + i] = expf(x[start + i] - all.top) / all.sum;
}
