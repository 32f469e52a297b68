// Races, fences, and blocks that exit too early.
#include "twins.cuh"

// Only a reader in the middle of the block is not ordered before the store.
TWINS(one_of_many_readers, shared_race, 1, 160, 1) {
  __shared__ volatile float scale;
  if (t == 0) scale = x[0];
  __syncthreads();
  y[t] = scale;
  if (t / 32 != 2 || !BUG) PTX("bar.sync 1, %0;", "r"(BUG ? 128 : 160));
  if (t == 0) scale = x[1];  // here
}

TWINS(scan_in_a_warp, shared_race, 1, 32, 1) {
  __shared__ volatile float sums[32];
  sums[t] = x[t];
  for (int step = 1; step < 32; step *= 2) {
    __syncwarp();
    float other = t >= step ? sums[t - step] : 0;
    if (!BUG) __syncwarp();
    sums[t] = sums[t] + other;  // here
  }
  y[t] = sums[t];
}

TWINS(barrier_of_half_a_warp, shared_race, 1, 32, 1) {
  __shared__ float row[32];
  row[t] = x[t];
  __syncwarp(0xffff << (t & 16));
  y[t] = row[t ^ (BUG ? 16 : 8)];  // here
}

TWINS(shuffle_is_no_barrier, shared_race, 1, 32, 1) {
  __shared__ float row[32];
  row[t] = x[t];
  float first = __shfl_sync(~0u, x[t + 32], 0);
  if (!BUG) __syncwarp();
  y[t] = first * row[31 - t];  // here
}

TWINS(bins_read_too_early, shared_race, 1, 64, 1) {
  __shared__ unsigned bins[4];
  if (t < 4) bins[t] = 0;
  __syncthreads();
  if (t >= 32) atomicAdd(&bins[t % 4], 1);
  if (!BUG) __syncthreads();
  if (t < 4) work[t] = bins[t];  // here
}

TWINS(flag_between_warps, shared_race, 1, 64, 1) {
  __shared__ float data[32];
  __shared__ volatile int ready;
  if (t == 0) ready = 0;
  __syncthreads();
  if (t >= 32) {
    data[t - 32] = x[t];
    __syncwarp();
    if (!BUG) __threadfence_block();
    if (t == 32) ready = 1;
  } else {
    while (!ready) __nanosleep(10);
    __threadfence_block();
    y[t] = data[t];  // here
  }
}

TWINS(stencil_in_place, global_race, 3, 32, 1) {
  size_t i = 32 * b + t;
  float sum = x[i] + x[i + 32];
  (BUG ? x : y)[i] = sum;  // here
}

// Both warps load the row. Only in the bug does the second use it.
TWINS(spare_warp_loads_in_place, global_race, 2, 64, 1) {
  float v;
  asm volatile("ld.f32 %0, [%1];" : "=f"(v) : "l"(x + 32 * b + t % 32) : "memory");  // here
  if (t < 32) x[32 * b + t] = 2 * v;
  else if (BUG) y[64 * b + t] = v;
}

TWINS(tiles_overlap, global_race, 2, 32, 1) {
  y[(32 - BUG) * b + t] = x[32 * b + t];  // here
}

TWINS(cleared_by_the_first_block, global_race, 3, 32, 1) {
  if (BUG && b == 0) y[t] = 0;
  __syncthreads();
  atomicAdd(y + t, x[32 * b + t]);  // here
}

TWINS(atomic_of_a_block, global_race, 2, 32, 1) {
  atomicAdd_block(work + (BUG ? 0 : b), t);  // here
}

TWINS(volatile_is_not_atomic, global_race, 2, 1, 1) {
  volatile float *top = y;
  if (BUG) *top = fmaxf(*top, x[b]);  // here
  else for (unsigned seen = *(unsigned *)y, old = ~seen; old != seen;)
    old = seen, seen = atomicCAS((unsigned *)y, old, __float_as_uint(fmaxf(__uint_as_float(old), x[b])));
}

TWINS(through_global_memory, global_race, 1, 64, 1) {
  y[t] = x[t];
  if (!BUG) __syncthreads();
  y[64 + t] = y[63 - t];  // here
}

// The last block reads past its cache, so that only the writers need a fence. It resets the counter.
TWINS(volatile_parts, unfenced_flag, 3, 1, 1) {
  volatile float *parts = y + 1;
  parts[b] = x[b];
  if (!BUG) __threadfence();
  if (atomicInc(work, 100) != 2) return;
  *y = parts[0] + parts[1] + parts[2];  // here
  *work = 0;
}

TWINS(fence_of_a_block, unfenced_flag, 2, 64, 1) {
  if (b == 1) {
    y[t] = x[t];
    __syncthreads();
    if (t == 0) BUG ? __threadfence_block() : __threadfence(), *(volatile unsigned *)work = 1;
  } else {
    if (t == 0) while (!*(volatile unsigned *)work);
    __syncthreads();
    __threadfence();
    y[64 + t] = y[t];  // here
  }
}

TWINS(fence_without_barrier, unfenced_flag, 2, 32, 1) {
  __shared__ bool last;
  y[32 * b + t] = x[t];
  if (!BUG) __syncthreads();
  if (t == 0) __threadfence(), last = atomicAdd(work, 1), __threadfence();
  __syncthreads();
  if (last) y[64 + t] = y[t] + y[32 + t];  // here
}

TWINS(blocks_take_turns, unfenced_flag, 3, 64, 1) {
  for (unsigned turn = ~0u; t == 0 && turn != 2 - b;)
    if (BUG) asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(turn) : "l"(work) : "memory");
    else asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(turn) : "l"(work) : "memory");
  __syncthreads();
  y[t] += x[64 * b + t];  // here
  __syncthreads();
  if (t == 0) PTX("st.release.gpu.u32 [%0], %1;", "l"(work), "r"(3 - unsigned(b)));
}

TWINS(spin_lock, unfenced_flag, 3, 32, 1) {
  if (t == 0) while (atomicCAS(work, 0, 1));
  __syncthreads();
  __threadfence();
  y[t] += x[32 * b + t];  // here
  if (!BUG) __threadfence();
  __syncthreads();
  if (t == 0) atomicExch(work, 0);
}

TWINS(barrier_of_the_grid, unfenced_flag, 3, 64, 1) {
  y[64 * b + t] = x[t];
  __syncthreads();
  if (t == 0) {
    if (BUG) atomicAdd(work, 1);
    else PTX("red.release.gpu.add.u32 [%0], 1;", "l"(work));
    while (atomicAdd(work, 0) < 3) __nanosleep(20);
    __threadfence();
  }
  __syncthreads();
  x[64 * b + t] = y[64 * ((b + 1) % 3) + t];  // here
}

TWINS(flag_after_a_bulk_store, global_race, 2, 1, 1) {
  __shared__ float4 tile;
  if (b == 0) {
    tile = *(float4 *)x;
    PTX("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16; cp.async.bulk.commit_group;", "l"(y), "r"(SHARED(&tile)));
    if (BUG) PTX("cp.async.bulk.wait_group.read 0;");
    else PTX("cp.async.bulk.wait_group 0;");
    __threadfence();
    atomicExch(work, 1);
  } else {
    while (!atomicAdd(work, 0));
    __threadfence();
    y[4] = y[0];  // here
  }
}

TWINS(operand_of_wgmma, wgmma_missing_proxy_fence, 1, 128, 1) {
  __shared__ __align__(128) __half tile[128];
  if (BUG) PTX("fence.proxy.async;");
  tile[t] = x[t];
  if (!BUG) PTX("fence.proxy.async;");
  __syncthreads();
  y[t] = warpgroup_product(tile);  // here
}

// One thread's fence covers the other warps only after the barrier.
TWINS(fence_in_one_thread, missing_proxy_fence, 1, 64, 1) {
  __shared__ __align__(16) float tile[64];
  tile[t] = x[t];
  if (BUG && t == 0) PTX("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (t) return;
  if (!BUG) PTX("fence.proxy.async.shared::cta;");
  PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 256;", "l"(y), "r"(SHARED(tile)));  // here
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}

TWINS(fence_of_another_space, missing_proxy_fence, 1, 32, 1) {
  __shared__ __align__(16) float tile[32];
  __shared__ unsigned long long full;
  if (t == 0) PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(SHARED(&full)));
  y[t] = x[t];
  if (BUG) PTX("fence.proxy.async.shared::cta;");
  else PTX("fence.proxy.async;");
  __syncthreads();
  if (t == 0) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;", "r"(SHARED(&full)));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];", "r"(SHARED(tile)), "l"(y), "r"(SHARED(&full)));  // here
  }
  WAIT(&full, 0);
  x[t] = tile[31 - t];
}

TWINS(neighbour_exits_first, exit_while_in_use, 2, 32, 2) {
  __shared__ float row[32];
  row[t] = x[32 * b + t];
  CLUSTER_SYNC();
  y[32 * b + t] = ((float *)__cluster_map_shared_rank(row, b ^ 1))[t];
  if (!BUG) CLUSTER_SYNC();
}

TWINS(only_one_block_reads, exit_while_in_use, 4, 32, 2) {
  __shared__ float row[32];
  row[t] = x[32 * b + t];
  CLUSTER_SYNC();
  if (b % 2 == 0) y[32 * b + t] = ((float *)__cluster_map_shared_rank(row, 1))[t];
  if (!BUG) CLUSTER_SYNC();
}

TWINS(arrival_at_a_neighbour, exit_while_in_use, 2, 1, 2) {
  __shared__ unsigned long long empty;
  PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(SHARED(&empty)));
  CLUSTER_SYNC();
  PTX("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [at]; }", "r"(SHARED(&empty)), "r"(unsigned(b) ^ 1));
  if (!BUG) WAIT(&empty, 0);
}

TWINS(copy_to_a_neighbour, exit_while_in_use, 2, 1, 2) {
  __shared__ float4 tile;
  __shared__ unsigned long long full;
  PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(SHARED(&full)));
  if (b == 0) tile = *(float4 *)x;
  else PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16;", "r"(SHARED(&full)));
  PTX("fence.proxy.async;");
  CLUSTER_SYNC();
  if (b == 0) {
    PTX("{ .reg .b32 to, at; mapa.shared::cluster.u32 to, %0, 1; mapa.shared::cluster.u32 at, %1, 1;"
        "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%0], 16, [at]; }", "r"(SHARED(&tile)), "r"(SHARED(&full)));
  } else {
    WAIT(&full, 0);
    *(float4 *)y = tile;
  }
  if (!BUG) CLUSTER_SYNC();
}

TWINS(store_not_waited_for, exit_while_in_use, 1, 1, 1) {
  __shared__ float4 tile;
  tile = *(float4 *)x;
  PTX("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16; cp.async.bulk.commit_group;", "l"(y), "r"(SHARED(&tile)));
  if (!BUG) PTX("cp.async.bulk.wait_group.read 0;");
}
