// A row of 256 summed in shared memory by atomics, or by a loop that cannot be unrolled.
#define KERNEL(name, tree, total)                                                                  \
  extern "C" __global__ void __launch_bounds__(256) name(float *y, const float *x) {               \
    __shared__ float sums[256];                                                                    \
    int t = threadIdx.x;                                                                           \
    float v = x[blockIdx.x * 256 + t];                                                             \
    sums[t] = v * v;                                                                               \
    __syncthreads();                                                                               \
    tree;                                                                                          \
    y[blockIdx.x * 256 + t] = v * rsqrtf((total) / 256 + 1e-5f);                                   \
  }

#define HALVING(last, join)                                                                        \
  for (int k = blockDim.x / 2; k >= last; k >>= 1) {                                               \
    if (t < k) sums[t] = join;                                                                     \
    __syncthreads();                                                                               \
  }

#define DOUBLING                                                                                   \
  for (int k = 1; k < blockDim.x; k *= 2) {                                                        \
    if (t % (2 * k) == 0) sums[t] += sums[t + k];                                                  \
    __syncthreads();                                                                               \
  }

#define ATOMIC(adds, term)                                                                         \
  if (t == 0) sums[0] = 0;                                                                         \
  __syncthreads();                                                                                 \
  if (adds) atomicAdd(sums, term);                                                                 \
  __syncthreads();

__device__ float warp_sum(float v) {
  for (int mask = 16; mask; mask /= 2) v += __shfl_xor_sync(~0u, v, mask);
  return v;
}

KERNEL(halving, HALVING(1, sums[t] + sums[t + k]), sums[0])
KERNEL(doubling, DOUBLING, sums[0])
KERNEL(ends_in_shuffles, HALVING(32, sums[t] + sums[t + k]), warp_sum(sums[t % 32]))
KERNEL(atomic, ATOMIC(true, v * v), sums[0])
KERNEL(atomic_for_each_warp, float part = warp_sum(v * v); ATOMIC(t % 32 == 0, part), sums[0])
KERNEL(atomic_lacks_a_warp, ATOMIC(t >= 32, v * v), sums[0])
KERNEL(stops_early, HALVING(2, sums[t] + sums[t + k]), sums[0])
KERNEL(takes_the_maximum, HALVING(1, fmaxf(sums[t], sums[t + k])), sums[0])
