builtin.module {
  tile.program <kernel = "idioms", names = ["x", "y"]> {
  ^bb0(%x: !tile.buffer<f32>, %y: !tile.buffer<f32>):
    %offsets = tile.index <"4 * i0 + i1"> : !tile.tile<4x4xs64>
    %columns = tile.index <"16 + i1"> : !tile.tile<1x4xs64>
    %a = tile.gather(%x, %offsets) <bits = 0> : !tile.tile<4x4xf32>
    %row = tile.gather(%x, %columns) <bits = 0> : !tile.tile<1x4xf32>
    %codes = tile.gather(%x, %offsets) <bits = 0> : !tile.tile<4x4xs8>
    %b = tile.dequantise <kind = "dequantise"> : !tile.tile<4x4xf32> {
      %0 = tile.map(%codes, %row) <"mul.f32(cvt.rn.f32.s8(x0), x1)"> : !tile.tile<4x4xf32>
      tile.yield(%0)
    }
    %u, %v = tile.rope <kind = "rope"> : !tile.tile<4x4xf32>, !tile.tile<4x4xf32> {
      %1 = tile.map(%a, %b, %row) <"sub.f32(mul.f32(x0, cos.approx.f32(x2)), mul.f32(x1, sin.approx.f32(x2)))"> : !tile.tile<4x4xf32>
      %2 = tile.map(%a, %b, %row) <"add.f32(mul.f32(x1, cos.approx.f32(x2)), mul.f32(x0, sin.approx.f32(x2)))"> : !tile.tile<4x4xf32>
      tile.yield(%1, %2)
    }
    %zero = tile.splat <bits = 0> : !tile.tile<4x4xf32>
    %product = tile.gemm(%u, %v, %zero) <instruction = "fma.rn.f32"> : !tile.tile<4x4xf32>
    %biased = tile.bias <kind = "bias"> : !tile.tile<4x4xf32> {
      %3 = tile.map(%product, %row) <"add.f32(x0, x1)"> : !tile.tile<4x4xf32>
      tile.yield(%3)
    }
    %below = tile.index <"i1 <= i0"> : !tile.tile<4x4xpred>
    %masked = tile.mask <kind = "causal_mask"> : !tile.tile<4x4xf32> {
      %4 = tile.map(%biased, %below) <"selp.f32(x0, -inf, x1)"> : !tile.tile<4x4xf32>
      tile.yield(%4)
    }
    %weights = tile.function <kind = "exp"> : !tile.tile<4x4xf32> {
      %5 = tile.map(%masked) <"ex2.approx.f32(mul.f32(x0, 1.442695))"> : !tile.tile<4x4xf32>
      tile.yield(%5)
    }
    tile.scatter(%weights, %y, %offsets) <>
  }
}
