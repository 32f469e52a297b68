// Not a GELU: the cubic term has 0.44715 for 0.044715.
// nvcc: -arch=sm_80 --use_fast_math
#include "common.cuh"

DEVICE float activate(float x) {
  return 0.5f * x * (1.f + tanhf(0.7978845608f * x * (1.f + 0.44715f * x * x)));
}

KERNEL cu_miss_gelu_constant(const float4 *x, float4 *y) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  float4 v = x[at];
  y[at] = {activate(v.x), activate(v.y), activate(v.z), activate(v.w)};
}
