// Per-warp matrix tiles for mma.sync on e4m3 operands with f16 accumulators.
//
// With g = lane / 4 and t = lane % 4, register r of an accumulator fragment holds columns 2t and
// 2t + 1 of row g + 8r. Packing four such fragments into an operand puts column 16h + 8j + 2t + i
// at k = 16h + 4t + 2j + i. Weights and stored activations use that same order within each 32.
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>

#define INLINE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Sizes count fragments: M of 16 rows, N of 8 columns, K of 32 steps.
template <int M, int N> struct Tile { half2 at[M][N][2]; };
template <int M, int K> struct OperandA { uint4 at[M][K]; };
template <int N, int K> struct OperandB { uint2 at[N][K]; };

struct __align__(4) HalfPair { half low, high; };

INLINE uint32_t bits(half2 value) { return reinterpret_cast<uint32_t &>(value); }
INLINE half2 from_bits(uint32_t value) { return reinterpret_cast<half2 &>(value); }

INLINE uint32_t lane_id() {
  uint32_t lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

INLINE void mma(half2 (&c)[2], uint4 a, uint2 b) {
  uint32_t d0, d1;
  asm volatile("mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16 {%0, %1},\n"
               "{%2, %3, %4, %5},\n"
               "{%6, %7},\n"
               "{%8, %9};\n"
               : "=r"(d0), "=r"(d1)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(bits(c[0])),
                 "r"(bits(c[1])));
  c[0] = from_bits(d0);
  c[1] = from_bits(d1);
}

// c += a b
template <int M, int N, int K>
INLINE void multiply(Tile<M, N> &c, const OperandA<M, K> &a, const OperandB<N, K> &b) {
  UNROLLED(m, M) UNROLLED(pair, N / 2) UNROLLED(k, K) UNROLLED(j, 2)
    mma(c.at[m][2 * pair + j], a.at[m][k], b.at[2 * pair + j][k]);
}

template <int M, int N> INLINE Tile<M, N> zeros() {
  Tile<M, N> tile;
  UNROLLED(m, M) UNROLLED(n, N) UNROLLED(r, 2) tile.at[m][n][r] = from_bits(0);
  return tile;
}

template <int M, int N, class F> INLINE Tile<M, N> map(const Tile<M, N> &x, F f) {
  Tile<M, N> y;
  UNROLLED(m, M) UNROLLED(n, N) UNROLLED(r, 2) y.at[m][n][r] = f(x.at[m][n][r]);
  return y;
}

template <int M, int N, class F>
INLINE Tile<M, N> map_halves(const Tile<M, N> &x, const Tile<M, N> &y, F f) {
  Tile<M, N> z;
  UNROLLED(m, M) UNROLLED(n, N) UNROLLED(r, 2) {
    half2 a = x.at[m][n][r], b = y.at[m][n][r];
    z.at[m][n][r] = half2(f(a.x, b.x), f(a.y, b.y));
  }
  return z;
}

template <int M, int N> INLINE Tile<M, N> operator+(const Tile<M, N> &x, const Tile<M, N> &y) {
  return map_halves(x, y, [](half a, half b) { return __hadd(a, b); });
}

template <int M, int N> INLINE Tile<M, N> operator*(const Tile<M, N> &x, const Tile<M, N> &y) {
  return map_halves(x, y, [](half a, half b) { return __hmul(a, b); });
}

template <int First, int Count, int N> INLINE half2 tree_sum(const half2 (&row)[N][2], int r) {
  if constexpr (Count == 1)
    return row[First][r];
  else
    return __hadd2(tree_sum<First, Count / 2>(row, r),
                   tree_sum<First + Count / 2, Count - Count / 2>(row, r));
}

// Every element becomes the sum of its row.
template <int M, int N> INLINE Tile<M, N> row_sums(const Tile<M, N> &x) {
  half2 partial[M][2];
  UNROLLED(m, M) UNROLLED(r, 2) partial[m][r] = tree_sum<0, N>(x.at[m], r);
  Tile<M, N> sums;
  UNROLLED(m, M) UNROLLED(r, 2) {
    half2 sum = partial[m][r];
    sum = __hadd2(sum, __shfl_xor_sync(~0u, sum, 1));
    sum = __hadd2(sum, __shfl_xor_sync(~0u, sum, 2));
    half total = __hadd(sum.x, sum.y);
    UNROLLED(n, N) sums.at[m][n][r] = half2(total, total);
  }
  return sums;
}

INLINE uint32_t pack(half2 first, half2 second) {
  uint16_t low, high;
  uint32_t word;
  asm volatile("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(low) : "r"(bits(first)));
  asm volatile("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(high) : "r"(bits(second)));
  asm volatile("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high));
  return word;
}

INLINE half2 unpack(uint16_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return from_bits(halves);
}

// The first `Rows` row fragments of x, as a left operand.
template <int Rows, int M, int N> INLINE OperandA<Rows, N / 4> pack_a(const Tile<M, N> &x) {
  OperandA<Rows, N / 4> a;
  UNROLLED(m, Rows) UNROLLED(k, N / 4) {
    const half2(*c)[2] = x.at[m] + 4 * k;
    a.at[m][k] = {pack(c[0][0], c[1][0]), pack(c[0][1], c[1][1]), pack(c[2][0], c[3][0]),
                  pack(c[2][1], c[3][1])};
  }
  return a;
}

// The transpose of x as a right operand, which needs no exchange between lanes.
template <int M, int N> INLINE OperandB<2 * M, N / 4> pack_b_transposed(const Tile<M, N> &x) {
  OperandB<2 * M, N / 4> b;
  UNROLLED(m, M) UNROLLED(r, 2) UNROLLED(k, N / 4) {
    const half2(*c)[2] = x.at[m] + 4 * k;
    b.at[2 * m + r][k] = {pack(c[0][r], c[1][r]), pack(c[2][r], c[3][r])};
  }
  return b;
}

template <int M, int N> INLINE Tile<N / 2, 2 * M> transpose(const Tile<M, N> &x) {
  Tile<N / 2, 2 * M> y;
  UNROLLED(m, M) UNROLLED(n, N) UNROLLED(r, 2) {
    uint32_t moved;
    asm volatile("movmatrix.sync.trans.aligned.m8n8.b16 %0, %1;"
                 : "=r"(moved)
                 : "r"(bits(x.at[m][n][r])));
    y.at[n / 2][2 * m + r][n % 2] = from_bits(moved);
  }
  return y;
}

INLINE uint4 load_16_bytes(const uint8_t *address) {
  uint4 v;
  asm volatile("ld.weak.global.ca.v4.u32 { %0,%1,%2,%3},[%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
}

// Weights lie in 512-byte blocks, each a pair of fragments in lane order, with k running fastest.
template <int N, int K> INLINE OperandB<N, K> load_weights(const uint8_t *blocks) {
  const uint8_t *mine = blocks + 16ull * lane_id();
  OperandB<N, K> b;
  UNROLLED(pair, N / 2) UNROLLED(k, K) {
    uint4 v = load_16_bytes(mine + 512 * (K * pair + k));
    b.at[2 * pair][k] = {v.x, v.y};
    b.at[2 * pair + 1][k] = {v.z, v.w};
  }
  return b;
}

// An f16 matrix in the same kind of block, with the row fragment running fastest.
template <int M, int N> INLINE Tile<M, N> load_tile(const uint8_t *blocks) {
  const uint8_t *mine = blocks + 16ull * lane_id();
  Tile<M, N> tile;
  UNROLLED(pair, N / 2) UNROLLED(m, M) {
    uint4 v = load_16_bytes(mine + 512 * (M * pair + m));
    tile.at[m][2 * pair][0] = from_bits(v.x);
    tile.at[m][2 * pair][1] = from_bits(v.y);
    tile.at[m][2 * pair + 1][0] = from_bits(v.z);
    tile.at[m][2 * pair + 1][1] = from_bits(v.w);
  }
  return tile;
}

// One f16 for each column, repeated down the rows.
template <int N> INLINE Tile<1, N> load_columns(const uint8_t *table) {
  const uint8_t *mine = table + (lane_id() << 2 & 12);
  Tile<1, N> tile;
  UNROLLED(n, N) {
    HalfPair pair = *reinterpret_cast<const HalfPair *>(mine + 16 * n);
    tile.at[0][n][0] = tile.at[0][n][1] = half2(pair.low, pair.high);
  }
  return tile;
}

// The same, in whole words, to seed an accumulator.
template <int N> INLINE Tile<1, N> load_bias(const uint8_t *table) {
  const uint8_t *mine = table + (lane_id() << 2 & 12);
  Tile<1, N> tile;
  UNROLLED(n, N) {
    uint32_t word = *reinterpret_cast<const uint32_t *>(mine + 16 * n);
    tile.at[0][n][0] = tile.at[0][n][1] = from_bits(word);
  }
  return tile;
}
