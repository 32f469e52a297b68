// RMS norm of a bf16 row of 512 over four warps, rounded to bf16 before the gain.
// nvcc: -arch=sm_90
#include "common.cuh"

struct alignas(8) Vector { nv_bfloat16 at[4]; };

KERNEL cu_rms_norm_bf16(const Vector *x, const Vector *gain, Vector *y, float epsilon) {
  __shared__ float partial[4];
  Vector v = x[blockIdx.x * 128 + threadIdx.x], g = gain[threadIdx.x];
  float squares = 0.f;
  UNROLL for (int i = 0; i < 4; i++) squares += float(v.at[i]) * float(v.at[i]);
  squares = warp_sum(squares);
  if (lane_id() == 0) partial[warp_id()] = squares;
  __syncthreads();
  float scale = rsqrtf((partial[0] + partial[1] + partial[2] + partial[3]) / 512 + epsilon);
  UNROLL for (int i = 0; i < 4; i++) v.at[i] = nv_bfloat16(float(v.at[i]) * scale) * g.at[i];
  y[blockIdx.x * 128 + threadIdx.x] = v;
}
