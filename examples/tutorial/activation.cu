// The activation after phase 21 of enc4: x * (0.5 + y * (0.412 - 0.081 |y|)), y = clamp(x, -2, 2).
#include <cuda_fp16.h>

#include "activation.cuh"

__device__ static uint32_t activate(uint32_t bits) {
  half2 x = reinterpret_cast<half2 &>(bits);
  half2 y = __hmin2(__hmax2(x, __float2half2_rn(-2.0f)), __float2half2_rn(2.0f));
  half2 bend = __hmul2(__float2half2_rn(0.08108108f), __habs2(y));
  half2 slope = __hsub2(__float2half2_rn(0.41216215f), bend);
  half2 result = __hmul2(x, __hadd2(__float2half2_rn(0.5f), __hmul2(y, slope)));
  return reinterpret_cast<uint32_t &>(result);
}

__device__ void activation_body(const activation_in &in, activation_out &out) {
  out.r13766 = activate(in.d[0][0]);
  out.r13795 = activate(in.d[0][1]);
  out.r13824 = activate(in.d[1][0]);
  out.r13853 = activate(in.d[1][1]);
  out.r13882 = activate(in.d[2][0]);
  out.r13911 = activate(in.d[2][1]);
  out.r13940 = activate(in.d[3][0]);
  out.r13969 = activate(in.d[3][1]);
}
