// Idioms as libraries and tutorials write them. A kernel's name, up to `__`, is the idiom that it
// must get, or `none`. The labels are model-labelled.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
#define UNROLL _Pragma("unroll")
#define MINE (blockIdx.x * 32 + threadIdx.x)

template <int Widest = 16, class T> __device__ T warp_sum(T v) {
  UNROLL for (int mask = Widest; mask; mask /= 2) v = v + __shfl_xor_sync(~0u, v, mask);
  return v;
}

__device__ float warp_max(float v) {
  UNROLL for (int mask = 16; mask; mask /= 2) {
    float other = __shfl_xor_sync(~0u, v, mask);
    v = v < other ? other : v;
  }
  return v;
}

// `warpSize` is no constant to nvcc, so this stays a loop.
__device__ float sum_in_first_lane(float v) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2) v += __shfl_down_sync(~0u, v, offset);
  return v;
}

__device__ float guarded_sum_in_first_lane(float v) {
  UNROLL for (int offset = 1; offset < 32; offset *= 2)
    asm volatile("{.reg .f32 t; .reg .pred p; shfl.sync.down.b32 t|p, %0, %1, 31, -1;"
                 "@p add.f32 %0, %0, t;}" : "+f"(v) : "r"(offset));
  return v;
}

KERNEL softmax__shuffle_loop(float *y, const float *x) {
  float e = __expf(x[MINE] - warp_max(x[MINE]));
  y[MINE] = e / __shfl_sync(~0u, sum_in_first_lane(e), 0);
}

KERNEL softmax__shared_tree(float *y, const float *x) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  float e = sums[t] = expf(x[blockIdx.x * 256 + t]);
  UNROLL for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (t < half) sums[t] += sums[t + half];
  }
  __syncthreads();
  y[blockIdx.x * 256 + t] = e / sums[0];
}

KERNEL softmax__stored_and_reloaded(float *y, const float *x, int n) {
  x += MINE * n, y += MINE * n;
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += y[i] = expf(x[i]);
  for (int i = 0; i < n; ++i) y[i] /= sum;
}

KERNEL softmax__bf16_through_fma(nv_bfloat16 *y, const nv_bfloat16 *x) {
  nv_bfloat16 e = hexp(x[MINE]);
  y[MINE] = e / warp_sum(e);
}

KERNEL online_softmax__two_loops(float *y, const float *x, int n) {
  float top = -INFINITY, sum = 0;
  for (int i = 0; i < n; ++i) {
    float higher = fmaxf(top, x[MINE * n + i]);
    sum = sum * expf(top - higher) + expf(x[MINE * n + i] - higher);
    top = higher;
  }
  for (int i = 0; i < n; ++i) y[MINE * n + i] = expf(x[MINE * n + i] - top) / sum;
}

KERNEL rms_norm__first_thread_finishes(half *y, const half *x, int n) {
  __shared__ float partial[4], scale;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 128) sum += float(x[i]) * float(x[i]);
  sum = guarded_sum_in_first_lane(sum);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) scale = rsqrtf((sum + partial[1] + partial[2] + partial[3]) / n + 1e-6f);
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += 128) y[i] = float(x[i]) * scale;
}

KERNEL layer_norm__mean_scaled_apart(float *y, const float *x) {
  float v = x[MINE], mean = warp_sum(v) / 32;
  float scale = rsqrtf(warp_sum(v * v) / 32 - mean * mean + 1e-6f);
  y[MINE] = v * scale - mean * scale;
}

KERNEL none__mean_not_subtracted(float *y, const float *x) {
  float v = x[MINE], centred = v - warp_sum(v) / 32;
  y[MINE] = v * rsqrtf(warp_sum(centred * centred) / 32 + 1e-6f);
}

KERNEL none__sum_narrower_than_maximum(float *y, const float *x) {
  float e = expf(x[MINE] - warp_max(x[MINE]));
  y[MINE] = e / warp_sum<8>(e);
}

KERNEL none__sum_narrower_than_divisor(float *y, const float *x) {
  y[MINE] = x[MINE] * rsqrtf(warp_sum<8>(x[MINE] * x[MINE]) / 32);
}

KERNEL none__sum_not_broadcast(float *y, const float *x) {
  float e = expf(x[MINE]);
  y[MINE] = e / sum_in_first_lane(e);
}

KERNEL none__sum_of_next_row(float *y, const float *x) {
  y[MINE] = expf(x[MINE]) / warp_sum(expf(x[MINE + 32]));
}

KERNEL none__maximum_only_below(float *y, const float *x) {
  y[MINE] = expf(x[MINE]) / warp_sum(expf(x[MINE] - warp_max(x[MINE])));
}

#define ELEMENTWISE(name, T, expression)                                                           \
  KERNEL name(T *y, const T *first, const T *second) {                                             \
    T x = first[MINE], u = second[MINE];                                                           \
    y[MINE] = expression;                                                                          \
  }

ELEMENTWISE(gelu_erf__normcdf, float, x * normcdff(x) + u)
ELEMENTWISE(gelu_erf__gated, float, u * x * 0.5f * (1 + erff(x / sqrtf(2.0f))))
ELEMENTWISE(gelu_tanh__as_sigmoid, float, x / (1 + expf(-1.5957691f * (x + 0.044715f * x * x * x))))
ELEMENTWISE(gelu_tanh__half, half,
            half(0.5f) * x * (half(1) + htanh(half(0.79788f) * (x + half(0.044715f) * x * x * x))))
ELEMENTWISE(silu__gate_first, float, u * x * (1 / (1 + __expf(-x))))
ELEMENTWISE(sigmoid__two_branches, float, x >= 0 ? 1 / (1 + expf(-x)) : expf(x) / (1 + expf(x)))
ELEMENTWISE(sigmoid__as_divisor, float, u / (1 + expf(-x)))
ELEMENTWISE(relu__in_fma, half2, __hfma2_relu(x, u, u))
ELEMENTWISE(relu__by_mask, half2, x * __hgt2(x, half2(0, 0)))
ELEMENTWISE(relu6__ceiling_first, float, fmaxf(fminf(x, 6), 0))
ELEMENTWISE(relu6__by_selects, half, x < half(0) ? half(0) : x > half(6) ? half(6) : x)
ELEMENTWISE(leaky_relu__by_maximum, float, fmaxf(x + u, 0.2f * (x + u)))
ELEMENTWISE(leaky_relu__by_factor, nv_bfloat16, x * nv_bfloat16(x > nv_bfloat16(0) ? 1 : 0.01f))
ELEMENTWISE(leaky_relu__by_sum, float, fmaxf(x, 0) + 0.1f * fminf(x, 0))
ELEMENTWISE(none__clamp, float, fmaxf(fminf(x, 2), 0))
ELEMENTWISE(none__hard_sigmoid, float, fminf(fmaxf(x + 3, 0), 6) / 6)
ELEMENTWISE(none__swish, float, x / (1 + expf(-1.8f * x)))
ELEMENTWISE(none__elu, float, x > 0 ? x : expm1f(x))
ELEMENTWISE(none__tanh, float, 2 / (1 + expf(-2 * x)) - 1)
ELEMENTWISE(quick_gelu__divided, float, x / (1 + expf(-1.702f * x)))
ELEMENTWISE(none__softplus, float, fmaxf(x, 0) + log1pf(expf(-fabsf(x))))
ELEMENTWISE(none__hard_swish, float, x * fminf(fmaxf(x + 3, 0), 6) / 6)
ELEMENTWISE(none__floor_of_epsilon, float, fmaxf(x, 1e-10f))
ELEMENTWISE(none__small_threshold, float, x > 0.01f ? x : 0)
ELEMENTWISE(none__parametric_relu, float, fmaxf(x, 0) + u * fminf(x, 0))
ELEMENTWISE(none__guarded_root, float, sqrtf(fmaxf(x, 0)))

KERNEL leaky_relu__slope_as_parameter(float *y, const float *x, float slope) {
  y[MINE] = x[MINE] > 0 ? x[MINE] : slope * x[MINE];
}
