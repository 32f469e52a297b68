// Arithmetic that compilers cut into pieces. Every kernel takes the same arguments and one warp.
#include <cstdint>

#define KERNEL(name) extern "C" __global__ void name(float *y, const float *x, const uint4 *w, int n)
#define UNROLL _Pragma("unroll")

// A 16x16 result, accumulated in a loop.
__device__ void gemm(float (&d)[2][4], const uint4 *w, int n) {
#pragma unroll 1
  for (int k = 0; k < n / 4; k++) {
    uint4 a = w[64 * k + threadIdx.x], b = w[64 * k + 32 + threadIdx.x];
    UNROLL for (int j = 0; j < 2; j++)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
          " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
          : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(j ? b.z : b.x), "r"(j ? b.w : b.y));
  }
}

#define EACH_ELEMENT(statement)                                                                    \
  UNROLL for (int j = 0; j < 2; j++) UNROLL for (int e = 0; e < 4; e++) {                          \
    int row = threadIdx.x / 4 + e / 2 * 8, column = 8 * j + threadIdx.x % 4 * 2 + e % 2;           \
    statement;                                                                                     \
  }

__device__ float gelu(float v) { return v / 2 * (1 + erff(v * 0.70710678f)); }

KERNEL(guarded_stores) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(if (row < n && column < n) y[16 * row + column] = gelu(d[j][e]))
}

KERNEL(through_shared_memory) {
  __shared__ float staged[256];
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(staged[16 * row + column] = d[j][e])
  __syncwarp();
  UNROLL for (int i = threadIdx.x, step = 0; step < 8; step++, i += 32)
    if (i / 16 < n) y[i] = fmaxf(staged[i] * 0.25f, 0);
}

KERNEL(bias) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(d[j][e] += x[column])
  EACH_ELEMENT(y[16 * row + column] = d[j][e])
}

KERNEL(residual) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(d[j][e] += x[16 * row + column])
  EACH_ELEMENT(y[16 * row + column] = d[j][e])
}

// y may overlap x, so each load waits for the store before it.
KERNEL(load_after_store) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(y[16 * row + column] = fmaxf(d[j][e] + x[16 * row + column], 0))
}

// nvcc converts before the join with the path that skips the loop, and scales after it.
KERNEL(converted_before_stores) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(y[16 * row + column] = __float_as_int(d[j][e]) * x[row] * x[16 + column])
}

KERNEL(alpha_and_beta) {
  float d[2][4] = {}, alpha = x[0], beta = x[1];
  gemm(d, w, n);
  EACH_ELEMENT(y[16 * row + column] = alpha * d[j][e] + beta * y[16 * row + column])
}

// Integers that are positions are not quantised data.
KERNEL(distance_penalty) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(y[16 * row + column] = d[j][e] - abs(row - column + n))
}

KERNEL(halves) {
  float d[2][4] = {};
  gemm(d, w, n);
  UNROLL for (int e = 0; e < 4; e++) y[4 * threadIdx.x + e] = d[0][e] - d[1][e];
}

KERNEL(select_in_sum) {
  float d[2][4] = {};
  gemm(d, w, n);
  EACH_ELEMENT(y[16 * row + column] = fmaf(d[j][e], 3, d[j][e] > 1 ? 5 : 7))
}

// The sum across lanes is written as CUB writes it.
KERNEL(guarded_shuffles) {
  float v = x[threadIdx.x], sum = __fmul_rn(v, v) + x[threadIdx.x + 32] * x[threadIdx.x + 32];
  UNROLL for (int offset = 1; offset < 32; offset *= 2)
    asm volatile("{.reg .f32 t; .reg .pred p; shfl.sync.down.b32 t|p, %0, %1, 31, -1;"
                 "@p add.f32 t, t, %0; mov.f32 %0, t;}" : "+f"(sum) : "r"(offset));
  y[threadIdx.x] = v * rsqrtf(__shfl_sync(~0u, sum, 0) / 64 + 1e-5f);
  y[threadIdx.x + 32] = sum;
}

KERNEL(welford) {
  float count = 0, mean = 0, squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < 16 * n; i += 32) {
    float delta = x[i] - mean;
    mean += delta / ++count;
    squares += delta * (x[i] - mean);
  }
  UNROLL for (int offset = 16; offset; offset /= 2) {
    float other = __shfl_down_sync(~0u, count, offset);
    float delta = __shfl_down_sync(~0u, mean, offset) - mean, share = other / (count + other);
    squares += __shfl_down_sync(~0u, squares, offset) + delta * delta * count * share;
    mean += delta * share, count += other;
  }
  float scale = __shfl_sync(~0u, rsqrtf(squares / count), 0);
  y[threadIdx.x] = (x[threadIdx.x] - __shfl_sync(~0u, mean, 0)) * scale;
}

// The sum is stored too long before it is read for the search to find it.
KERNEL(far_apart) {
  __shared__ volatile float slots[128];
  float e = __expf(x[threadIdx.x]), sum = e;
  UNROLL for (int mask = 16; mask; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask);
  slots[0] = sum;
  UNROLL for (int i = 1; i < 128; i++) slots[i] = i;
  __syncwarp();
  y[threadIdx.x] = e / slots[0];
}
