// Phase 8 of enc4: one step of 32 along k for the values, a 96x32 tile in each warp.
#include "phase_8.cuh"

__device__ void phase_8_body(const phase_8_in &in, phase_8_out &out) {
#pragma unroll
  for (int row = 0; row < 6; ++row) {
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const uint32_t *a = in.a[row], *b = in.b[column], *c = in.c[4 * row + column];
      uint32_t *d = out.d[4 * row + column];
      asm("mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16"
          " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%8, %9};"
          : "=r"(d[0]), "=r"(d[1])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(c[0]), "r"(c[1]));
    }
  }
}
