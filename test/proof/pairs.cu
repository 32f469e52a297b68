// Small kernels in groups that compute the same, or nearly. All take the same arguments: x and w
// hold 4 rows of 128 floats, n as many integers below 128, and y is the output.
#include <cstdio>
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) \
    extern "C" __global__ void name(const float* x, const float* w, const int* n, float* y)
#define ROW (x + 128 * blockIdx.x)
#define AT (blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(name, value)                 \
    KERNEL(name) {                        \
        for (int i = AT; i < 512; i += blockDim.x * gridDim.x) { \
            float a = x[i], b = w[i];     \
            int k = n[i];                 \
            y[i] = (value);               \
        }                                 \
    }

__device__ float smaller_magnitude(float a, float b) {
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

template <typename T, typename F> __device__ T across_warp(T value, F combine) {
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
}
template <typename T> __device__ T warp_sum(T x) { return across_warp(x, [](T a, T b) { return a + b; }); }
__device__ float warp_max(float x) { return across_warp(x, [](float a, float b) { return fmaxf(a, b); }); }

EACH(difference, __fsub_rn(a, b))
EACH(negated_sum, __fadd_rn(-b, a))
EACH(reversed_difference, -__fsub_rn(b, a))
EACH(fused, __fmaf_rn(a, b, a))
EACH(unfused, __fadd_rn(__fmul_rn(a, b), a))
EACH(factored, a * (b + 1))
EACH(relu, fmaxf(a, 0))
EACH(relu_by_select, a > 0 ? a : 0)
EACH(relu_by_abs, (a + fabsf(a)) / 2)
EACH(relu6, fminf(fmaxf(a, 0), 6))
EACH(clamp, fminf(fmaxf(a, -2), 2))
EACH(clamp_by_magnitude, smaller_magnitude(a, 2))
EACH(clamp_and_negate, smaller_magnitude(a, -2))
EACH(leaky, a > 0 ? a : 0.125f * a)
EACH(leaky_from_zero, a >= 0 ? a : 0.125f * a)
EACH(leaky_by_parts, fmaxf(a, 0) + 0.125f * fminf(a, 0))
EACH(above, a > 3.5f ? a : b)
EACH(not_below, a >= 3.5f ? a : b)
EACH(copy, a)
EACH(needle, a == 12345.f ? b : a)
EACH(product_needle, a * b + a > 70000.f && a * b + a < 70010.f ? b : a)
EACH(integer_needle, k * 3 == 303 * 1000 ? b : a)
EACH(through_half, __half2float(__float2half(a)))
EACH(third, a / 3)
EACH(times_third, a * (1.f / 3))
EACH(silu, a / (1 + __expf(-a)))
EACH(silu_by_positive, a * __expf(a) / (__expf(a) + 1))
EACH(silu_by_library, a / (1 + expf(-a)))
EACH(gathered, w[k] * a)
EACH(gathered_late, a * (w + 1)[k - 1L])
EACH(gathered_next, w[k + 1] * a)
EACH(nibble, (float)((k >> 4 & 15) - 8) * a)
EACH(nibble_in_mantissa, (__half2float(__ushort_as_half(0x6400 | k >> 4 & 15)) - 1032) * a)
EACH(low_nibble, (float)((k & 15) - 8) * a)
#define BYTE(at, byte) ((const signed char*)(n + (at)))[byte]
__device__ int sum_of_products(const int* a, const int* b) {
    int total = 0;
#pragma unroll 1
    for (int i = 0; i < 4; i++) total += ((const signed char*)a)[i] * ((const signed char*)b)[i];
    return total;
}
EACH(dot_of_bytes, sum_of_products(n + i, n + (i ^ 1)))
EACH(dot_of_words, __dp4a(k, n[i ^ 1], 0))
EACH(dot_unsigned, __dp4a((unsigned)k, (unsigned)n[i ^ 1], 0u))
EACH(top_byte, BYTE(i, 3))
EACH(top_byte_shifted, k >> 24)
EACH(accumulated, y[i] + a)

KERNEL(store_if_positive) { if (x[AT] > 0) y[AT] = x[AT]; }
KERNEL(select_if_positive) { float old = *(volatile float*)(y + AT); y[AT] = x[AT] > 0 ? x[AT] : old; }
KERNEL(store_unless_huge) { if (x[AT] < 1e6f) y[AT] = x[AT]; }
KERNEL(copy_each) { y[AT] = x[AT]; }
KERNEL(copy_vectors) { ((float4*)y)[AT] = ((const float4*)x)[AT]; }
KERNEL(copy_but_last) { if (AT < 511) y[AT] = x[AT]; }
KERNEL(halve_while_huge) {
    float a = x[AT];
    while (a > 1e4f && a < 1e30f) a /= 2;
    y[AT] = a;
}
KERNEL(copy_aloud) { y[AT] = x[AT]; if (AT == 0) printf("%f\n", x[0]); }
KERNEL(scatter) { y[n[AT]] = 1; }
KERNEL(stamped) { y[AT] = clock() == 123456789 ? 0 : x[AT]; }

KERNEL(reverse) { y[AT] = ROW[127 - threadIdx.x]; }
template <bool waits> __device__ void reverse_through(float* row, const float* x, float* y) {
    row[threadIdx.x] = ROW[threadIdx.x];
    if (waits) __syncthreads();
    y[AT] = row[127 - threadIdx.x];
}
KERNEL(reverse_staged) { __shared__ float row[128]; reverse_through<true>(row, x, y); }
KERNEL(reverse_racing) { __shared__ float row[128]; reverse_through<false>(row, x, y); }
KERNEL(plus_unwritten) {
    __shared__ volatile float row[128];
    y[AT] = x[AT] + 0.f * row[threadIdx.x];
}

KERNEL(sum_serial) {
    float total = ROW[0];
    for (int i = 1; i < 128; i++) total += ROW[i];
    y[blockIdx.x] += total;
}
KERNEL(sum_by_warp) {
    int t = threadIdx.x;
    float total = warp_sum(ROW[t] + ROW[t + 32] + ROW[t + 64] + ROW[t + 96]);
    if (t == 0) y[blockIdx.x] += total;
}
KERNEL(sum_by_atomics) { atomicAdd(y + AT / 128, x[AT]); }
KERNEL(sum_by_racing_blocks) {
    float total = warp_sum(x[AT]);
    if (threadIdx.x == 0) y[AT / 128] += total;
}
KERNEL(count_serial) {
    int total = 0;
    for (int i = 0; i < 128; i++) total += 3 * n[128 * blockIdx.x + i];
    y[blockIdx.x] = total;
}
KERNEL(count_by_warp) {
    int4 k = ((const int4*)n)[AT];
    y[blockIdx.x] = 3 * warp_sum(k.x + k.y + k.z + k.w);
}
KERNEL(max_serial) {
    float top = ROW[0];
    for (int i = 1; i < 128; i++) top = fmaxf(top, ROW[i]);
    y[blockIdx.x] = top;
}
KERNEL(max_by_warp) {
    float top = ROW[0];
    for (int i = threadIdx.x; i < 128; i += 32) top = fmaxf(ROW[i], top);
    y[blockIdx.x] = warp_max(top);
}
KERNEL(max_from_zero) {
    float top = 0;
    for (int i = threadIdx.x; i < 128; i += 32) top = fmaxf(ROW[i], top);
    y[blockIdx.x] = warp_max(top);
}

// Each lane has four scores of a row.
template <typename Score, typename Exp, typename Finish>
__device__ void softmax(float* y, Score score, Exp power, Finish finish) {
    float top = -INFINITY, mass = 0;
    for (int i = threadIdx.x; i < 128; i += 32) top = fmaxf(top, score(i));
    top = warp_max(top);
    for (int i = threadIdx.x; i < 128; i += 32) mass += power(score(i) - top);
    mass = warp_sum(mass);
    for (int i = threadIdx.x; i < 128; i += 32) y[128 * blockIdx.x + i] = finish(power(score(i) - top) / mass);
}
template <bool fades, typename Score, typename Exp, typename Finish>
__device__ void online_softmax(float* y, Score score, Exp power, Finish finish) {
    float top = -INFINITY, mass = 0;
    for (int i = threadIdx.x; i < 128; i += 32) {
        float higher = fmaxf(top, warp_max(score(i)));
        mass = mass * (fades ? power(top - higher) : 1) + warp_sum(power(score(i) - higher));
        top = higher;
    }
    for (int i = threadIdx.x; i < 128; i += 32) y[128 * blockIdx.x + i] = finish(power(score(i) - top) * (1 / mass));
}
#define PLAIN [=](int i) { return ROW[i]; }
#define MASKED [=](int i) { return n[128 * blockIdx.x + i] ? ROW[i] : -INFINITY; }
#define FAST [](float a) { return __expf(a); }
#define LIBRARY [](float a) { return expf(a); }
#define SAME [](float a) { return a; }
KERNEL(softmax_shifted) { softmax(y, PLAIN, FAST, SAME); }
KERNEL(softmax_online) { online_softmax<true>(y, PLAIN, FAST, SAME); }
KERNEL(softmax_unfaded) { online_softmax<false>(y, PLAIN, FAST, SAME); }
KERNEL(softmax_library) { softmax(y, PLAIN, LIBRARY, SAME); }
KERNEL(softmax_online_library) { online_softmax<true>(y, PLAIN, LIBRARY, SAME); }
KERNEL(exp_of_softmax) { softmax(y, PLAIN, FAST, FAST); }
KERNEL(exp_of_online) { online_softmax<true>(y, PLAIN, FAST, FAST); }
KERNEL(softmax_guarded) {
    float weights[4], mass = 0;
    for (int i = 0; i < 4; i++) mass += weights[i] = __expf(ROW[32 * i + threadIdx.x]);
    mass = warp_sum(mass);
    float scale = mass == 0 || mass != mass ? 1 : 1 / mass;
    for (int i = 0; i < 4; i++) y[128 * blockIdx.x + 32 * i + threadIdx.x] = weights[i] * scale;
}
KERNEL(softmax_masked) { softmax(y, MASKED, FAST, SAME); }
KERNEL(softmax_masked_online) { online_softmax<true>(y, MASKED, FAST, SAME); }

__device__ void two_pass(const float* x, float* y, float epsilon) {
    float mean = 0, squares = 0;
    for (int i = threadIdx.x; i < 96; i += 32) mean += ROW[i];
    mean = warp_sum(mean) / 96;
    for (int i = threadIdx.x; i < 96; i += 32) squares += (ROW[i] - mean) * (ROW[i] - mean);
    y[AT] = (ROW[threadIdx.x] - mean) / sqrtf(warp_sum(squares) / 96 + epsilon);
}
KERNEL(norm_two_pass) { two_pass(x, y, 1e-5f); }
KERNEL(norm_other_epsilon) { two_pass(x, y, 1e-6f); }
KERNEL(norm_welford) {
    float mean = 0, squares = 0;
#pragma unroll 1
    for (int i = 0; i < 96; i++) {
        float step = ROW[i] - mean;
        mean += step * (1.f / (i + 1));
        squares += step * (ROW[i] - mean);
    }
    y[AT] = (ROW[threadIdx.x] - mean) * rsqrtf(squares / 96 + 1e-5f);
}

// y (16 x 16) = x (16 x 32) times w (32 x 16)
template <int depth> __device__ void serial_product(const float* x, const float* w, float* y) {
    float total = 0;
    for (int k = 0; k < depth; k++) total += x[AT / 16 * 32 + k] * w[k * 16 + AT % 16];
    y[AT] = total;
}
KERNEL(product_serial) { serial_product<32>(x, w, y); }
KERNEL(product_short) { serial_product<31>(x, w, y); }
template <bool transposed> __device__ void tensor_product(const float* x, const float* w, float* y) {
    using namespace nvcuda::wmma;
    using Layout = typename std::conditional<transposed, col_major, row_major>::type;
    __shared__ __align__(32) half left[512], right[512];
    for (int i = threadIdx.x; i < 512; i += 32) left[i] = x[i], right[i] = w[i];
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, half, Layout> a;
    fragment<matrix_b, 16, 16, 16, half, Layout> b;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0);
    for (int k = 0; k < 32; k += 16) {
        load_matrix_sync(a, transposed ? right + 16 * k : left + k, transposed ? 16 : 32);
        load_matrix_sync(b, transposed ? left + k : right + 16 * k, transposed ? 32 : 16);
        mma_sync(total, a, b, total);
    }
    store_matrix_sync(y, total, 16, transposed ? mem_col_major : mem_row_major);
}
KERNEL(product_wmma) { tensor_product<false>(x, w, y); }
KERNEL(product_wmma_transposed) { tensor_product<true>(x, w, y); }

__constant__ float taps[2];
EACH(first_tap, a * taps[0])
EACH(second_tap, a * taps[1])
