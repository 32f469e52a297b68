// Undefined values, NaNs and infinities, and the two warnings.
#include <mma.h>
#include "twins.cuh"
using namespace nvcuda;

TWINS(tree_over_unwritten_slots, unwritten_memory, 2, 32, 1) {
  __shared__ float part[32];
  if (t < n) part[t] = x[t];
  __syncthreads();
  for (int step = 16; step; step /= 2) {
    if (t < step && (BUG || t + step < n)) part[t] += part[t + step];  // here
    __syncthreads();
  }
  if (t == 0) y[b] = part[0];
}

TWINS(masked_by_a_product, unwritten_memory, 1, 32, 1) {
  __shared__ float row[32];
  if (t < n) row[t] = x[t];
  __syncthreads();
  float v = ((volatile float *)row)[31 - t];  // here
  y[t] = BUG ? v * (31 - t < n) : 31 - t < n ? v : 0;
}

TWINS(half_of_a_word, unwritten_memory, 1, 32, 1) {
  __shared__ unsigned words[32];
  ((volatile unsigned short *)words)[2 * t] = t;
  unsigned word = ((volatile unsigned *)words)[t];  // here
  work[t] = BUG ? word >> 12 : (word & 0xfff0) >> 4;
}

TWINS(bins_never_cleared, unwritten_memory, 1, 64, 1) {
  __shared__ unsigned bins[16];
  if (!BUG && t < 16) bins[t] = 0;
  __syncthreads();
  atomicAdd(&bins[unsigned(x[t] * 8) % 16], 1);  // here
  __syncthreads();
  if (t < 16) work[t] = bins[t];
}

TWINS(bits_cleared_by_an_atomic, unwritten_memory, 1, 4, 1) {
  __shared__ unsigned word;
  atomicAnd(&word, ~(1 << t));  // here
  __syncthreads();
  work[t] = word & (BUG ? 31 : 15);
}

TWINS(local_array, unwritten_memory, 1, 32, 1) {
  float sums[24];
  for (int i = 0; i < n - BUG; i++) sums[i] = x[i];
  y[t] = sums[t % n];  // here
}

TWINS(decides_a_store, unwritten_memory, 1, 32, 1) {
  __shared__ int keep[32];
  if (!BUG || t < n) keep[t] = 1;
  __syncthreads();
  if (keep[t ^ 1]) y[t] = x[t];  // here
}

TWINS(decides_a_loop, unwritten_memory, 1, 32, 1) {
  __shared__ int trips[32];
  if (t < n) trips[t] = 3;
  __syncthreads();
  float v = x[t];
#pragma unroll 1
  for (int i = ((volatile int *)trips)[t]; i > 0; i--) v *= v;  // here
  __syncthreads();
  if (BUG || t < n) y[t] = v;
}

// An unwritten row of A spoils only its own row of the product.
TWINS(padded_rows, unwritten_memory, 1, 32, 1) {
  __shared__ __align__(32) __half a[16][16], w[16][16];
  __shared__ __align__(32) float d[16][16];
  for (int i = t; i < 256; i += 32) {
    if (i < 8 * n) a[0][i] = x[i];
    w[0][i] = x[i];
  }
  __syncthreads();
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0);
  wmma::load_matrix_sync(left, a[0], 16);  // here
  wmma::load_matrix_sync(right, w[0], 16);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(d[0], sum, 16, wmma::mem_col_major);
  __syncthreads();
  if (t < n / 2 + BUG) y[t] = d[5][t];
}

TWINS(padded_columns_of_wgmma, unwritten_memory, 1, 128, 1) {
  __shared__ __align__(128) __half tile[128];
  if (t % 64 < 48) tile[t] = x[t];
  PTX("fence.proxy.async;");
  __syncthreads();
  float sum = warpgroup_product(tile);  // here
  if (BUG || t % 4 < 3) y[t] = sum;
}

TWINS(copied_out_in_bulk, unwritten_memory, 1, 32, 1) {
  __shared__ __align__(16) float tile[32];
  if (t < n) tile[t] = x[t];
  PTX("fence.proxy.async;");
  __syncthreads();
  if (t) return;
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;", "l"(y), "r"(SHARED(tile)), "r"(BUG ? 128 : 4 * n));  // here
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
}

TWINS(load_without_default, unwritten_register, 1, 32, 1) {
  float v;
  asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.f32 %0, [%1]; }" : "=f"(v) : "l"(x + t), "r"(t), "r"(n));  // here
  if (!BUG && t >= n) v = 0;
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);  // here
  y[t] = v;
}

TWINS(sum_after_an_early_return, absent_lane, 1, 32, 1) {
  if (t >= n) return;
  float v = x[t];
  for (int step = 16; step; step /= 2) {
    float other = __shfl_down_sync(~0u, v, step);  // here
    if (BUG || t + step < n) v += other;
  }
  if (t == 0) *y = v;
}

TWINS(last_warp_is_partial, absent_lane, 1, 48, 1) {
  float v = x[t];
  for (int step = BUG ? 16 : 8; step; step /= 2) v += __shfl_xor_sync(t < 32 ? ~0u : 0xffff, v, step);  // here
  y[t] = v;
}

TWINS(vote_after_an_early_return, absent_lane, 1, 32, 1) {
  unsigned members = __ballot_sync(~0u, t < n);
  if (t >= n) return;
  work[t] = __all_sync(BUG ? ~0u : members, x[t] > 0);  // here
}

TWINS(bits_of_a_ballot, absent_lane, 1, 20, 1) {
  unsigned votes = __ballot_sync(~0u, x[t] > 1.5f);  // here
  work[t] = __popc(BUG ? ~votes : ~votes & (1 << n) - 1);
}

TWINS(softmax_without_maximum, not_finite, 1, 32, 1) {
  float s = 60 * x[t], top = s;
  for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  float p = expf(BUG ? s : s - top), sum = p;  // here
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  y[t] = p / sum;
}

// The bug's output is finite: all zeros.
TWINS(squares_in_half, not_finite, 1, 32, 1) {
  __half v = 200 * x[t];
  float sum = BUG ? float(v * v) : float(v) * float(v);  // here
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  y[t] = float(v) * rsqrtf(sum);
}

TWINS(hidden_by_relu, not_finite, 1, 32, 1) {
  float variance = x[t] - 1.5f;
  y[t] = fmaxf(x[t + 32] * rsqrtf(BUG ? variance : fmaxf(variance, 1e-5f)), 0);  // here
}

TWINS(tanh_from_exponentials, not_finite, 1, 32, 1) {
  float e = __expf(80 * x[t]);  // here
  y[t] = BUG ? (e - 1) / (e + 1) : 1 - 2 / (e + 1);
}

TWINS(sigmoid_in_half, not_finite, 1, 32, 1) {
  __half e = hexp(__half(20 * x[t])), one = 1;  // here
  y[t] = BUG ? e / (one + e) : one - one / (one + e);
}

TWINS(division_by_an_empty_sum, not_finite, 1, 32, 1) {
  float total = t < n ? x[t] : y[32 + t], mean = total / (t < n ? 2 : y[64 + t]);  // here
  y[t] = BUG || !isnan(mean) ? mean : 0;
}

TWINS(mask_times_zero, not_finite, 1, 32, 1) {
  float masked = t >= n;
  y[t] = __expf(x[t] + (BUG ? masked * -CUDART_INF_F : __logf(1 - masked)));  // here
}

TWINS(one_half_overflows, not_finite, 1, 32, 1) {
  __half2 pair = __floats2half2_rn(x[t], 300 * x[t]);
  pair = __hmul2(pair, pair);  // here
  y[t] = BUG ? __high2float(pair) : __low2float(pair);
}

TWINS(accumulates_in_half, not_finite, 1, 32, 1) {
  __half2 v = __float2half2_rn((BUG ? 100 : 1) * x[t]);
  unsigned a = *(unsigned *)&v, *d = work + 2 * t;
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %2}, {%2}, {%3, %3};" : "=r"(d[0]), "=r"(d[1]) : "r"(a), "r"(0));  // here
}

TWINS(atomic_sum_in_half, not_finite, 2, 32, 1) {
  atomicAdd((__half *)y, __half((BUG ? 1000 : 1) * x[t]));  // here
}

TWINS(block_times_stride, narrow_offset, 2, 32, 1) {
  size_t row = BUG ? int(b) * n : b * n;  // here
  if (t < n) y[row + t] = x[t];
}

TWINS(thread_times_stride, narrow_offset, 2, 32, 1) {
  unsigned row = blockIdx.x * blockDim.x + t;
  y[32 * b + t] = x[BUG ? row * n + 3 : size_t(row) * n + 3];  // here
}

TWINS(page_table, narrow_offset, 2, 32, 1) {
  int page = work[b];
  y[32 * b + t] = x[BUG ? page * 1536 + int(t) : page * 1536ll + t];  // here
}

TWINS(transpose, bank_conflict, 1, 32, 1) {
  __shared__ float tile[32][BUG ? 32 : 33];
  for (int i = 0; i < 32; i++) tile[i][t] = x[32 * i + t];
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < 32; i++) y[32 * i + t] = tile[t][i];  // here
}

TWINS(rows_without_swizzle, bank_conflict, 1, 32, 1) {
  __shared__ uint4 tile[32][8];
  for (int i = t; i < 256; i += 32) tile[0][i] = ((uint4 *)x)[i];
  __syncthreads();
  for (int k = 0; k < 8; k++) {
    unsigned *d = work + 128 * k + 4 * t, from = SHARED(&tile[t][BUG ? k : k ^ t % 8]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "r"(from) : "memory");  // here
  }
}

TWINS(past_the_end, out_of_bounds, 1, 32, 1) {
  y[t] = x[8160 + BUG + t];  // here
}
