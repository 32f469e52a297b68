// A ring of swizzled shared-memory stages for a 64x64 block tile, which four warps share two by two.
#pragma once
#include "common.cuh"

constexpr int kTile = 64, kDepth = 32, kStages = 3, kThreads = 128;

struct Stage { half a[kTile * kDepth], b[kDepth * kTile]; };
struct Fragments { FragA a[2]; FragB b[4]; };

// The shared address of a 16-byte chunk of a row. The XOR spreads eight rows over all banks.
template <int Columns> DEVICE uint32_t swizzled(const half *tile, int row, int chunk) {
  constexpr int kChunks = Columns / 8;
  chunk ^= row / (8 / kChunks) % kChunks;
  return (uint32_t)__cvta_generic_to_shared(tile) + 16 * (row * kChunks + chunk);
}

template <int Rows, int Columns> DEVICE void copy_tile(half *tile, const half *from, int stride) {
  UNROLL for (int i = 0; i < Rows * Columns / 8 / kThreads; i++) {
    unsigned n = i * kThreads + threadIdx.x, row = n / (Columns / 8), chunk = n % (Columns / 8);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(swizzled<Columns>(tile, row, chunk)),
                 "l"(from + row * stride + 8 * chunk));
  }
}

// Starts the copy of k-tile `step`, if there is one. A is M x K and B is K x N, both row-major.
DEVICE void prefetch(Stage *ring, int step, const half *a, const half *b, int n, int k) {
  if (step * kDepth < k) {
    Stage &stage = ring[step % kStages];
    copy_tile<kTile, kDepth>(stage.a, a + blockIdx.y * kTile * k + step * kDepth, k);
    copy_tile<kDepth, kTile>(stage.b, b + step * kDepth * n + blockIdx.x * kTile, n);
  }
  asm volatile("cp.async.commit_group;");
}

template <int Pending> DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

DEVICE int warp_row() { return threadIdx.x / 64 * 32; }
DEVICE int warp_column() { return threadIdx.x / 32 % 2 * 32; }

#define LDMATRIX(trans, r0, r1, r2, r3, address)                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(address))

// The warp's operands for the first or the second 16 of a stage's k.
DEVICE Fragments load_fragments(const Stage &stage, int second) {
  Fragments f;
  int row = lane_id() % 16, chunk = lane_id() / 16;
  UNROLL for (int i = 0; i < 2; i++)
    LDMATRIX("", f.a[i].r[0], f.a[i].r[1], f.a[i].r[2], f.a[i].r[3],
             swizzled<kDepth>(stage.a, warp_row() + 16 * i + row, 2 * second + chunk));
  UNROLL for (int j = 0; j < 4; j += 2)
    LDMATRIX(".trans", f.b[j].r[0], f.b[j].r[1], f.b[j + 1].r[0], f.b[j + 1].r[1],
             swizzled<kTile>(stage.b, 16 * second + row, warp_column() / 8 + j + chunk));
  return f;
}

DEVICE void multiply(float (&acc)[2][4][4], const Fragments &f) {
  UNROLL for (int i = 0; i < 2; i++)
    UNROLL for (int j = 0; j < 4; j++) mma(acc[i][j], f.a[i], f.b[j], (const half *)nullptr);
}
