// Kernels that differ from their fixed twins by one bug. test_twins.py reads the arguments of TWINS:
// the kind of finding, the grid, the block and the cluster. `// here` marks the lines to blame.
// x holds 8192 numbers between 1 and 2; y and work start as zeros; n is 20.
#include <cuda_fp16.h>
#include <math_constants.h>

#define PARAMETERS float *x, float *y, unsigned *work, int n
#define TWINS(name, kind, grid, block, cluster)                                               \
  template <bool BUG> __device__ __forceinline__ void name(PARAMETERS, unsigned t, size_t b); \
  extern "C" __global__ void name##_bug(PARAMETERS) { name<true>(x, y, work, n, threadIdx.x, blockIdx.x); }    \
  extern "C" __global__ void name##_fixed(PARAMETERS) { name<false>(x, y, work, n, threadIdx.x, blockIdx.x); } \
  template <bool BUG> __device__ __forceinline__ void name(PARAMETERS, unsigned t, size_t b)

#define PTX(text, ...) asm volatile(text : : __VA_ARGS__ : "memory")
#define SHARED(pointer) unsigned(__cvta_generic_to_shared(pointer))
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;")
#define WAIT(barrier, parity) \
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", "r"(SHARED(barrier)), "r"(parity))

// d += a b for a 64 x 16 matrix A of ones, and a 16 x 8 matrix B in shared memory.
__device__ __forceinline__ float warpgroup_product(const __half *tile) {
  float d[4] = {};
  unsigned long long descriptor = SHARED(tile) >> 4 | 8ull << 16 | 16ull << 32;
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(0x3c003c00), "l"(descriptor) : "memory");
  return d[0] + d[1] + d[2] + d[3];
}
