// Scores pass through shared memory, and two lanes fold each row into its running maximum.
// That the loop runs decides the mask of some scores, and not of others.
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void wmma_attention(const half* q, const half* k, const half* v, float* out, int n) {
  __shared__ __align__(32) float scores[16][16], sums[16][16];
  __shared__ __align__(32) half weights[16][16];
  int row = threadIdx.x / 2, first = threadIdx.x % 2 * 8;
  fragment<matrix_a, 16, 16, 16, half, row_major> queries, p;
  fragment<matrix_b, 16, 16, 16, half, col_major> keys;
  fragment<matrix_b, 16, 16, 16, half, row_major> values;
  fragment<accumulator, 16, 16, 16, float> product;
  load_matrix_sync(queries, q + 256 * blockIdx.x, 16);
  for (int j = 0; j < 8; ++j) sums[row][first + j] = 0;
  float top = -INFINITY, total = 0;
#pragma unroll 1
  for (int start = 0; start < n; start += 16) {
    load_matrix_sync(keys, k + 16 * start, 16);
    fill_fragment(product, 0);
    mma_sync(product, queries, keys, product);
    store_matrix_sync(scores[0], product, 16, mem_row_major);
    __syncwarp();
    float next = top, part = 0, own[8];
    for (int j = 0; j < 8; ++j) {
      float score = 0.25f * scores[row][first + j];
      next = fmaxf(next, own[j] = start + first + j < n ? score : -INFINITY);
    }
    next = fmaxf(next, __shfl_xor_sync(~0u, next, 1));
    float fade = __expf(top - next);
    for (int j = 0; j < 8; ++j) {
      float weight = __expf(own[j] - next);
      part += weight, weights[row][first + j] = weight, sums[row][first + j] *= fade;
    }
    total = total * fade + (part + __shfl_xor_sync(~0u, part, 1)), top = next;
    __syncwarp();
    load_matrix_sync(p, weights[0], 16);
    load_matrix_sync(values, v + 16 * start, 16);
    load_matrix_sync(product, sums[0], 16, mem_row_major);
    mma_sync(product, p, values, product);
    store_matrix_sync(sums[0], product, 16, mem_row_major);
    __syncwarp();
  }
  for (int j = 0; j < 8; ++j) out[256 * blockIdx.x + 16 * row + first + j] = sums[row][first + j] / total;
}
