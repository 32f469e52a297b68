// Kernels for record.py, launched through the runtime from a library of their own.
#include <cuda_fp16.h>

struct Blend {
    int columns;
    float weight;
    const __half *even, *odd;
    long stride;
    float *out;
};

namespace demo {
// The rows of `even` and `odd` may be interleaved in one array.
__global__ void blend(Blend p) {
    int row = blockIdx.x, column = threadIdx.x;
    if (column < p.columns) {
        float a = __half2float(p.even[row * p.stride + column]);
        float b = __half2float(p.odd[row * p.stride + column]);
        p.out[row * p.columns + column] = fmaf(p.weight, b, a);
    }
}
}  // namespace demo

__constant__ float gain[4];

extern "C" __global__ void amplify(float *x) { x[threadIdx.x] *= gain[threadIdx.x % 4]; }

extern "C" int launch_blend(const __half *rows, float *out, int count, int columns, float weight) {
    demo::blend<<<count, 64>>>({columns, weight, rows, rows + columns, 2L * columns, out});
    return cudaGetLastError();
}

extern "C" int launch_amplify(float *x, const float *gains) {
    cudaMemcpyToSymbol(gain, gains, sizeof gain);
    amplify<<<1, 32>>>(x);
    return cudaGetLastError();
}
