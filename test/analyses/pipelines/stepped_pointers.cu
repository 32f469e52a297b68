// nvcc -ptx -arch=sm_80 stepped_pointers.cu
// A B as template libraries write it: the host gives 64-bit steps beside the pointers, and the
// shared pointers go round their ring by increments.
#include "../../kernels/cuda/pipeline.cuh"

struct Operand { long long pitch, rows_ahead, next_tile; const char *data; };
struct Params { Operand a, b; float *out; int n, k; };

template <int Columns> DEVICE void copy_and_step(half *tile, const char *&from, const Operand &o) {
  constexpr int kChunks = Columns / 8;
  UNROLL for (int i = 0; i < 2; i++) {
    unsigned n = i * kThreads + threadIdx.x;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 ::"r"(swizzled<Columns>(tile, n / kChunks, n % kChunks)), "l"(from));
    from += i ? o.next_tile : o.rows_ahead;
  }
}

DEVICE void go_round(int &offset, int &stage) {
  offset += sizeof(Stage);
  if (++stage == kStages) stage = 0, offset -= kStages * sizeof(Stage);
}

KERNEL __launch_bounds__(kThreads) stepped_pointers(Params p) {
  __shared__ __align__(128) Stage ring[kStages];
  const char *a = p.a.data + (blockIdx.y * kTile + threadIdx.x / 4) * p.a.pitch + threadIdx.x % 4 * 16;
  const char *b = p.b.data + threadIdx.x / 8 * p.b.pitch + blockIdx.x * 128 + threadIdx.x % 8 * 16;
  int read = 0, read_stage = 0, write = 0, write_stage = 0;
  auto fetch = [&](bool wanted) {
    Stage &stage = *(Stage *)((char *)ring + write);
    if (wanted) copy_and_step<kDepth>(stage.a, a, p.a), copy_and_step<kTile>(stage.b, b, p.b);
    asm volatile("cp.async.commit_group;");
    go_round(write, write_stage);
  };
  float acc[2][4][4] = {};
  fetch(true), fetch(true);
#pragma unroll 1
  for (int left = p.k / kDepth; left > 0; left--) {
    wait_for_copies<kStages - 2>();
    fetch(left > 2);
    UNROLL for (int second = 0; second < 2; second++)
      multiply(acc, load_fragments(*(Stage *)((char *)ring + read), second));
    go_round(read, read_stage);
  }
  float *out = p.out + (blockIdx.y * kTile + warp_row()) * p.n + blockIdx.x * kTile + warp_column();
  UNROLL for (int i = 0; i < 2; i++)
    UNROLL for (int j = 0; j < 4; j++)
      out[(16 * i + acc_row(0)) * p.n + acc_col(j, 0)] =
          acc[i][j][0] + acc[i][j][1] + acc[i][j][2] + acc[i][j][3];
}
