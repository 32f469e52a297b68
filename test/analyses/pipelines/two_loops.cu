// nvcc -ptx -arch=sm_80 two_loops.cu
// Two pipelines through one ring, as in causal attention. Block 0 skips the first loop.
#include "../../kernels/cuda/pipeline.cuh"

DEVICE void run(float (&acc)[2][4][4], Stage *ring, const half *a, const half *b, int n, int k, int steps) {
  auto fetch = [&](int step) {
    Stage &stage = ring[step & 1];
    copy_tile<kTile, kDepth>(stage.a, a + blockIdx.y * kTile * k + step * kDepth, k);
    copy_tile<kDepth, kTile>(stage.b, b + step * kDepth * n, n);
    asm volatile("cp.async.commit_group;");
  };
  fetch(0);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    fetch(step + 1);
    wait_for_copies<1>();
    multiply(acc, load_fragments(ring[step & 1], 0));
    __syncthreads();
  }
  wait_for_copies<0>();
}

KERNEL __launch_bounds__(kThreads) two_loops(const half *a, const half *b, const half *c, float *out, int n, int k) {
  __shared__ __align__(128) Stage ring[2];
  float acc[2][4][4] = {};
  run(acc, ring, a, b, n, k, blockIdx.x);
  run(acc, ring, a, c, n, k, k / kDepth - 1);
  float sum = 0;
  UNROLL for (int e = 0; e < 32; e++) sum += acc[e / 16][e / 4 % 4][e % 4];
  out[(blockIdx.y * gridDim.x + blockIdx.x) * kThreads + threadIdx.x] = sum;
}
