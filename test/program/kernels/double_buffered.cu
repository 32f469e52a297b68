// The loop fetches one tile ahead, and the last is multiplied after it. No pointer is restricted,
// so the bias is loaded again after each store that the guard lets through.
extern "C" __global__ void double_buffered(const float* a, const float* b, const float* bias, float* c, int m,
                                           int n, int k) {
  __shared__ float left[2][32][8], right[2][8][32];
  int t = threadIdx.x, row = 32 * blockIdx.y, column = 32 * blockIdx.x;
  float sums[4] = {};
  auto fetch = [&](int step) {
    int to = step & 1, start = 8 * step;
    left[to][t / 8][t % 8] = row + t / 8 < m ? a[(row + t / 8) * k + start + t % 8] : 0;
    right[to][t / 32][t % 32] = b[(start + t / 32) * n + column + t % 32];
  };
  auto multiply = [&](int stage) {
    for (int j = 0; j < 8; ++j)
      for (int i = 0; i < 4; ++i) sums[i] += left[stage][8 * i + t / 32][j] * right[stage][j][t % 32];
  };
  fetch(0);
  __syncthreads();
#pragma unroll 1
  for (int step = 1; step < k / 8; ++step) {
    fetch(step);
    multiply(~step & 1);
    __syncthreads();
  }
  multiply(~(k / 8) & 1);
  for (int i = 0; i < 4; ++i) {
    float biased = sums[i] + bias[column + t % 32];
    if (row + 8 * i + t / 32 < m) c[(row + 8 * i + t / 32) * n + column + t % 32] = biased;
  }
}
