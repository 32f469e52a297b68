// y = relu(x W^T + b) with f16 operands and f32 accumulators, written as kernels for Ampere are.
//
// A block of four warps takes 128x128 of y. It streams 32 of k at a time through three swizzled
// stages of shared memory, two tiles ahead. All matrices are row-major. n is a multiple of 128,
// and k of 32.
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int TILE = 128, DEPTH = 32, STAGES = 3, THREADS = 128;

struct Stage {
  half x[TILE * DEPTH], w[TILE * DEPTH];
};

// The shared address of 16 bytes of a row. The XOR spreads eight rows over all banks.
__device__ uint32_t swizzled(const half *tile, uint32_t row, uint32_t chunk) {
  return uint32_t(__cvta_generic_to_shared(tile)) + 64 * row + 16 * (chunk ^ row / 2 % 4);
}

// Starts the copy of a tile, with zeros for the rows past the end.
__device__ void copy(half *tile, const half *matrix, int first_row, int rows, int k) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    int row = 32 * i + threadIdx.x / 4, chunk = threadIdx.x % 4;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(swizzled(tile, row, chunk)),
                 "l"(matrix + (first_row + row) * k + 8 * chunk),
                 "r"(first_row + row < rows ? 16 : 0));
  }
}

__device__ void load(uint32_t (&r)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address));
}

__device__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

extern "C" __global__ void __launch_bounds__(THREADS)
linear(const half *__restrict__ x, const half *__restrict__ w, const float *__restrict__ bias,
       half *__restrict__ y, int m, int n, int k) {
  __shared__ __align__(128) Stage ring[STAGES];
  const int first_row = blockIdx.y * TILE, first_column = blockIdx.x * TILE;
  const int lane = threadIdx.x % 32, down = threadIdx.x / 64 * 64, across = threadIdx.x & 32 ? 64 : 0;
  auto fetch = [&](int step) {
    if (step * DEPTH < k) {
      copy(ring[step % STAGES].x, x + step * DEPTH, first_row, m, k);
      copy(ring[step % STAGES].w, w + step * DEPTH, first_column, n, k);
    }
    asm volatile("cp.async.commit_group;");
  };

  float sums[4][8][4] = {};
  fetch(0);
  fetch(1);
#pragma unroll 1
  for (int step = 0; step * DEPTH < k; ++step) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    fetch(step + 2);
    const Stage &stage = ring[step % STAGES];
#pragma unroll
    for (int chunk = 0; chunk < 4; chunk += 2) {
      uint32_t a[4][4], b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load(a[i], swizzled(stage.x, down + 16 * i + lane % 16, chunk + lane / 16));
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        load(b, swizzled(stage.w, across + 8 * j + lane % 16, chunk + lane / 16));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma(sums[i][j], a[i], b[0], b[2]);
          mma(sums[i][j + 1], a[i], b[1], b[3]);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = first_row + down + 8 * i + lane / 4;
    if (row >= m) continue;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int column = first_column + across + 8 * j + lane % 4 * 2;
      const float *pair = sums[i / 2][j] + i % 2 * 2;
      *reinterpret_cast<half2 *>(y + row * n + column) = __floats2half2_rn(
          fmaxf(pair[0] + bias[column], 0.0f), fmaxf(pair[1] + bias[column + 1], 0.0f));
    }
  }
}
