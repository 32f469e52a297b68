// Functions that are not inlined: structs of mixed widths by value, early returns, a loop, a
// parameter whose address is taken, shared memory that two calls use, recursion and an MMA.
#define CALLED __device__ __noinline__

struct Mixed { signed char small; short half; float real; long long wide; };
struct Table { int entries[6]; };

CALLED Mixed step(Mixed m, int rounds) {
  if (rounds == 3) return m;
  for (int i = 0; i < rounds; ++i) {
    m.small -= 77;
    m.half += m.small;
    m.wide = m.wide * 5 + m.half;
  }
  m.real *= 0.5f;
  return m;
}

CALLED int pick(Table table, int index) {
  table.entries[(index + 1) % 6] += 9;
  return table.entries[index % 6] + table.entries[2];
}

CALLED int exchange(int value) {
  __shared__ int slots[32];
  int old = value < 0 ? 0 : slots[threadIdx.x ^ 1];
  __syncthreads();
  slots[threadIdx.x] = value;
  __syncthreads();
  return old;
}

CALLED int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

CALLED float relu(float x) { return fmaxf(x, 0.0f); }

CALLED float4 multiply(uint4 a, uint2 b, float4 d) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return d;
}

extern "C" __global__ void mixed(int *data) {
  int t = threadIdx.x, *own = data + 8 * t;
  Mixed m = step(step({(signed char)own[0], (short)own[1], 1.0f + t, own[2]}, t % 5), 2);
  Table table = {{own[0], own[1], own[2], own[3], own[4], own[5]}};
  own[0] = m.small, own[1] = m.half, own[2] = m.real, own[3] = m.wide >> 7;
  own[4] = pick(table, t) + pick(table, t + 2);
  exchange(-1 - t);
  own[5] = exchange(t);
  own[6] = fibonacci(t % 5);
}

extern "C" __global__ void layer(uint4 *data) {
  uint4 *own = data + threadIdx.x, b = own[64];
  float4 d = multiply(own[32], {b.z, b.w}, multiply(own[0], {b.x, b.y}, {0, 0, 0, 0}));
  *(float4 *)own = {relu(d.x), relu(d.y), relu(d.z), relu(d.w)};
}
