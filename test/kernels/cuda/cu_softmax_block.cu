// Scaled softmax of an f16 row of 256 over four warps; one thread publishes each statistic.
// nvcc: -arch=sm_90 --use_fast_math
#include "common.cuh"

template <class Op> DEVICE float block_reduce(float v, float identity, Op op) {
  __shared__ float partial[32], total;
  UNROLL for (int d = 16; d > 0; d >>= 1) v = op(v, __shfl_down_sync(kAllLanes, v, d));
  if (lane_id() == 0) partial[warp_id()] = v;
  __syncthreads();
  if (warp_id() == 0) {
    v = threadIdx.x < blockDim.x / 32 ? partial[lane_id()] : identity;
    UNROLL for (int d = 16; d > 0; d >>= 1) v = op(v, __shfl_down_sync(kAllLanes, v, d));
    if (threadIdx.x == 0) total = v;
  }
  __syncthreads();
  return total;
}

KERNEL cu_softmax_block(const half2 *x, half2 *y, float scale) {
  int at = blockIdx.x * 128 + threadIdx.x;
  float2 v = __half22float2(x[at]);
  v.x *= scale;
  v.y *= scale;
  float top = block_reduce(fmaxf(v.x, v.y), -1e20f, [](float a, float b) { return fmaxf(a, b); });
  v = {__expf(v.x - top), __expf(v.y - top)};
  float inverse = 1.f / block_reduce(v.x + v.y, 0.f, [](float a, float b) { return a + b; });
  y[at] = __floats2half2_rn(v.x * inverse, v.y * inverse);
}
