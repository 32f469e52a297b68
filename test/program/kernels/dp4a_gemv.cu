// y += (w @ x) * scale per group of 128 int8 weights: a warp to a row, split along k, with atomics.
#include <cuda_fp16.h>
extern "C" __global__ void dp4a_gemv(const int4* w, const int4* x, const half* scales, float* y, int n, int k) {
  int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= n) return;
  int vectors = k / 16, share = vectors / gridDim.y;
  float sum = 0;
  for (int v = blockIdx.y * share + lane; v < (blockIdx.y + 1) * share; v += 32) {
    int4 a = w[row * vectors + v], b = __ldg(x + v);
    int dot = __dp4a(a.w, b.w, __dp4a(a.z, b.z, __dp4a(a.y, b.y, __dp4a(a.x, b.x, 0))));
    sum += dot * __half2float(scales[row * (k / 128) + v / 8]);
  }
  for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
  if (lane == 0) atomicAdd(y + row, sum);
}
