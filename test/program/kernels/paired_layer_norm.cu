// Sums pairs first, so that half of the squares are fused into sums and half are not.
extern "C" __global__ void paired_layer_norm(const float2* x, float2* y) {
  float2 pairs[2];
  float sum = 0, squares = 0;
  for (int j = 0; j < 2; ++j) {
    float2 pair = pairs[j] = x[64 * blockIdx.x + 32 * j + threadIdx.x];
    sum += pair.x + pair.y;
    squares += pair.x * pair.x + pair.y * pair.y;
  }
  for (int offset = 16; offset; offset /= 2) {
    sum += __shfl_xor_sync(~0u, sum, offset);
    squares += __shfl_xor_sync(~0u, squares, offset);
  }
  float mean = sum / 128, scale = rsqrtf(squares / 128 - mean * mean + 1e-5f);
  for (int j = 0; j < 2; ++j)
    y[64 * blockIdx.x + 32 * j + threadIdx.x] = {(pairs[j].x - mean) * scale, (pairs[j].y - mean) * scale};
}
