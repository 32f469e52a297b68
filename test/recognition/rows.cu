// Norms and softmaxes, right and wrong. test_styles.py says what each must be read as.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
#define UNROLL _Pragma("unroll")
#define MINE (blockIdx.x * 32 + threadIdx.x)

template <int Lanes = 32> __device__ float sum_of(float v) {
  UNROLL for (int mask = Lanes / 2; mask; mask /= 2) v += __shfl_xor_sync(~0u, v, mask);
  return v;
}

template <int Lanes = 32> __device__ float max_of(float v) {
  UNROLL for (int mask = Lanes / 2; mask; mask /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, mask));
  return v;
}

#define NORM(name, expression)                                                                     \
  KERNEL name(float *y, const float *x, int pitch, float epsilon) {                                \
    float v = x[blockIdx.x * pitch + threadIdx.x];                                                 \
    y[MINE] = expression;                                                                          \
  }

NORM(epsilon_inside, v * rsqrtf(sum_of(v * v) / 32 + 1e-3f))
NORM(epsilon_outside, v / (sqrtf(sum_of(v * v) / 32) + 1e-3f))
NORM(epsilon_after_a_factor, v / (sqrtf(sum_of(v * v)) * 0.17677669f + 1e-3f))
NORM(epsilon_as_parameter, v / (sqrtf(sum_of(v * v) / 32) + epsilon))
NORM(floor_inside, v * rsqrtf(fmaxf(sum_of(v * v), 1e-3f)))
NORM(floor_outside, v / fmaxf(sqrtf(sum_of(v * v)), 1e-3f))
NORM(no_epsilon, v * rsqrtf(sum_of(v * v) / pitch))
NORM(norm_of_heads, v * rsqrtf(sum_of<16>(v * v) / 16 + epsilon))
NORM(norm_of_heads_or_half, v * rsqrtf(sum_of<16>(v * v) / pitch + epsilon))
NORM(l2_norm_of_heads, v * rsqrtf(sum_of<16>(v * v) + epsilon))
NORM(softmax_of_heads, __expf(v - max_of<8>(v)) / sum_of<8>(__expf(v - max_of<8>(v))))
NORM(maximum_of_half, __expf(v - max_of<16>(v)) / sum_of(__expf(v - max_of<16>(v))))

#define LAYER_NORM(name, mean, count)                                                              \
  KERNEL name(float2 *y, const float2 *x) {                                                        \
    float2 v = x[MINE];                                                                            \
    float m = mean, a = v.x - m, b = v.y - m;                                                      \
    float scale = rsqrtf(sum_of(a * a + b * b) / count + 1e-5f);                                   \
    y[MINE] = {a * scale, b * scale};                                                              \
  }

LAYER_NORM(unbiased, sum_of(v.x + v.y) / 64, 63)
LAYER_NORM(mean_too_large, sum_of(v.x + v.y) / 32, 64)
LAYER_NORM(mean_of_even, sum_of(v.x) / 64, 64)
LAYER_NORM(mean_of_half, sum_of<16>(v.x + v.y) / 64, 64)

KERNEL cached_in_shared_memory(float *y, const float *x, int n) {
  extern __shared__ float row[];
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum += row[i] = x[i];
  float mean = sum_of(sum) / n;
  for (int i = threadIdx.x; i < n; i += 32) squares += (row[i] - mean) * (row[i] - mean);
  float scale = rsqrtf(sum_of(squares) / n + 1e-5f);
  for (int i = threadIdx.x; i < n; i += 32) y[i] = (row[i] - mean) * scale;
}

template <int Lanes, bool Both> __device__ void online(float2 *y, const float2 *x, int n) {
  float top = -INFINITY, sum = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) {
    float higher = fmaxf(top, max_of<Lanes>(Both ? fmaxf(x[i].x, x[i].y) : x[i].x));
    sum = sum * __expf(top - higher) + (__expf(x[i].x - higher) + __expf(x[i].y - higher));
    top = higher;
  }
  y[MINE].x = __expf(x[MINE].x - top) / sum_of(sum);
}

KERNEL online_whole(float2 *y, const float2 *x, int n) { online<32, true>(y, x, n); }
KERNEL online_maximum_of_half(float2 *y, const float2 *x, int n) { online<16, true>(y, x, n); }
KERNEL online_maximum_of_even(float2 *y, const float2 *x, int n) { online<32, false>(y, x, n); }

// Each lane has its own maximum, and sums are rescaled as they meet.
KERNEL online_pairs(float *y, const float *x, int n) {
  float top = -INFINITY, sum = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) {
    float higher = fmaxf(top, x[i]);
    sum = sum * __expf(top - higher) + __expf(x[i] - higher), top = higher;
  }
  float highest = max_of(top);
  y[MINE] = __expf(x[MINE] - highest) / sum_of(sum * __expf(top - highest));
}

enum Merge { STEP, SHARES, QUOTIENT, NO_DISTANCE };

struct Moments {
  float count, mean, squares;

  template <Merge How> __device__ void add(float x) {
    float delta = x - mean;
    count += 1;
    mean += How == SHARES ? delta * (1 / count) : delta / count;
    squares += delta * (x - mean);
  }

  template <Merge How> __device__ void merge(float n, float m, float s) {
    float total = count + n, delta = m - mean;
    if (How == SHARES) {
      float inverse = 1 / total, mine = count * inverse, theirs = n * inverse;
      mean = total > 0 ? mine * mean + theirs * m : 0;
      squares = total > 0 ? squares + s + delta * delta * count * theirs : 0;
    } else if (How == QUOTIENT) {
      mean = (count * mean + n * m) / total;
      squares += s + delta * delta * count * n / total;
    } else {
      float share = total == 0 ? 0 : n / total;
      mean += delta * share;
      squares += How == NO_DISTANCE ? s : s + delta * delta * count * share;
    }
    count = total;
  }

  template <Merge How, int Lanes> __device__ void merge_lanes() {
    UNROLL for (int mask = Lanes / 2; mask; mask /= 2)
      merge<How>(__shfl_xor_sync(~0u, count, mask), __shfl_xor_sync(~0u, mean, mask),
                 __shfl_xor_sync(~0u, squares, mask));
  }
};

template <Merge How, int Lanes = 32> __device__ void welford(float *y, const float *x, int n) {
  Moments m = {};
  x += blockIdx.x * n, y += blockIdx.x * n;
#pragma unroll 2
  for (int i = threadIdx.x; i < n; i += 32) m.add<How>(x[i]);
  m.merge_lanes<How, Lanes>();
  float scale = rsqrtf(m.squares / m.count + 1e-5f);
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) y[i] = (x[i] - m.mean) * scale;
}

KERNEL welford_by_steps(float *y, const float *x, int n) { welford<STEP>(y, x, n); }
KERNEL welford_by_shares(float *y, const float *x, int n) { welford<SHARES>(y, x, n); }
KERNEL welford_by_quotient(float *y, const float *x, int n) { welford<QUOTIENT>(y, x, n); }
KERNEL welford_no_distance(float *y, const float *x, int n) { welford<NO_DISTANCE>(y, x, n); }

template <int Lanes> __device__ void welford_of_128(float4 *y, const float4 *x) {
  Moments m = {};
  float4 v = x[MINE];
  m.add<STEP>(v.x), m.add<STEP>(v.y), m.add<STEP>(v.z), m.add<STEP>(v.w);
  m.merge_lanes<STEP, Lanes>();
  float s = rsqrtf(m.squares / 128 + 1e-5f);
  y[MINE] = {(v.x - m.mean) * s, (v.y - m.mean) * s, (v.z - m.mean) * s, (v.w - m.mean) * s};
}

KERNEL welford_unrolled(float4 *y, const float4 *x) { welford_of_128<32>(y, x); }
KERNEL welford_of_half(float4 *y, const float4 *x) { welford_of_128<16>(y, x); }

KERNEL welford_only_merges(float *y, const float *x) {
  Moments m = {1, x[MINE], 0};
  m.merge_lanes<STEP, 32>();
  y[MINE] = (x[MINE] - m.mean) * rsqrtf(m.squares / 32 + 1e-5f);
}

// The number of warps is taken in floats, and the row is kept in shared memory as pairs.
__device__ float block_sum(float v) {
  __shared__ float sums[32];
  v = sum_of(v);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = v;
  __syncthreads();
  v = sum_of(threadIdx.x < blockDim.x / 32.f ? sums[threadIdx.x % 32] : 0);
  if (threadIdx.x == 0) sums[31] = v;
  __syncthreads();
  return sums[31];
}

KERNEL cached_as_pairs(float *y, const half2 *x, int n) {
  __shared__ half2 row[256];
  float sum = 0, squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) {
    half2 pair = row[i] = x[blockIdx.x * n + i];
    sum += __low2float(pair) + __high2float(pair);
  }
  float mean = block_sum(sum) / n / 2;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) {
    float a = __low2float(row[i]) - mean, b = __high2float(row[i]) - mean;
    squares += a * a + b * b;
  }
  float scale = rsqrtf(block_sum(squares) / n / 2 + 1e-5f);
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) y[blockIdx.x * n + i] = (__low2float(row[i]) - mean) * scale;
}

// Only the lanes that have a neighbour take its value, by one select.
template <int Widest> __device__ void guarded_softmax(float *y, const float *x) {
  float top = x[MINE];
  UNROLL for (int offset = 1; offset <= Widest; offset *= 2) {
    float other = __shfl_down_sync(~0u, top, offset);
    top = (threadIdx.x + offset < 32) & (top < other) ? other : top;
  }
  float e = __expf(x[MINE] - __shfl_sync(~0u, top, 0));
  y[MINE] = e / sum_of(e);
}

KERNEL guarded_maximum(float *y, const float *x) { guarded_softmax<16>(y, x); }
KERNEL guarded_maximum_of_half(float *y, const float *x) { guarded_softmax<8>(y, x); }
