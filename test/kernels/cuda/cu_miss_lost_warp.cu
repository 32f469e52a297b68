// Not an RMS norm: the squares of the last of four warps are left out.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

KERNEL cu_miss_lost_warp(const float2 *x, float2 *y) {
  __shared__ float partial[4];
  float2 v = x[blockIdx.x * 256 / 2 + threadIdx.x];
  float squares = warp_sum(v.x * v.x + v.y * v.y);
  if (lane_id() == 0) partial[warp_id()] = squares;
  __syncthreads();
  squares = warp_sum(lane_id() < 3 ? partial[lane_id()] : 0.f);
  float scale = rsqrtf(squares / 256 + 1e-5f);
  y[blockIdx.x * 256 / 2 + threadIdx.x] = {v.x * scale, v.y * scale};
}
