// What a kernel looks like while it is being debugged.
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <mma.h>
using namespace nvcuda;

__device__ int launches;

struct Range { float least, most; };

__device__ Range widest(Range range) {
    for (int step = 16; step; step /= 2) {
        range.least = fminf(range.least, __shfl_xor_sync(~0u, range.least, step));
        range.most = fmaxf(range.most, __shfl_xor_sync(~0u, range.most, step));
    }
    return range;
}

extern "C" __global__ void square(const half *x, float *y, int rows) {
    assert(rows == 16);
    __shared__ float tile[256];
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::fill_fragment(c, 0.f);
    wmma::load_matrix_sync(a, x, 16);
    wmma::load_matrix_sync(b, x, 16);
    wmma::mma_sync(c, a, b, c);
    wmma::store_matrix_sync(tile, c, 16, wmma::mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += 32) y[i] = tile[i];
    Range range = widest({tile[threadIdx.x], tile[threadIdx.x]});
    auto warp = cooperative_groups::tiled_partition<32>(cooperative_groups::this_thread_block());
    int lanes = cooperative_groups::reduce(warp, 1, cooperative_groups::plus<int>());
    if (threadIdx.x == 0) {
        atomicAdd(&launches, 1);
        printf("%d lanes: %g to %.1f\n", lanes, range.least, range.most);
        printf("[%5s|%-4d|%+05d|%#x|%#o|%lld|%hd|%c|%.3u|%%]\n", "ab", -7, 42, 255, 8, -1ll << 40, 65535, 'z', 5);
        printf("[%e|%08.2f|%G|%f|%5.1f|%.2s]\n", 1234.5, -3.14159, 1e-10, -INFINITY, 0.25f, "xyz");
    }
}
