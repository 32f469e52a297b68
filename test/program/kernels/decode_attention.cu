// One query for each block. The weights wait in shared memory and are divided after their product
// with V, and each warp meets its own maximum again among those of all warps.
extern "C" __global__ void decode_attention(const float* q, const float* k, const float* v, float* out) {
  constexpr int keys = 160, width = 16;
  __shared__ float weights[keys], tops[2], sums[2];
  int t = threadIdx.x;
  q += width * blockIdx.x, out += width * blockIdx.x;
  float top = -INFINITY, sum = 0, total = 0;
#pragma unroll 1
  for (int i = t; i < keys; i += 64) {
    float score = 0;
    for (int j = 0; j < width; ++j) score += q[j] * k[width * i + j];
    top = fmaxf(top, weights[i] = score / 4);
  }
  for (int offset = 16; offset; offset /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, offset));
  if (t % 32 == 0) tops[t / 32] = top;
  __syncthreads();
  for (int warp = 0; warp < 2; ++warp) top = fmaxf(top, tops[warp]);
#pragma unroll 1
  for (int i = t; i < keys; i += 64) sum += weights[i] = __expf(weights[i] - top);
  for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
  if (t % 32 == 0) sums[t / 32] = sum;
  __syncthreads();
  if (t >= width) return;
#pragma unroll 1
  for (int i = 0; i < keys; ++i) total += weights[i] * v[width * i + t];
  out[t] = total / (sums[0] + sums[1]);
}
