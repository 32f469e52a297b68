// The weak gradient of a spectral element on the fp64 tensor cores, staged by bulk copies.
//
// A block of 128 threads takes one 8x8x8 element. It differentiates u along each axis, which is an
// 8x64x8 contraction, and combines the three derivatives with nine metric terms at each point.
#include <mma.h>
#include <stdint.h>
#include <type_traits>

using namespace nvcuda;

constexpr int SIDE = 8, FACE = SIDE * SIDE, CUBE = FACE * SIDE, THREADS = 128;
constexpr int CUBE_BYTES = CUBE * sizeof(double);

// 54800 bytes, which is more than a block may declare statically.
struct Staging {
  double u[CUBE];
  double metric[9][CUBE];
  double derivative[3][CUBE];
  double matrix[3][FACE];
  uint64_t u_arrived, metrics_arrived;
};

__device__ uint32_t shared_address(const void *pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ void init_barrier(uint64_t *barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
}

__device__ void expect_bytes(uint64_t *barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                   shared_address(barrier)), "r"(bytes)
               : "memory");
}

__device__ void copy_cube(double *to, const double *from, uint64_t *barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "n"(CUBE_BYTES), "r"(shared_address(barrier))
               : "memory");
}

__device__ void wait_for(uint64_t *barrier) {
  uint32_t done;
  do {
    asm volatile("{\n"
                 ".reg .pred p;\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;\n"
                 "selp.u32 %0, 1, 0, p;\n"
                 "}"
                 : "=r"(done)
                 : "r"(shared_address(barrier))
                 : "memory");
  } while (!done);
}

// Multiplies `matrix` into the axis of u whose points lie `Stride` apart, one 8x8 slice at a time.
template <int Stride>
__device__ void differentiate(double *result, const double *matrix, const double *u) {
  using Layout = std::conditional_t<Stride == 1, wmma::col_major, wmma::row_major>;
  constexpr int leading = Stride == 1 ? SIDE : Stride;
  constexpr int slice_stride = Stride == FACE ? SIDE : FACE;

  wmma::fragment<wmma::matrix_a, 8, 8, 4, double, wmma::row_major> a[2];
  wmma::load_matrix_sync(a[0], matrix, SIDE);
  wmma::load_matrix_sync(a[1], matrix + 4, SIDE);
#pragma unroll
  for (int slice = 0; slice < SIDE; ++slice) {
    wmma::fragment<wmma::accumulator, 8, 8, 4, double> sum;
    wmma::fill_fragment(sum, 0.0);
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      wmma::fragment<wmma::matrix_b, 8, 8, 4, double, Layout> b;
      wmma::load_matrix_sync(b, u + slice * slice_stride + 4 * step * Stride, leading);
      wmma::mma_sync(sum, a[step], b, sum);
    }
    wmma::store_matrix_sync(result + slice * slice_stride, sum, leading,
                            Stride == 1 ? wmma::mem_col_major : wmma::mem_row_major);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
opgrad(double *__restrict__ ux, double *__restrict__ uy, double *__restrict__ uz, const double *u,
       const double *dx, const double *dy, const double *dz,
       const double *drdx, const double *dsdx, const double *dtdx,
       const double *drdy, const double *dsdy, const double *dtdy,
       const double *drdz, const double *dsdz, const double *dtdz, const double *quadrature) {
  extern __shared__ __align__(128) unsigned char shared[];
  Staging &s = *reinterpret_cast<Staging *>(shared);
  size_t element = size_t(blockIdx.x) * CUBE;

  // All ten copies start together. The metrics arrive while the contractions run.
  if (threadIdx.x == 0) {
    init_barrier(&s.u_arrived);
    init_barrier(&s.metrics_arrived);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    expect_bytes(&s.u_arrived, CUBE_BYTES);
    copy_cube(s.u, u + element, &s.u_arrived);
    const double *metrics[9] = {drdx, dsdx, dtdx, drdy, dsdy, dtdy, drdz, dsdz, dtdz};
    expect_bytes(&s.metrics_arrived, 9 * CUBE_BYTES);
#pragma unroll
    for (int i = 0; i < 9; ++i) copy_cube(s.metric[i], metrics[i] + element, &s.metrics_arrived);
  }
  if (threadIdx.x < FACE) {
    s.matrix[0][threadIdx.x] = dx[threadIdx.x];
    s.matrix[1][threadIdx.x] = dy[threadIdx.x];
    s.matrix[2][threadIdx.x] = dz[threadIdx.x];
  }
  __syncthreads();

  wait_for(&s.u_arrived);
  int warp = threadIdx.x / 32;
  if (warp == 0) differentiate<1>(s.derivative[0], s.matrix[0], s.u);
  if (warp == 1) differentiate<SIDE>(s.derivative[1], s.matrix[1], s.u);
  if (warp == 2) differentiate<FACE>(s.derivative[2], s.matrix[2], s.u);
  __syncthreads();

  wait_for(&s.metrics_arrived);
#pragma unroll 1
  for (int i = threadIdx.x; i < CUBE; i += THREADS) {
    double ur = s.derivative[0][i], us = s.derivative[1][i], ut = s.derivative[2][i];
    double w = quadrature[i];
    ux[element + i] = w * (s.metric[0][i] * ur + s.metric[1][i] * us + s.metric[2][i] * ut);
    uy[element + i] = w * (s.metric[3][i] * ur + s.metric[4][i] * us + s.metric[5][i] * ut);
    uz[element + i] = w * (s.metric[6][i] * ur + s.metric[7][i] * us + s.metric[8][i] * ut);
  }
}
