// Three products C = A B^T that skip 16x16 tiles. Each block is one warp and has its own matrices.
//
// A is M x K and B is N x K, both f16; C is M x N and f32. All are row-major.
#include <cuda_fp16.h>
#include <stdint.h>

__device__ uint32_t load_pair(const half *pair) {
  return *reinterpret_cast<const uint32_t *>(pair);
}

// Sizes count tiles. `keep(m, n, k)` says which tile products to form. A tile of C that gets none
// is not written.
template <int M, int N, int K, class Keep>
__device__ void multiply_tiles(const half *a, const half *b, float *c, Keep keep) {
  constexpr int depth = 16 * K, width = 16 * N;
  int group = threadIdx.x / 4, pair = threadIdx.x % 4 * 2;
  a += (size_t(blockIdx.x) * 16 * M + group) * depth + pair;
  b += (size_t(blockIdx.x) * 16 * N + group) * depth + pair;
  c += (size_t(blockIdx.x) * 16 * M + group) * width + pair;

  uint32_t left[M][K][4], right[2 * N][K][2];
#pragma unroll
  for (int k = 0; k < K; ++k) {
#pragma unroll
    for (int m = 0; m < M; ++m)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        left[m][k][i] = load_pair(a + (16 * m + i % 2 * 8) * depth + 16 * k + i / 2 * 8);
#pragma unroll
    for (int n = 0; n < 2 * N; ++n)
#pragma unroll
      for (int i = 0; i < 2; ++i) right[n][k][i] = load_pair(b + 8 * n * depth + 16 * k + 8 * i);
  }

  float sum[M][2 * N][4] = {};
  bool formed[M][2 * N] = {};
#pragma unroll
  for (int m = 0; m < M; ++m)
#pragma unroll
    for (int n = 0; n < 2 * N; ++n)
#pragma unroll
      for (int k = 0; k < K; ++k) {
        if (!keep(m, n / 2, k)) continue;
        formed[m][n] = true;
        float *d = sum[m][n];
        const uint32_t *x = left[m][k], *y = right[n][k];
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
      }

#pragma unroll
  for (int m = 0; m < M; ++m)
#pragma unroll
    for (int n = 0; n < 2 * N; ++n) {
      if (!formed[m][n]) continue;
      float *corner = c + 16 * m * width + 8 * n;
      *reinterpret_cast<float2 *>(corner) = {sum[m][n][0], sum[m][n][1]};
      *reinterpret_cast<float2 *>(corner + 8 * width) = {sum[m][n][2], sum[m][n][3]};
    }
}

// 96x32x96, where A is block-tridiagonal.
extern "C" __global__ void banded(const half *a, const half *b, float *c) {
  multiply_tiles<6, 2, 6>(a, b, c, [](int m, int, int k) { return m - k <= 1 && k - m <= 1; });
}

// 64x64x32 attention scores, without the tiles above the diagonal.
extern "C" __global__ void causal(const half *a, const half *b, float *c) {
  multiply_tiles<4, 4, 2>(a, b, c, [](int m, int n, int) { return n <= m; });
}

// 32x64x96, where B is pruned: byte n of the mask has a bit for each tile k that remains.
extern "C" __global__ void block_sparse(const half *a, const half *b, float *c) {
  constexpr uint32_t mask = 0x1926132D;
  multiply_tiles<2, 4, 6>(a, b, c, [](int, int n, int k) { return mask >> (8 * n + k) & 1; });
}
