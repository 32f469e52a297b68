// Reductions and tensor-core wrappers for the test kernels.
// A kernel's `// nvcc:` line holds its compiler flags; its entry has the name of its file.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

constexpr unsigned kAllLanes = 0xffffffffu;
constexpr float kLog2e = 1.4426950408889634f;

template <class To, class From> DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

DEVICE int lane_id() { return threadIdx.x % 32; }
DEVICE int warp_id() { return threadIdx.x / 32; }

DEVICE float warp_sum(float v) {
  UNROLL for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(kAllLanes, v, d);
  return v;
}

DEVICE float warp_max(float v) {
  UNROLL for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_xor_sync(kAllLanes, v, d));
  return v;
}

// Four neighbouring lanes share a row of an accumulator.
template <class T> DEVICE T quad_sum(T v) {
  v += __shfl_xor_sync(kAllLanes, v, 1);
  return v + __shfl_xor_sync(kAllLanes, v, 2);
}

DEVICE float quad_max(float v) {
  v = fmaxf(v, __shfl_xor_sync(kAllLanes, v, 2));
  return fmaxf(v, __shfl_xor_sync(kAllLanes, v, 1));
}

DEVICE uint32_t pack_f16(float low, float high) {
  return bit_cast<uint32_t>(__floats2half2_rn(low, high));
}

// Element i of this lane's part of the j-th 16x8 accumulator.
DEVICE int acc_row(int i) { return lane_id() / 4 + i / 2 * 8; }
DEVICE int acc_col(int j, int i) { return 8 * j + lane_id() % 4 * 2 + i % 2; }

// A fragment is 32 bytes deep, whatever the element type.
struct FragA { uint32_t r[4]; };
struct FragB { uint32_t r[2]; };

// From a row-major M x K matrix.
template <class T> DEVICE FragA load_a(const T *tile, int stride) {
  const uint32_t *top = (const uint32_t *)(tile + lane_id() / 4 * stride) + lane_id() % 4;
  const uint32_t *bottom = top + 2 * stride * sizeof(T);
  return {top[0], bottom[0], top[4], bottom[4]};
}

// From a row-major N x K matrix.
template <class T> DEVICE FragB load_b(const T *tile, int stride) {
  const uint32_t *row = (const uint32_t *)(tile + lane_id() / 4 * stride) + lane_id() % 4;
  return {row[0], row[4]};
}

DEVICE FragA pack_a(const float (&left)[4], const float (&right)[4]) {
  return {pack_f16(left[0], left[1]), pack_f16(left[2], left[3]),
          pack_f16(right[0], right[1]), pack_f16(right[2], right[3])};
}

#define FRAGMENTS "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[0]), "r"(b.r[1])
#define MMA4(shape, types, c)                                                                \
  asm("mma.sync.aligned." shape ".row.col." types                                            \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
      : c(d[0]), c(d[1]), c(d[2]), c(d[3]) : FRAGMENTS)
#define MMA2(shape, types)                                                                   \
  asm("mma.sync.aligned." shape ".row.col." types " {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};" \
      : "+r"(d[0]), "+r"(d[1]) : FRAGMENTS)

// The last argument selects the input type.
DEVICE void mma(float (&d)[4], FragA a, FragB b, const half *) {
  MMA4("m16n8k16", "f32.f16.f16.f32", "+f");
}
DEVICE void mma(float (&d)[4], FragA a, FragB b, const nv_bfloat16 *) {
  MMA4("m16n8k16", "f32.bf16.bf16.f32", "+f");
}
DEVICE void mma(int (&d)[4], FragA a, FragB b, const int8_t *) {
  MMA4("m16n8k32", "s32.s8.s8.s32", "+r");
}
DEVICE void mma(uint32_t (&d)[2], FragA a, FragB b, const half *) {
  MMA2("m16n8k16", "f16.f16.f16.f16");
}
struct e4m3 { uint8_t bits; };
DEVICE void mma(uint32_t (&d)[2], FragA a, FragB b, const e4m3 *) {
  MMA2("m16n8k32", "f16.e4m3.e4m3.f16");
}

// One k-step: acc (16 x 8N) += a * b^T.
template <int N, class Acc, class T>
DEVICE void mma_step(Acc (&acc)[N], FragA a, const T *b, int stride) {
  UNROLL for (int j = 0; j < N; j++) mma(acc[j], a, load_b(b + 8 * j * stride, stride), b);
}

// acc (16 x 8N) += a (16 x K) * b (8N x K)^T.
template <int K, int N, class Acc, class T>
DEVICE void warp_gemm(Acc (&acc)[N], const T *a, const T *b) {
  UNROLL for (int k = 0; k < K; k += 32 / sizeof(T)) mma_step(acc, load_a(a + k, K), b + k, K);
}

// To a row-major 16 x 8N matrix.
template <int N> DEVICE void store_tile(float *out, const float (&acc)[N][4]) {
  UNROLL for (int j = 0; j < N; j++)
    UNROLL for (int i = 0; i < 4; i += 2)
      *(float2 *)(out + acc_row(i) * 8 * N + acc_col(j, i)) = {acc[j][i], acc[j][i + 1]};
}

template <int N> DEVICE void store_tile(half *out, const float (&acc)[N][4]) {
  UNROLL for (int j = 0; j < N; j++)
    UNROLL for (int i = 0; i < 4; i += 2)
      *(uint32_t *)(out + acc_row(i) * 8 * N + acc_col(j, i)) = pack_f16(acc[j][i], acc[j][i + 1]);
}

template <int N> DEVICE void store_tile(half *out, const uint32_t (&acc)[N][2]) {
  UNROLL for (int j = 0; j < N; j++)
    UNROLL for (int h = 0; h < 2; h++)
      *(uint32_t *)(out + acc_row(2 * h) * 8 * N + acc_col(j, 0)) = acc[j][h];
}

// A warpgroup copies a Rows x 16 matrix to shared memory as unswizzled 8x8 core matrices, and
// gets its wgmma descriptor.
template <int Rows> DEVICE uint64_t stage(uint4 *shared, const half *tile, int stride) {
  int row = threadIdx.x / 2, chunk = threadIdx.x % 2;
  if (row < Rows)
    shared[row / 8 * 16 + chunk * 8 + row % 8] = *(const uint4 *)(tile + row * stride + 8 * chunk);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  uint64_t address = __cvta_generic_to_shared(shared) & 0x3ffff;
  return address >> 4 | uint64_t{128 >> 4} << 16 | uint64_t{256 >> 4} << 32;
}

#define WGMMA_ACC                                                                    \
  "+f"(d[0][0]), "+f"(d[0][1]), "+f"(d[0][2]), "+f"(d[0][3]), "+f"(d[1][0]), "+f"(d[1][1]), \
      "+f"(d[1][2]), "+f"(d[1][3])
#define WGMMA "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, "

DEVICE void wgmma_fence(float (&d)[2][4]) {
  asm volatile("wgmma.fence.sync.aligned;" : WGMMA_ACC : : "memory");
}

DEVICE void wgmma_finish(float (&d)[2][4]) {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" : WGMMA_ACC : : "memory");
}

DEVICE void wgmma(float (&d)[2][4], uint64_t a, uint64_t b) {
  asm volatile(WGMMA "%8, %9, 1, 1, 1, 0, 0;" : WGMMA_ACC : "l"(a), "l"(b));
}

DEVICE void wgmma(float (&d)[2][4], FragA a, uint64_t b) {
  asm volatile(WGMMA "{%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
               : WGMMA_ACC : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "l"(b));
}
