builtin.module {
  tile.program <kernel = "sample", names = ["a", "b", "c", "top", "m", "k", "scale"], grid = [3, 1, 1]> {
  ^bb0(%a: !tile.buffer<f16>, %b: !tile.buffer<f16>, %c: !tile.buffer<f32>, %top: !tile.buffer<f32>, %m: index, %k: index, %scale: !tile.tile<f32>):
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %n = arith.constant 16 : index
    %x = tile.block_id <axis = 0> : index
    %blocks = tile.grid_size <axis = 0> : index
    %covered = tile.index(%blocks, %m) <"32 * x0 >= x1"> : i1
    tile.assume(%covered)
    %row = tile.index(%x) <"32 * x0"> : index
    %steps = tile.index(%k) <"(x0 + 15) // 16"> : index
    %left = tile.view(%a, %zero, %m, %k, %k, %one) : !tile.strided<2, f16>
    %start = tile.splat <bits = 0> : !tile.tile<32x16xf32>
    %sums = scf.for %step = %zero to %steps step %one iter_args(%sum = %start) -> (!tile.tile<32x16xf32>) {
      %column = tile.index(%step) <"16 * x0"> : index
      %p = tile.read(%left, %row, %column) <bits = 0> : !tile.tile<32x16xf16>
      %offsets = tile.index(%column, %k) <"x1 * i0 + x0 + i1"> : !tile.tile<16x16xs64>
      %inside = tile.index(%column, %k) <"x0 + i1 < x1"> : !tile.tile<1x16xpred>
      %q = tile.gather(%b, %offsets, %inside) <bits = 0> : !tile.tile<16x16xf16>
      %turned = tile.permute(%q) <axes = [1, 0]> : !tile.tile<16x16xf16>
      %next = tile.gemm(%p, %turned, %sum) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32>
      scf.yield %next : !tile.tile<32x16xf32>
    }
    %scaled = tile.map(%sums, %scale) <"mul.rn.f32(x0, x1)"> : !tile.tile<32x16xf32>
    %reversed = tile.index <"15 - i0"> : !tile.tile<16xs64>
    %mirror = tile.take(%scaled, %reversed) <axis = 1> : !tile.tile<32x16xf32>
    %result = tile.view(%c, %zero, %m, %n, %n, %one) : !tile.strided<2, f32>
    tile.write(%mirror, %result, %row, %zero) <>
    %largest = tile.reduce(%scaled) <combiner = "max", axis = 1, order = [[4, 1], [4, 4]]> <"max.f32(x0, x1)"> : !tile.tile<32x1xf32>
    %flat = tile.reshape(%largest) : !tile.tile<32xf32>
    %places = tile.index <"i0"> : !tile.tile<32xs64>
    tile.scatter(%flat, %top, %places) <combiner = "add">
  }
}

