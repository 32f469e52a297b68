// c[b] = alpha * a[b] @ w[b] + beta * c[b] with fma register tiles, A transposed in shared memory.
extern "C" __global__ __launch_bounds__(256) void batched_sgemm(
    const float* a, const float* w, float* c, int m, int n, int k, float alpha, float beta) {
  __shared__ float as[16][68], ws[16][64];
  a += (size_t)blockIdx.z * m * k, w += (size_t)blockIdx.z * k * n, c += (size_t)blockIdx.z * m * n;
  int row0 = blockIdx.y * 64, col0 = blockIdx.x * 64, tx = threadIdx.x, ty = threadIdx.y, t = ty * 16 + tx;
  float acc[4][4] = {};
  for (int k0 = 0; k0 < k; k0 += 16) {
    for (int e = t; e < 1024; e += 256) {
      int r = e / 16, d = e % 16;
      as[d][r] = row0 + r < m && k0 + d < k ? a[(row0 + r) * k + k0 + d] : 0.f;
      d = e / 64, r = e % 64;
      ws[d][r] = k0 + d < k && col0 + r < n ? w[(k0 + d) * n + col0 + r] : 0.f;
    }
    __syncthreads();
#pragma unroll
    for (int d = 0; d < 16; d++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) acc[i][j] += as[d][ty * 4 + i] * ws[d][tx + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) {
      int r = row0 + ty * 4 + i, q = col0 + tx + 16 * j;
      if (r < m && q < n) c[r * n + q] = alpha * acc[i][j] + beta * c[r * n + q];
    }
}
