// SiLU of one half of a bf16 row times the other half, with expf and a division.
// nvcc: -arch=sm_80
#include "common.cuh"

KERNEL cu_silu_gate(const nv_bfloat16 *x, nv_bfloat16 *y, int width) {
  const nv_bfloat16 *row = x + blockIdx.x * 2 * width;
  for (int c = threadIdx.x; c < width; c += blockDim.x) {
    float gate = row[c];
    y[blockIdx.x * width + c] = nv_bfloat16(gate / (1.f + expf(-gate))) * row[width + c];
  }
}
