// y = relu(x W1^T + b1) W2^T + b2 with e4m3 operands and f32 accumulators, 192 -> 384 -> 96.
//
// A block has eight warps, and each takes 16 rows. All matrices are row-major.
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

constexpr int INPUTS = 192, HIDDEN = 384, OUTPUTS = 96, WARPS = 8;

__device__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ uint32_t load_four(const __nv_fp8_e4m3 *first) {
  return *reinterpret_cast<const uint32_t *>(first);
}

__device__ uint32_t relu_to_fp8(float a, float b, float c, float d) {
  return __nv_fp8x4_e4m3(float4{fmaxf(a, 0), fmaxf(b, 0), fmaxf(c, 0), fmaxf(d, 0)}).__x;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
mlp_fp8(const __nv_fp8_e4m3 *__restrict__ x, const __nv_fp8_e4m3 *__restrict__ w1,
        const float *__restrict__ b1, const __nv_fp8_e4m3 *__restrict__ w2,
        const float *__restrict__ b2, half *__restrict__ y, int rows) {
  int group = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
  int row = (blockIdx.x * WARPS + threadIdx.x / 32) * 16 + group;

  uint32_t input[INPUTS / 32][4];
#pragma unroll
  for (int k = 0; k < INPUTS / 32; ++k)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      size_t source = min(row + i % 2 * 8, rows - 1);
      input[k][i] = load_four(x + source * INPUTS + 32 * k + i / 2 * 16 + 4 * quad);
    }

  float output[OUTPUTS / 8][4] = {};
#pragma unroll
  for (int chunk = 0; chunk < HIDDEN; chunk += 32) {
    // Hidden units are dealt out so that a lane ends up with the four that its next operand needs.
    float hidden[4][4];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      int first = chunk + n / 2 * 16 + n % 2 * 2;
      hidden[n][0] = hidden[n][2] = b1[first + 4 * quad];
      hidden[n][1] = hidden[n][3] = b1[first + 4 * quad + 1];
      const __nv_fp8_e4m3 *w = w1 + (first + group / 2 * 4 + group % 2) * INPUTS + 4 * quad;
#pragma unroll
      for (int k = 0; k < INPUTS / 32; ++k)
        mma(hidden[n], input[k], load_four(w + 32 * k), load_four(w + 32 * k + 16));
    }

    uint32_t active[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float *low = hidden[i / 2 * 2] + i % 2 * 2, *high = hidden[i / 2 * 2 + 1] + i % 2 * 2;
      active[i] = relu_to_fp8(low[0], low[1], high[0], high[1]);
    }

#pragma unroll
    for (int n = 0; n < OUTPUTS / 8; ++n) {
      const __nv_fp8_e4m3 *w = w2 + (8 * n + group) * HIDDEN + chunk + 4 * quad;
      mma(output[n], active, load_four(w), load_four(w + 16));
    }
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    if (row + 8 * r >= rows) break;
#pragma unroll
    for (int n = 0; n < OUTPUTS / 8; ++n) {
      int column = 8 * n + 2 * quad;
      *reinterpret_cast<half2 *>(y + size_t(row + 8 * r) * OUTPUTS + column) =
          __floats2half2_rn(output[n][2 * r] + b2[column], output[n][2 * r + 1] + b2[column + 1]);
    }
  }
}
