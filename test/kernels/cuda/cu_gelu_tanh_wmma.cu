// nvcuda::wmma, a scale, then GELU through the library's tanhf.
// nvcc: -arch=sm_80
#include "common.cuh"

#include <mma.h>
using namespace nvcuda::wmma;

KERNEL cu_gelu_tanh_wmma(const half *a, const half *b, float *out, float alpha) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a_tile;
  fragment<matrix_b, 16, 16, 16, half, col_major> b_tile;
  fragment<accumulator, 16, 16, 16, float> acc;
  fill_fragment(acc, 0.f);
  UNROLL for (int k = 0; k < 32; k += 16) {
    load_matrix_sync(a_tile, a + blockIdx.x * 512 + k, 32);
    load_matrix_sync(b_tile, b + k, 32);
    mma_sync(acc, a_tile, b_tile, acc);
  }
  UNROLL for (int i = 0; i < acc.num_elements; i++) {
    float x = alpha * acc.x[i];
    acc.x[i] = 0.5f * x * (1.f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
  }
  store_matrix_sync(out + blockIdx.x * 256, acc, 16, mem_row_major);
}
