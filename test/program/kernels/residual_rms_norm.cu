// Adds the residual and normalises, both in place. CUB sums the squares, and every thread
// computes a scale of which only the first is used.
#include <cub/block/block_reduce.cuh>
#include <cuda_fp16.h>

extern "C" __global__ void residual_rms_norm(half* x, half* residual, const half* gain, int n) {
  using Reduce = cub::BlockReduce<float, 256>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float scale;
  x += blockIdx.x * n, residual += blockIdx.x * n;
  float squares = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    float sum = residual[i] = x[i] + residual[i];
    squares += sum * sum;
  }
  squares = Reduce(storage).Sum(squares, blockDim.x);
  if (threadIdx.x == 0) scale = rsqrtf(squares / n + 1e-5f);
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = half(float(residual[i]) * scale) * gain[i];
}
