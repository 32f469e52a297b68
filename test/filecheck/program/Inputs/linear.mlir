// y = silu(x @ w.T + bias), in tiles of 32x16, with the blocks in one row-major line.
tile.program <kernel = "linear", names = ["x", "w", "bias", "y", "m", "n", "k"], grid = [9, 1, 1],
              examples = [[70, 40], [44, 40], [44], [70, 44], [70], [44], [40]]> {
^bb0(%x: !tile.buffer<f16>, %w: !tile.buffer<f16>, %bias: !tile.buffer<f32>, %y: !tile.buffer<f16>, %m: index, %n: index, %k: index):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = tile.index(%k) <"x0 % 8 == 0"> : i1
  tile.assume(%0)
  %1 = tile.block_id <axis = 0> : index
  %2 = tile.index(%1, %n) <"32 * (x0 // ((x1 + 15) // 16))"> : index
  %3 = tile.index(%1, %n) <"16 * (x0 % ((x1 + 15) // 16))"> : index
  %4 = tile.index(%k) <"(x0 + 15) // 16"> : index
  %5 = tile.splat <bits = 0> : !tile.tile<32x16xf32>
  %6 = scf.for %7 = %c0 to %4 step %c1 iter_args(%8 = %5) -> (!tile.tile<32x16xf32>) {
    %9 = tile.index(%7) <"16 * x0"> : index
    %10 = tile.view(%x, %c0, %m, %k, %k, %c1) : !tile.strided<2, f16>
    %11 = tile.read(%10, %2, %9) <bits = 0> : !tile.tile<32x16xf16> at 40:20
    %12 = tile.view(%w, %c0, %n, %k, %k, %c1) : !tile.strided<2, f16>
    %13 = tile.read(%12, %3, %9) <bits = 0> : !tile.tile<16x16xf16> at 44:24
    %14 = tile.permute(%13) <axes = [1, 0]> : !tile.tile<16x16xf16>
    %15 = tile.gemm(%11, %14, %8) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32> at 60:40
    scf.yield %15 : !tile.tile<32x16xf32>
  }
  %16 = tile.view(%bias, %c0, %n, %c1) : !tile.strided<1, f32>
  %17 = tile.read(%16, %3) <bits = 0> : !tile.tile<16xf32> at 80:60
  %18 = tile.reshape(%17) : !tile.tile<1x16xf32>
  %19 = tile.broadcast(%18) : !tile.tile<32x16xf32>
  %20 = tile.map(%6, %19) <"t0 = add.f32(x0, x1); cvt.rn.f16.f32(div.full.f32(t0, add.f32(ex2.approx.f32(mul.f32(t0, -1.442695)), 1.0)))"> : !tile.tile<32x16xf16> at 90:70
  %21 = tile.view(%y, %c0, %m, %n, %n, %c1) : !tile.strided<2, f16>
  tile.write(%20, %21, %2, %3) <> at 120:100
}
