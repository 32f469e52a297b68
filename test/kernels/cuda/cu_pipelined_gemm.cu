// nvcc: -arch=sm_80
// relu(A B), with cp.async two k-tiles ahead and ldmatrix through an XOR swizzle.
#include "pipeline.cuh"

KERNEL __launch_bounds__(kThreads) cu_pipelined_gemm(const half *a, const half *b, float *out, int n, int k) {
  __shared__ __align__(128) Stage ring[kStages];
  float acc[2][4][4] = {};
  UNROLL for (int step = 0; step < kStages - 1; step++) prefetch(ring, step, a, b, n, k);
#pragma unroll 1
  for (int step = 0; step * kDepth < k; step++) {
    wait_for_copies<kStages - 2>();
    prefetch(ring, step + kStages - 1, a, b, n, k);
    UNROLL for (int second = 0; second < 2; second++)
      multiply(acc, load_fragments(ring[step % kStages], second));
  }
  out += (blockIdx.y * kTile + warp_row()) * n + blockIdx.x * kTile + warp_column();
  UNROLL for (int i = 0; i < 2; i++)
    UNROLL for (int e = 0; e < 4; e += 2)
      UNROLL for (int j = 0; j < 4; j++)
        *(float2 *)(out + (16 * i + acc_row(e)) * n + acc_col(j, e)) = {
            fmaxf(acc[i][j][e], 0.0f), fmaxf(acc[i][j][e + 1], 0.0f)};
}
