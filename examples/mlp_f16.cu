// y = gelu(x W1^T + b1) W2^T + b2 with f16 operands and f32 accumulators, 128 -> 512 -> 128.
//
// A block has four warps, and each takes 16 rows. All matrices are row-major.
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int WIDTH = 128, HIDDEN = 512, CHUNK = 64, WARPS = 4;

__device__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ uint32_t load_pair(const half *pair) {
  return *reinterpret_cast<const uint32_t *>(pair);
}

__device__ uint32_t to_halves(float low, float high) {
  half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<uint32_t &>(pair);
}

__device__ float gelu(float x) {
  return 0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
mlp_f16(const half *__restrict__ x, const half *__restrict__ w1, const float *__restrict__ b1,
        const half *__restrict__ w2, const float *__restrict__ b2, half *__restrict__ y, int rows) {
  int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  int row = (blockIdx.x * WARPS + threadIdx.x / 32) * 16 + group;

  uint32_t input[WIDTH / 16][4];
#pragma unroll
  for (int k = 0; k < WIDTH / 16; ++k)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      size_t source = min(row + i % 2 * 8, rows - 1);
      input[k][i] = load_pair(x + source * WIDTH + 16 * k + i / 2 * 8 + pair);
    }

  float output[WIDTH / 8][4];
#pragma unroll
  for (int n = 0; n < WIDTH / 8; ++n)
#pragma unroll
    for (int i = 0; i < 4; ++i) output[n][i] = b2[8 * n + pair + i % 2];

#pragma unroll 1
  for (int chunk = 0; chunk < HIDDEN; chunk += CHUNK) {
    float hidden[CHUNK / 8][4] = {};
#pragma unroll
    for (int k = 0; k < WIDTH / 16; ++k)
#pragma unroll
      for (int n = 0; n < CHUNK / 8; ++n) {
        const half *w = w1 + (chunk + 8 * n + group) * WIDTH + 16 * k + pair;
        mma(hidden[n], input[k], load_pair(w), load_pair(w + 8));
      }

    uint32_t active[CHUNK / 16][4];
#pragma unroll
    for (int n = 0; n < CHUNK / 8; ++n) {
      float2 bias = *reinterpret_cast<const float2 *>(b1 + chunk + 8 * n + pair);
#pragma unroll
      for (int r = 0; r < 2; ++r)
        active[n / 2][n % 2 * 2 + r] =
            to_halves(gelu(hidden[n][2 * r] + bias.x), gelu(hidden[n][2 * r + 1] + bias.y));
    }

#pragma unroll
    for (int k = 0; k < CHUNK / 16; ++k)
#pragma unroll
      for (int n = 0; n < WIDTH / 8; ++n) {
        const half *w = w2 + (8 * n + group) * HIDDEN + chunk + 16 * k + pair;
        mma(output[n], active[k], load_pair(w), load_pair(w + 8));
      }
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    if (row + 8 * r >= rows) break;
#pragma unroll
    for (int n = 0; n < WIDTH / 8; ++n)
      *reinterpret_cast<uint32_t *>(y + size_t(row + 8 * r) * WIDTH + 8 * n + pair) =
          to_halves(output[n][2 * r], output[n][2 * r + 1]);
  }
}
