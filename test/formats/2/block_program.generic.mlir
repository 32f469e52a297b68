"builtin.module"() ({
  "tile.program"() <{at = #ptx.at<0:0>, signature = #tile.signature<kernel = "sample", names = ["a", "b", "c", "top", "m", "k", "scale"], grid = [3, 1, 1]>}> ({
  ^bb0(%a: !tile.buffer<f16>, %b: !tile.buffer<f16>, %c: !tile.buffer<f32>, %top: !tile.buffer<f32>, %m: index, %k: index, %scale: !tile.tile<f32>):
    %zero = "arith.constant"() <{value = 0 : index}> : () -> index
    %one = "arith.constant"() <{value = 1 : index}> : () -> index
    %n = "arith.constant"() <{value = 16 : index}> : () -> index
    %x = "tile.block_id"() <{at = #ptx.at<0:0>, along = #tile.axis<axis = 0>}> : () -> index
    %blocks = "tile.grid_size"() <{at = #ptx.at<0:0>, along = #tile.axis<axis = 0>}> : () -> index
    %covered = "tile.index"(%blocks, %m) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"32 * x0 >= x1">}> : (index, index) -> i1
    "tile.assume"(%covered) <{at = #ptx.at<0:0>}> : (i1) -> ()
    %row = "tile.index"(%x) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"32 * x0">}> : (index) -> index
    %steps = "tile.index"(%k) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"(x0 + 15) // 16">}> : (index) -> index
    %left = "tile.view"(%a, %zero, %m, %k, %k, %one) <{at = #ptx.at<0:0>}> : (!tile.buffer<f16>, index, index, index, index, index) -> !tile.strided<2, f16>
    %start = "tile.splat"() <{at = #ptx.at<0:0>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<32x16xf32>
    %sums = "scf.for"(%zero, %steps, %one, %start) ({
    ^bb0(%step: index, %sum: !tile.tile<32x16xf32>):
      %column = "tile.index"(%step) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"16 * x0">}> : (index) -> index
      %p = "tile.read"(%left, %row, %column) <{at = #ptx.at<0:0>, fill = #tile.bits<bits = 0>}> : (!tile.strided<2, f16>, index, index) -> !tile.tile<32x16xf16>
      %offsets = "tile.index"(%column, %k) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"x1 * i0 + x0 + i1">}> : (index, index) -> !tile.tile<16x16xs64>
      %inside = "tile.index"(%column, %k) <{at = #ptx.at<0:0>, formula = #tile.index_formula<"x0 + i1 < x1">}> : (index, index) -> !tile.tile<1x16xpred>
      %q = "tile.gather"(%b, %offsets, %inside) <{at = #ptx.at<0:0>, fill = #tile.bits<bits = 0>}> : (!tile.buffer<f16>, !tile.tile<16x16xs64>, !tile.tile<1x16xpred>) -> !tile.tile<16x16xf16>
      %turned = "tile.permute"(%q) <{at = #ptx.at<0:0>, permutation = #tile.permutation<axes = [1, 0]>}> : (!tile.tile<16x16xf16>) -> !tile.tile<16x16xf16>
      %next = "tile.gemm"(%p, %turned, %sum) <{at = #ptx.at<0:0>, product = #tile.product<instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32">}> : (!tile.tile<32x16xf16>, !tile.tile<16x16xf16>, !tile.tile<32x16xf32>) -> !tile.tile<32x16xf32>
      "scf.yield"(%next) : (!tile.tile<32x16xf32>) -> ()
    }) : (index, index, index, !tile.tile<32x16xf32>) -> !tile.tile<32x16xf32>
    %scaled = "tile.map"(%sums, %scale) <{at = #ptx.at<0:0>, formula = #tile.formula<"mul.rn.f32(x0, x1)">}> : (!tile.tile<32x16xf32>, !tile.tile<f32>) -> !tile.tile<32x16xf32>
    %reversed = "tile.index"() <{at = #ptx.at<0:0>, formula = #tile.index_formula<"15 - i0">}> : () -> !tile.tile<16xs64>
    %mirror = "tile.take"(%scaled, %reversed) <{at = #ptx.at<0:0>, along = #tile.axis<axis = 1>}> : (!tile.tile<32x16xf32>, !tile.tile<16xs64>) -> !tile.tile<32x16xf32>
    %result = "tile.view"(%c, %zero, %m, %n, %n, %one) <{at = #ptx.at<0:0>}> : (!tile.buffer<f32>, index, index, index, index, index) -> !tile.strided<2, f32>
    "tile.write"(%mirror, %result, %row, %zero) <{at = #ptx.at<0:0>, update = #tile.update<>}> : (!tile.tile<32x16xf32>, !tile.strided<2, f32>, index, index) -> ()
    %largest = "tile.reduce"(%scaled) <{at = #ptx.at<0:0>, reduction = #tile.reduction<combiner = "max", axis = 1, order = [[4, 1], [4, 4]]>, formula = #tile.formula<"max.f32(x0, x1)">}> : (!tile.tile<32x16xf32>) -> !tile.tile<32x1xf32>
    %flat = "tile.reshape"(%largest) <{at = #ptx.at<0:0>}> : (!tile.tile<32x1xf32>) -> !tile.tile<32xf32>
    %places = "tile.index"() <{at = #ptx.at<0:0>, formula = #tile.index_formula<"i0">}> : () -> !tile.tile<32xs64>
    "tile.scatter"(%flat, %top, %places) <{at = #ptx.at<0:0>, update = #tile.update<combiner = "add">}> : (!tile.tile<32xf32>, !tile.buffer<f32>, !tile.tile<32xs64>) -> ()
  }) : () -> ()
}) : () -> ()

