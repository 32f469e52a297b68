// A stand-in for a proprietary Swin encoder layer: see docs/examples.md.
//
// A block of (32, 1, 8) threads takes one 8x8 window of 160-channel tokens. Each warp is one
// attention head; then the first four warps take 16 tokens each through the projection, the MLP,
// the 2x2 patch merge and a 3x3 image filter. Work that the original repeats is repeated here.
#include "fp8_tiles.cuh"

// Token planes are e4m3, laid out [channel / 32][y][x][32].
struct Enc4Params {
  int2 extent;
  const uint8_t *input;
  uint64_t unused_16[3];
  const uint8_t *weights;
  uint32_t *tokens;
  uint32_t *merged; // half the extent
  uint64_t unused_64[2];
  short2 shift; // of the window grid; even
  cudaTextureObject_t colour;
  uint64_t unused_96[2];
  cudaSurfaceObject_t filtered, detail;
  cudaSurfaceObject_t coarse; // half the extent
};

// Byte offsets in the weight image.
constexpr int INPUT_GAIN = 0;
constexpr int HEAD_STRIDE = 27648;
constexpr int QUERY_KEY = 320, VALUE = 5440, SCORE_BIAS = 10560, PROJECTION = 22848; // of head 0
constexpr int PROJECTION_BIAS = 221504, MLP_GAIN = 221824;
constexpr int FIRST_CHUNK = 222144, MLP_BIAS = 232448, SECOND_CHUNK = 232768;
constexpr int CHUNK_STRIDE = 10304, UP_BIAS = 5120, DOWN = 5184; // within a chunk
constexpr int MERGE = 428544, MERGE_BIAS = 530944;
constexpr int FILTER = 531264, FILTER_BIAS = 533824;

constexpr int HEADS = 8, CHUNKS = 20, CHANNELS = 160;
using Tokens = Tile<1, CHANNELS / 8>;
using PackedTokens = OperandA<1, CHANNELS / 32>;

// The last four warps have left by the time this is used, so it counts only the first four.
INLINE void sync_token_warps() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

INLINE bool inside(int x, int y, int2 extent) {
  return x >= 0 && x < extent.x && y >= 0 && y < extent.y;
}

// The word that holds four channels of a token, or -1 outside the plane.
INLINE int word_index(int x, int y, int plane, int word, int2 extent) {
  return inside(x, y, extent) ? ((plane * extent.y + y) * extent.x + x) * 8 + word : -1;
}

INLINE int mirror(int i, int size) {
  if (i < 0) i = -i;
  if (i >= size) i = 2 * size - 2 - i;
  return i;
}

// Tokens 0 to 63 are the window; 64 to 95 border it above, below, to the left and to the right.
INLINE int2 token_position(int token) {
  if (token < 64) return {token % 8, token / 8};
  int side = (token - 64) / 8, along = token % 8;
  int across = side % 2 ? 8 : -1;
  return side < 2 ? int2{along, across} : int2{across, along};
}

// The image is mirrored once at its edges, and is zero beyond that.
INLINE uint8_t read_input(const Enc4Params &p, int2 origin, int token, int plane, int word, int i) {
  int2 at = token_position(token);
  int index = word_index(mirror(origin.x + at.x, p.extent.x), mirror(origin.y + at.y, p.extent.y),
                         plane, word, p.extent);
  return token < 96 && index >= 0 ? p.input[4ll * index + i] : 0;
}

INLINE Tokens gather(const Enc4Params &p, int2 origin, int warp) {
  uint8_t bytes[CHANNELS / 8][2][2];
  UNROLLED(n, CHANNELS / 8) UNROLLED(r, 2) UNROLLED(i, 2) {
    int lane = lane_id();
    bytes[n][r][i] = read_input(p, origin, 16 * warp + 8 * r + lane / 4, n / 4,
                                n / 2 % 2 * 4 + lane % 4, n % 2 * 2 + i);
  }
  Tokens x;
  UNROLLED(n, CHANNELS / 8) UNROLLED(r, 2)
    x.at[0][n][r] = unpack(bytes[n][r][0] | bytes[n][r][1] << 8);
  return x;
}

// No mean and no 1/N: the gain absorbs the latter.
INLINE Tokens rms_norm(const Tokens &x, const uint8_t *gain) {
  Tokens sums = row_sums(x * x);
  half epsilon = __double2half(0x1p-13);
  Tokens padded = sums + map(sums, [=](half2) { return half2(epsilon, epsilon); });
  Tokens inverse = map(padded, [](half2 v) { return h2rsqrt(v); });
  return x * (inverse * load_columns<CHANNELS / 8>(gain));
}

// Not exp: a cubic lands in [1, 2), and the shift turns its fraction into an exponent.
INLINE half2 cubic_exponential(half2 x) {
  constexpr double LIMIT = 0.55615234375;
  half2 m = __hmul2(x, __float2half2_rn(0.017186790704727173f));
  m = __hmax2(m, half2(-LIMIT, -LIMIT));
  m = __hmin2(m, half2(LIMIT, LIMIT));
  half2 slope = __hfma2(__hneg2(m), m, half2(0.92724609375f, 0.92724609375f));
  half2 u = __hfma2(m, slope, half2(1.375f, 1.375f));
  return from_bits(bits(u) << 5 & 0x7FE07FE0);
}

INLINE half2 clamped_cubic(half2 x) {
  half2 linear = __float2half2_rn(0.4121621549129486f);
  half2 quadratic = __float2half2_rn(0.0810810774564743f);
  half2 offset = __float2half2_rn(0.5f);
  half2 limit = __float2half2_rn(2.0f);
  half2 y = __hmin2(__hmax2(x, __hneg2(limit)), limit);
  half2 slope = __hsub2(linear, __hmul2(quadratic, __habs2(y)));
  return __hmul2(x, __hadd2(offset, __hmul2(y, slope)));
}

// Phases 1 to 12: one head, with 64 queries and 96 keys. Queries and keys share their weights.
INLINE Tile<4, 4> attend(const uint4 *staged, const uint8_t *head) {
  OperandA<6, 1> x[5];
  const uint4 *mine = staged + lane_id();
  UNROLLED(m, 6) UNROLLED(k, 5) x[k].at[m][0] = mine[32 * (5 * m + k)];

  Tile<6, 4> keys = zeros<6, 4>(), values = zeros<6, 4>();
  UNROLLED(k, 5) {
    multiply(keys, x[k], load_weights<4, 1>(head + QUERY_KEY + 1024 * k));
    multiply(values, x[k], load_weights<4, 1>(head + VALUE + 1024 * k));
  }

  Tile<4, 12> scores = load_tile<4, 12>(head + SCORE_BIAS);
  OperandB<12, 1> packed_keys = pack_b_transposed(keys);
  multiply(scores, pack_a<4>(keys), packed_keys);

  Tile<4, 12> raised = map(scores, [](half2 v) { return cubic_exponential(v); });
  Tile<4, 12> shares = raised * map(row_sums(raised), [](half2 v) { return h2rcp(v); });

  OperandB<4, 3> packed_values = pack_b_transposed(transpose(values));
  Tile<4, 4> mixed = zeros<4, 4>();
  multiply(mixed, pack_a<4>(shares), packed_values);
  return mixed;
}

// Phases 13 to 20: all heads' results for this warp's tokens.
INLINE Tokens project(const Tokens &residual, const uint4 *staged, const uint8_t *weights) {
  Tokens x;
  UNROLLED(head, HEADS) {
    OperandA<1, 1> mixed = {staged[128 * head + lane_id()]};
    auto projection = load_weights<CHANNELS / 8, 1>(weights + PROJECTION + HEAD_STRIDE * head);
    if (head == 0) x = load_columns<CHANNELS / 8>(weights + PROJECTION_BIAS) + residual;
    multiply(x, mixed, projection);
  }
  return x;
}

// Phases 21 to 60: 160 -> 640 -> 160, in chunks of 32 hidden channels.
INLINE Tokens mlp(Tokens x, const uint8_t *weights) {
  Tokens normed = rms_norm(x, weights + MLP_GAIN);
  UNROLLED(i, CHUNKS) {
    const uint8_t *chunk = weights + (i ? SECOND_CHUNK + CHUNK_STRIDE * (i - 1) : FIRST_CHUNK);
    OperandB<4, 5> up = load_weights<4, 5>(chunk);
    Tile<1, 4> hidden = load_bias<4>(chunk + UP_BIAS);
    multiply(hidden, pack_a<1>(normed), up);

    hidden = map(hidden, [](half2 v) { return clamped_cubic(v); });
    auto down = load_weights<CHANNELS / 8, 1>(chunk + DOWN);
    if (i == 0) x = load_columns<CHANNELS / 8>(weights + MLP_BIAS) + x;
    multiply(x, pack_a<1>(hidden), down);
  }
  return x;
}

INLINE uint32_t word_of(uint4 fragment, int i) {
  return i == 0 ? fragment.x : i == 1 ? fragment.y : i == 2 ? fragment.z : fragment.w;
}

// Writes 32 channels of 16 tokens, which lie `Width` to a line from `corner`.
template <int Width>
INLINE void scatter(uint32_t *planes, int2 extent, int2 corner, int plane, uint4 fragment) {
  UNROLLED(i, 4) {
    uint32_t lane = lane_id(), row = lane / 4 + 8 * (i % 2);
    int index = word_index(corner.x + row % Width, corner.y + row / Width, plane,
                           lane % 4 | i / 2 * 4, extent);
    if (index >= 0) planes[index] = word_of(fragment, i);
  }
}

// Phase 61: each 2x2 patch of tokens becomes one row of 640 channels, and then one token.
INLINE void merge(const Enc4Params &p, const PackedTokens &x, uint32_t *staged, int2 origin,
                  uint32_t warp) {
  // Staged as [channel / 16][y][x][16].
  sync_token_warps();
  UNROLLED(k, 5) UNROLLED(i, 4) {
    uint32_t lane = lane_id(), row = lane / 4 + 8 * (i % 2), y = 2 * warp + row / 8;
    staged[256 * (2 * k + i / 2) + (lane % 4 | row % 8 << 2 | y << 5)] = word_of(x.at[0][k], i);
  }
  sync_token_warps();

  OperandA<1, 20> patches;
  UNROLLED(corner, 4) UNROLLED(k, 5) {
    uint32_t lane = lane_id();
    const uint32_t *first = staged + (lane << 1 & 24 | lane << 2 & ~63 | lane & 3) + 512 * k +
                            32 * (corner / 2) + 4 * (corner % 2);
    patches.at[0][5 * corner + k] = {first[0], first[128], first[256], first[384]};
  }

#pragma unroll 1
  for (int column = 32 * warp; column < CHANNELS; column += 128) {
    OperandB<4, 20> weights = load_weights<4, 20>(p.weights + MERGE + 640 * column);
    Tile<1, 4> merged = load_bias<4>(p.weights + MERGE_BIAS + 2 * column);
    multiply(merged, patches, weights);
    scatter<4>(p.merged, {p.extent.x >> 1, p.extent.y >> 1}, {origin.x >> 1, origin.y >> 1},
               column / 32, pack_a<1>(merged).at[0][0]);
  }
}

struct Pixel { half2 red_green; half blue; };

INLINE Pixel read_pixel(cudaTextureObject_t texture, int x, int y) {
  uint16_t texel[4];
  asm("tex.base.2d.v4.f16.s32 {%0, %1, %2, %3}, [%4, {%5, %6}];"
      : "=h"(texel[0]), "=h"(texel[1]), "=h"(texel[2]), "=h"(texel[3])
      : "l"(texture), "r"(x), "r"(y));
  return {half2(__ushort_as_half(texel[0]), __ushort_as_half(texel[1])),
          __ushort_as_half(texel[2])};
}

INLINE void write_pixel(cudaSurfaceObject_t surface, int x, int y, Pixel pixel, half alpha) {
  ushort4 channels = {__half_as_ushort(pixel.red_green.x), __half_as_ushort(pixel.red_green.y),
                      __half_as_ushort(pixel.blue), __half_as_ushort(alpha)};
  surf2Dwrite(channels, surface, x * sizeof channels, y, cudaBoundaryModeZero);
}

INLINE half exponential(half x) { return __float2half(__expf(__half2float(x))); }
INLINE half reciprocal(half x) { return __float2half(__fdividef(1.0f, __half2float(x))); }

// A thread's row holds the logits of nine filter taps and of a gate.
INLINE void filter_pixel(const Enc4Params &p, const half2 *row, int x, int y) {
  half2 logits[5];
  UNROLLED(i, 5) logits[i] = row[i];
  half2 larger = __hmax2(__hmax2(logits[0], logits[1]), __hmax2(logits[2], logits[3]));
  half largest = __hmax(__hmax(larger.x, larger.y), logits[4].x);

  half taps[9];
  UNROLLED(i, 4) {
    half2 lowered = __hsub2(logits[i], half2(largest, largest));
    taps[2 * i] = exponential(lowered.x);
    taps[2 * i + 1] = exponential(lowered.y);
  }
  taps[8] = exponential(__hsub(logits[4].x, largest));
  half sum = taps[0];
  UNROLLED(i, 8) sum = __hadd(sum, taps[i + 1]);
  half inverse = reciprocal(sum);
  UNROLLED(i, 9) taps[i] = __hmul(taps[i], inverse);

  Pixel centre, smooth = {from_bits(0), __ushort_as_half(0)};
  UNROLLED(i, 9) {
    Pixel texel = read_pixel(p.colour, min(max(x + i % 3 - 1, 0), p.extent.x - 1),
                             min(max(y + i / 3 - 1, 0), p.extent.y - 1));
    if (i == 4) centre = texel;
    smooth = {__hfma2(texel.red_green, half2(taps[i], taps[i]), smooth.red_green),
              __hfma(texel.blue, taps[i], smooth.blue)};
  }

  half gate = __float2half(__fdividef(1.0f, 1.0f + __expf(-__half2float(logits[4].y))));
  Pixel detail = {__hsub2(centre.red_green, __hmul2(smooth.red_green, half2(gate, gate))),
                  __hsub(centre.blue, __hmul(smooth.blue, gate))};

  // Lanes 1 and 8 further on hold the pixels to the right and below.
  half quarter = __float2half(0.25f);
  Pixel mean = {__hmul2(detail.red_green, half2(quarter, quarter)), __hmul(detail.blue, quarter)};
  UNROLLED(step, 2) {
    int delta = step ? 8 : 1;
    mean = {__hadd2(mean.red_green, __shfl_down_sync(~0u, mean.red_green, delta)),
            __hadd(mean.blue, __shfl_down_sync(~0u, mean.blue, delta))};
  }

  if (!inside(x, y, p.extent)) return;
  write_pixel(p.filtered, x, y, smooth, gate);
  write_pixel(p.detail, x, y, detail, taps[4]);
  if ((x | y) % 2 == 0 && inside(x + 1, y + 1, p.extent))
    write_pixel(p.coarse, x >> 1, y >> 1, mean, __ushort_as_half(0));
}

// Phase 62: twelve logits for each token, staged so that one thread can take a whole token.
INLINE void filter(const Enc4Params &p, const PackedTokens &x, half2 *staged, int2 origin,
                   uint32_t warp) {
  OperandB<2, 5> weights = load_weights<2, 5>(p.weights + FILTER);
  Tile<1, 2> logits = load_bias<2>(p.weights + FILTER_BIAS);
  multiply(logits, x, weights);

  sync_token_warps();
  uint32_t lane = lane_id();
  UNROLLED(n, 2) UNROLLED(r, 2) {
    uint32_t word = 4 * n + lane % 4;
    if (word < 6) staged[6 * (16 * warp + 8 * r + lane / 4) + word] = logits.at[0][n][r];
  }
  sync_token_warps();

  if (warp >= 2) return;
  uint32_t column = lane % 8, line = 4 * warp + lane / 8;
  filter_pixel(p, staged + 6 * column + 48 * line, origin.x + column, origin.y + line);
}

extern "C" __global__ void enc4(const Enc4Params p) {
  __shared__ uint4 smem[1024];
  uint32_t warp = threadIdx.z;
  int2 origin = {int(8 * blockIdx.x) - p.shift.x, int(8 * blockIdx.y) - p.shift.y};

  Tokens input = gather(p, origin, warp);
  PackedTokens normed = pack_a<1>(rms_norm(input, p.weights + INPUT_GAIN));
  if (warp < 6) {
    uint4 *mine = smem + 160 * warp + lane_id();
    UNROLLED(k, 5) mine[32 * k] = normed.at[0][k];
  }
  __syncthreads();

  Tile<4, 4> mixed = attend(smem, p.weights + HEAD_STRIDE * warp);
  __syncthreads();
  OperandA<4, 1> packed = pack_a<4>(mixed);
  uint4 *mine = smem + 128 * warp + lane_id();
  UNROLLED(m, 4) mine[32 * m] = packed.at[m][0];
  __syncthreads();
  if (warp > 3) return;

  PackedTokens output = pack_a<1>(mlp(project(input, smem + 32 * warp, p.weights), p.weights));
  UNROLLED(k, 5)
    scatter<8>(p.tokens, p.extent, {origin.x, origin.y + 2 * int(warp)}, k, output.at[0][k]);
  merge(p, output, reinterpret_cast<uint32_t *>(smem), origin, warp);
  filter(p, output, reinterpret_cast<half2 *>(smem), origin, warp);
}
