// Each 32x64 tile is scaled by its largest magnitude, and written transposed as e4m3 with its scale.
#include <cute/tensor.hpp>
#include <cub/block/block_reduce.cuh>
#include <cuda/functional>
using namespace cute;
extern "C" __global__ __launch_bounds__(128) void transpose_quantise(const half_t* x, float_e4m3_t* y, float* scales, int m, int n) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ float storage[32 * 65], scale;
  __shared__ Reduce::TempStorage scratch;
  Tensor tile = make_tensor(make_smem_ptr(storage), Layout<Shape<_32, _64>, Stride<Int<65>, _1>>{});
  auto place = make_coord(blockIdx.y, blockIdx.x);
  Tensor gx = local_tile(make_tensor(make_gmem_ptr(x), make_shape(m, n), make_stride(n, _1{})), Shape<_32, _64>{}, place);
  Tensor gy = local_tile(make_tensor(make_gmem_ptr(y), make_shape(m, n), make_stride(_1{}, m)), Shape<_32, _64>{}, place);
  Layout<Shape<_4, _32>, Stride<_32, _1>> rows;
  Layout<Shape<_32, _4>> columns;
  Tensor from = local_partition(gx, rows, threadIdx.x); Tensor to = local_partition(tile, rows, threadIdx.x);
  float top = 1e-4f;
#pragma unroll
  for (int i = 0; i < size(from); i++) top = fmaxf(top, fabsf(to(i) = float(from(i))));
  top = Reduce(scratch).Reduce(top, cuda::maximum<>{});
  if (threadIdx.x == 0) scales[blockIdx.y * gridDim.x + blockIdx.x] = scale = top / 448;
  __syncthreads();
  Tensor back = local_partition(tile, columns, threadIdx.x); Tensor out = local_partition(gy, columns, threadIdx.x);
#pragma unroll
  for (int i = 0; i < size(out); i++) out(i) = float_e4m3_t(back(i) / scale);
}
