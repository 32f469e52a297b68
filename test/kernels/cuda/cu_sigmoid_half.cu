// Sigmoid in scalar f16, through hexp and hrcp.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_sigmoid_half(const half *x, half *y, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] = hrcp(__hadd(__float2half(1.f), hexp(__hneg(x[at]))));
}
