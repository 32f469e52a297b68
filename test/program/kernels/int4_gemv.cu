// A warp for each row of 4-bit weights. nvcc unrolls the loop, and adds one for its remainder.
extern "C" __global__ void int4_gemv(const float* x, const unsigned* w, const float* scales, float* y, int k) {
  int row = blockIdx.x * blockDim.y + threadIdx.y;
  float sum = 0;
#pragma unroll 2
  for (int i = 8 * threadIdx.x; i < k; i += 256) {
    unsigned word = w[(row * k + i) / 8];
    float scale = scales[(row * k + i) / 128];
    for (int j = 0; j < 8; ++j) sum += (float(word >> 4 * j & 15) - 8) * scale * x[i + j];
  }
  for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
  if (threadIdx.x == 0) y[row] = sum;
}
