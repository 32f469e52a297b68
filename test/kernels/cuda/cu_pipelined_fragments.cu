// nvcc: -arch=sm_90
// A B with fragments loaded one step ahead, so that they cross the loop's back edge. The result
// leaves through stmatrix and a swizzled tile.
#include "pipeline.cuh"

KERNEL __launch_bounds__(kThreads) cu_pipelined_fragments(const half *a, const half *b, half *out, int n, int k) {
  __shared__ __align__(128) Stage ring[kStages];
  float acc[2][4][4] = {};
  UNROLL for (int step = 0; step < kStages - 1; step++) prefetch(ring, step, a, b, n, k);
  wait_for_copies<kStages - 2>();
  Fragments first = load_fragments(ring[0], 0);
#pragma unroll 1
  for (int step = 0; step * kDepth < k; step++) {
    Fragments second = load_fragments(ring[step % kStages], 1);
    multiply(acc, first);
    prefetch(ring, step + kStages - 1, a, b, n, k);
    wait_for_copies<kStages - 2>();
    first = load_fragments(ring[(step + 1) % kStages], 0);
    multiply(acc, second);
  }
  wait_for_copies<0>();

  half *result = (half *)ring;
  UNROLL for (int i = 0; i < 2; i++)
    UNROLL for (int j = 0; j < 4; j += 2) {
      FragA f = pack_a(acc[i][j], acc[i][j + 1]);
      uint32_t to = swizzled<kTile>(result, warp_row() + 16 * i + lane_id() % 16,
                                    warp_column() / 8 + j + lane_id() / 16);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to),
                   "r"(f.r[0]), "r"(f.r[1]), "r"(f.r[2]), "r"(f.r[3]) : "memory");
    }
  __syncthreads();
  UNROLL for (int i = 0; i < 4; i++) {
    int row = 16 * i + threadIdx.x / 8, chunk = threadIdx.x % 8;
    *(uint4 *)(out + (blockIdx.y * kTile + row) * n + blockIdx.x * kTile + 8 * chunk) =
        *(const uint4 *)(result + row * kTile + 8 * (chunk ^ row % 8));
  }
}
