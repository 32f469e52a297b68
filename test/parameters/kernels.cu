// Ways of passing arguments. kernels.ptx is `nvcc -ptx -arch=sm_80 kernels.cu`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// Byte strides, which PTX cannot tell from pointers by their width.
struct Rows {
    const char *from;
    long step;
    short columns;
    bool negate;
    float gain;
    char *to;
    long to_step;
    int never_read;
};

extern "C" __global__ void __launch_bounds__(64) rows(Rows p, int count, double unused) {
    const char *from = p.from;
    char *to = p.to;
    for (int row = 0; row < count; row++, from += p.step, to += p.to_step)
        if (threadIdx.x < p.columns) {
            float x = __bfloat162float(((const __nv_bfloat16 *)from)[threadIdx.x]) * p.gain;
            ((__half *)to)[threadIdx.x] = __float2half(p.negate ? -x : x);
        }
}

struct Table {
    float *outputs[3];
    int sizes[3];
    const float *left, *right, *optional;
};

extern "C" __global__ void table(const __grid_constant__ Table p) {
    float x = (blockIdx.x % 2 ? p.left : p.right)[threadIdx.y];
    if (p.optional) x += *p.optional;
    if (threadIdx.y < p.sizes[blockIdx.z]) p.outputs[blockIdx.z][threadIdx.y] = x;
}

__device__ __noinline__ void accumulate(int *total, int x) { atomicAdd(total, x); }

extern "C" __global__ void staged(const uint4 *in, int *total) {
    extern __shared__ uint4 tile[];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    accumulate(total, __half2int_rn(((__half *)tile)[threadIdx.x ^ 5]));
}

__constant__ float gains[4];

extern "C" __global__ void images(cudaTextureObject_t in, cudaSurfaceObject_t out) {
    surf2Dwrite(tex2D<float>(in, threadIdx.x, 0) * gains[threadIdx.x % 4], out, 4 * threadIdx.x, 0);
}

// Either of the first two may be the pointer, and the third is only passed on.
extern "C" __global__ void unclear(long a, long b, long c) { *(long *)(a + b) = c; }

__global__ void declared(const __half *in, __half *out, long offset, float **batch) {
    *(__half *)((char *)out + offset) = *in;
    *batch[0] = 1;
}
