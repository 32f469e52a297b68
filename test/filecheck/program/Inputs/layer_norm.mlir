// Three passes over a row of any length, with a partial sum for each of 32 lanes.
tile.program <kernel = "layer_norm", names = ["x", "gain", "offset", "y", "means", "n", "eps"], grid = [3, 1, 1],
              examples = [[3, 100], [100], [100], [3, 100], [3], [100], [925353388]]> {
^bb0(%x: !tile.buffer<f32>, %gain: !tile.buffer<f32>, %offset: !tile.buffer<f32>, %y: !tile.buffer<f32>, %means: !tile.buffer<f32>, %n: index, %eps: !tile.tile<f32>):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %100 = tile.block_id <axis = 0> : index
  %101 = tile.index(%100, %n) <"x0 * x1"> : index
  %102 = tile.view(%x, %101, %n, %c1) : !tile.strided<1, f32>
  %103 = tile.splat <bits = 0> : !tile.tile<32xf32>
  %104 = scf.for %105 = %c0 to %n step %c32 iter_args(%106 = %103) -> (!tile.tile<32xf32>) {
    %107 = tile.read(%102, %105) <bits = 0> : !tile.tile<32xf32>
    %108 = tile.map(%106, %107) <"add.f32(x0, x1)"> : !tile.tile<32xf32>
    scf.yield %108 : !tile.tile<32xf32>
  }
  %109 = tile.index(%n) <"x0"> : !tile.tile<s32>
  %110 = tile.reduce(%104) <combiner = "add", axis = 0> <"add.f32(x0, x1)"> : !tile.tile<1xf32>
  %111 = tile.map(%110, %109) <"div.full.f32(x0, cvt.rn.f32.s32(x1))"> : !tile.tile<1xf32>
  %112 = scf.for %113 = %c0 to %n step %c32 iter_args(%114 = %103) -> (!tile.tile<32xf32>) {
    %115 = tile.read(%102, %113) <bits = 0> : !tile.tile<32xf32>
    %116 = tile.index(%113, %n) <"x0 + i0 < x1"> : !tile.tile<32xpred>
    %117 = tile.map(%114, %115, %111, %116) <"t0 = selp.f32(sub.f32(x1, x2), 0.0, x3); fma.rn.f32(t0, t0, x0)"> : !tile.tile<32xf32>
    scf.yield %117 : !tile.tile<32xf32>
  }
  %118 = tile.reduce(%112) <combiner = "add", axis = 0> <"add.f32(x0, x1)"> : !tile.tile<1xf32>
  %119 = tile.map(%118, %109, %eps) <"rcp.rn.f32(sqrt.rn.f32(add.f32(div.full.f32(x0, cvt.rn.f32.s32(x1)), x2)))"> : !tile.tile<1xf32>
  %120 = tile.grid_size <axis = 0> : index
  %121 = tile.view(%means, %c0, %120, %c1) : !tile.strided<1, f32>
  tile.write(%111, %121, %100) <>
  %122 = tile.view(%gain, %c0, %n, %c1) : !tile.strided<1, f32>
  %123 = tile.view(%offset, %c0, %n, %c1) : !tile.strided<1, f32>
  %124 = tile.view(%y, %101, %n, %c1) : !tile.strided<1, f32>
  scf.for %125 = %c0 to %n step %c32 {
    %126 = tile.read(%102, %125) <bits = 0> : !tile.tile<32xf32>
    %127 = tile.read(%122, %125) <bits = 0> : !tile.tile<32xf32>
    %128 = tile.read(%123, %125) <bits = 0> : !tile.tile<32xf32>
    %129 = tile.map(%126, %111, %119, %127, %128) <"fma.rn.f32(mul.f32(sub.f32(x0, x1), x2), x3, x4)"> : !tile.tile<32xf32> at 200:150
    tile.write(%129, %124, %125) <>
  }
}
