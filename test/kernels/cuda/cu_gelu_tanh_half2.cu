// Column bias and GELU in half2 through tanh.approx, with the constants multiplied out.
// nvcc: -arch=sm_90
#include "common.cuh"

KERNEL cu_gelu_tanh_half2(const half2 *x, const half2 *bias, half2 *y) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  half2 v = x[at] + bias[threadIdx.x];
  half2 inner = v * __hfma2(v * v, __float2half2_rn(0.0356774f), __float2half2_rn(0.7978846f));
  half2 halved = v * __float2half2_rn(0.5f);
  y[at] = __hfma2(halved, h2tanh_approx(inner), halved);
}
