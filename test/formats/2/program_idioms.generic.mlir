"builtin.module"() ({
  "tile.program"() <{at = #ptx.at<0:0>, signature = #tile.signature<kernel = "idioms", names = ["x", "y"]>}> ({
  ^bb0(%x: !tile.buffer<f32>, %y: !tile.buffer<f32>):
    %offsets = "tile.index"() <{at = #ptx.at<0:0>, formula = #tile.index_formula<"4 * i0 + i1">}> : () -> !tile.tile<4x4xs64>
    %columns = "tile.index"() <{at = #ptx.at<0:0>, formula = #tile.index_formula<"16 + i1">}> : () -> !tile.tile<1x4xs64>
    %a = "tile.gather"(%x, %offsets) <{at = #ptx.at<0:0>, fill = #tile.bits<bits = 0>}> : (!tile.buffer<f32>, !tile.tile<4x4xs64>) -> !tile.tile<4x4xf32>
    %row = "tile.gather"(%x, %columns) <{at = #ptx.at<0:0>, fill = #tile.bits<bits = 0>}> : (!tile.buffer<f32>, !tile.tile<1x4xs64>) -> !tile.tile<1x4xf32>
    %codes = "tile.gather"(%x, %offsets) <{at = #ptx.at<0:0>, fill = #tile.bits<bits = 0>}> : (!tile.buffer<f32>, !tile.tile<4x4xs64>) -> !tile.tile<4x4xs8>
    %b = "tile.dequantise"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "dequantise">}> ({
      %0 = "tile.map"(%codes, %row) <{at = #ptx.at<0:0>, formula = #tile.formula<"mul.f32(cvt.rn.f32.s8(x0), x1)">}> : (!tile.tile<4x4xs8>, !tile.tile<1x4xf32>) -> !tile.tile<4x4xf32>
      "tile.yield"(%0) <{at = #ptx.at<0:0>}> : (!tile.tile<4x4xf32>) -> ()
    }) : () -> !tile.tile<4x4xf32>
    %u, %v = "tile.rope"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "rope">}> ({
      %1 = "tile.map"(%a, %b, %row) <{at = #ptx.at<0:0>, formula = #tile.formula<"sub.f32(mul.f32(x0, cos.approx.f32(x2)), mul.f32(x1, sin.approx.f32(x2)))">}> : (!tile.tile<4x4xf32>, !tile.tile<4x4xf32>, !tile.tile<1x4xf32>) -> !tile.tile<4x4xf32>
      %2 = "tile.map"(%a, %b, %row) <{at = #ptx.at<0:0>, formula = #tile.formula<"add.f32(mul.f32(x1, cos.approx.f32(x2)), mul.f32(x0, sin.approx.f32(x2)))">}> : (!tile.tile<4x4xf32>, !tile.tile<4x4xf32>, !tile.tile<1x4xf32>) -> !tile.tile<4x4xf32>
      "tile.yield"(%1, %2) <{at = #ptx.at<0:0>}> : (!tile.tile<4x4xf32>, !tile.tile<4x4xf32>) -> ()
    }) : () -> (!tile.tile<4x4xf32>, !tile.tile<4x4xf32>)
    %zero = "tile.splat"() <{at = #ptx.at<0:0>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<4x4xf32>
    %product = "tile.gemm"(%u, %v, %zero) <{at = #ptx.at<0:0>, product = #tile.product<instruction = "fma.rn.f32">}> : (!tile.tile<4x4xf32>, !tile.tile<4x4xf32>, !tile.tile<4x4xf32>) -> !tile.tile<4x4xf32>
    %biased = "tile.bias"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "bias">}> ({
      %3 = "tile.map"(%product, %row) <{at = #ptx.at<0:0>, formula = #tile.formula<"add.f32(x0, x1)">}> : (!tile.tile<4x4xf32>, !tile.tile<1x4xf32>) -> !tile.tile<4x4xf32>
      "tile.yield"(%3) <{at = #ptx.at<0:0>}> : (!tile.tile<4x4xf32>) -> ()
    }) : () -> !tile.tile<4x4xf32>
    %below = "tile.index"() <{at = #ptx.at<0:0>, formula = #tile.index_formula<"i1 <= i0">}> : () -> !tile.tile<4x4xpred>
    %masked = "tile.mask"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "causal_mask">}> ({
      %4 = "tile.map"(%biased, %below) <{at = #ptx.at<0:0>, formula = #tile.formula<"selp.f32(x0, -inf, x1)">}> : (!tile.tile<4x4xf32>, !tile.tile<4x4xpred>) -> !tile.tile<4x4xf32>
      "tile.yield"(%4) <{at = #ptx.at<0:0>}> : (!tile.tile<4x4xf32>) -> ()
    }) : () -> !tile.tile<4x4xf32>
    %weights = "tile.function"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "exp">}> ({
      %5 = "tile.map"(%masked) <{at = #ptx.at<0:0>, formula = #tile.formula<"ex2.approx.f32(mul.f32(x0, 1.442695))">}> : (!tile.tile<4x4xf32>) -> !tile.tile<4x4xf32>
      "tile.yield"(%5) <{at = #ptx.at<0:0>}> : (!tile.tile<4x4xf32>) -> ()
    }) : () -> !tile.tile<4x4xf32>
    "tile.scatter"(%weights, %y, %offsets) <{at = #ptx.at<0:0>, update = #tile.update<>}> : (!tile.tile<4x4xf32>, !tile.buffer<f32>, !tile.tile<4x4xs64>) -> ()
  }) : () -> ()
}) : () -> ()

