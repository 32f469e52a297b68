// RUN: xdsl-opt %s -p name-idioms --split-input-file | filecheck %s

// Rearrangements fold, an invariant leaves its loop, and a map is no larger than its operands.
// CHECK-LABEL: kernel = "simplify"
// CHECK:      %[[A:.*]] = tile.gather
// CHECK-NEXT: %[[S:.*]] = tile.map(%s) <"mul.f32(x0, 2.0)"> : !tile.tile<f32>
// CHECK-NEXT: scf.for {{.*}} iter_args(%[[T:.*]] = %[[A]])
// CHECK-NEXT:   tile.map(%[[T]], %[[S]], %[[A]]) <"add.f32(mul.f32(x0, x1), x2)">
// CHECK-NEXT:   scf.yield
tile.program <kernel = "simplify", names = ["x", "n", "s"]> {
^bb0(%x: !tile.buffer<f32>, %n: index, %s: !tile.tile<f32>):
  %one = arith.constant 1 : index
  %0 = tile.index <"8 * i0 + i1"> : !tile.tile<4x8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<4x8xf32>
  %2 = scf.for %i = %one to %n step %one iter_args(%t = %1) -> (!tile.tile<4x8xf32>) {
    %3 = tile.permute(%t) <axes = [1, 0]> : !tile.tile<8x4xf32>
    %4 = tile.permute(%3) <axes = [1, 0]> : !tile.tile<4x8xf32>
    %5 = tile.broadcast(%s) : !tile.tile<4x8xf32>
    %6 = tile.map(%4, %5) <"mul.f32(x0, mul.f32(x1, 2.0))"> : !tile.tile<4x8xf32>
    %7 = tile.map(%6, %1) <"add.f32(x0, x1)"> : !tile.tile<4x8xf32>
    scf.yield %7 : !tile.tile<4x8xf32>
  }
  tile.scatter(%2, %x, %0) <>
}

// -----

// CHECK-LABEL: kernel = "rows"
// CHECK:      tile.softmax <kind = "softmax", axis = 1, width = 8
// CHECK-NEXT:   tile.reduce{{.*}}"max"
// CHECK:        div.rn.f32
// CHECK-NEXT:   tile.yield
// CHECK:      tile.norm <kind = "rms_norm", axis = 0, width = 4, facts = {{\[}}["epsilon", "1e-05"]]
// CHECK:      tile.activation <kind = "leaky_relu", facts = {{\[}}["slope", "0.1"]]
tile.program <kernel = "rows", names = ["x"], examples = [[4, 8]]> {
^bb0(%x: !tile.buffer<f32>):
  %0 = tile.index <"8 * i0 + i1"> : !tile.tile<4x8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<4x8xf32>
  %2 = tile.reduce(%1) <combiner = "max", axis = 1> <"max.f32(x0, x1)"> : !tile.tile<4x1xf32>
  %3 = tile.map(%1, %2) <"ex2.approx.f32(sub.f32(x0, x1))"> : !tile.tile<4x8xf32>
  %4 = tile.reduce(%3) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : !tile.tile<4x1xf32>
  %5 = tile.map(%3, %4) <"div.rn.f32(x0, x1)"> : !tile.tile<4x8xf32>
  %6 = tile.reduce(%5, %5) <combiner = "add", axis = 0> <"add.f32(x0, x1)"> : !tile.tile<1x8xf32>
  %7 = tile.map(%5, %6) <"mul.f32(x0, rsqrt.approx.f32(fma.rn.f32(x1, 0.25, 1e-05)))"> : !tile.tile<4x8xf32>
  %8 = tile.map(%7) <"max.f32(x0, mul.f32(x0, 0.1))"> : !tile.tile<4x8xf32>
  tile.scatter(%8, %x, %0) <>
}

// -----

// The variance comes from one pass, and the scale is multiplied out.
// CHECK-LABEL: kernel = "moments"
// CHECK:      tile.norm <kind = "layer_norm", axis = 1, width = 8
// CHECK-NOT:  tile.activation
tile.program <kernel = "moments", names = ["x"], examples = [[8]]> {
^bb0(%x: !tile.buffer<f32>):
  %0 = tile.index <"i0"> : !tile.tile<8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<8xf32>
  %2 = tile.reduce(%1) <combiner = "add", axis = 0> <"add.f32(x0, x1)"> : !tile.tile<1xf32>
  %3 = tile.reduce(%1, %1) <combiner = "add", axis = 0> <"add.f32(x0, x1)"> : !tile.tile<1xf32>
  %4 = tile.map(%2) <"mul.f32(x0, 0.125)"> : !tile.tile<1xf32>
  %5 = tile.map(%3, %4) <"max.f32(sub.f32(mul.f32(x0, 0.125), mul.f32(x1, x1)), 0.0)"> : !tile.tile<1xf32>
  %6 = tile.map(%5) <"rsqrt.approx.f32(add.f32(x0, 1e-05))"> : !tile.tile<1xf32>
  %7 = tile.map(%1, %4, %6) <"fma.rn.f32(x0, x2, neg.f32(mul.f32(x1, x2)))"> : !tile.tile<8xf32>
  tile.scatter(%7, %x, %0) <>
}

// -----

// The sum is of other exponentials than those that it divides.
// CHECK-LABEL: kernel = "near_miss"
// CHECK-NOT:  tile.softmax
tile.program <kernel = "near_miss", names = ["x"], examples = [[4, 8]]> {
^bb0(%x: !tile.buffer<f32>):
  %0 = tile.index <"8 * i0 + i1"> : !tile.tile<4x8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<4x8xf32>
  %2 = tile.map(%1) <"ex2.approx.f32(mul.f32(x0, 0.5))"> : !tile.tile<4x8xf32>
  %3 = tile.reduce(%2) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : !tile.tile<4x1xf32>
  %4 = tile.map(%1, %3) <"div.rn.f32(ex2.approx.f32(x0), x1)"> : !tile.tile<4x8xf32>
  tile.scatter(%4, %x, %0) <>
}

// -----

// CUDA's expf.
// CHECK-LABEL: kernel = "library"
// CHECK:      tile.function <kind = "exp">
// CHECK-NEXT:   tile.map
// CHECK-NEXT:   tile.yield
tile.program <kernel = "library", names = ["x"]> {
^bb0(%x: !tile.buffer<f32>):
  %0 = tile.index <"i0"> : !tile.tile<8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<8xf32>
  %2 = tile.map(%1) <"fma.rm.f32(cvt.sat.f32.f32(fma.rn.f32(x0, 0x3BBB989D, 0.5)), 252.0, 12582913.0)"> : !tile.tile<8xf32>
  %3 = tile.map(%1, %2) <"fma.rn.f32(x0, 0x3FB8AA3B, neg.f32(add.f32(x1, -12583039.0)))"> : !tile.tile<8xf32>
  %4 = tile.map(%1, %2, %3) <"mul.f32(ex2.approx.ftz.f32(fma.rn.f32(x0, 0x32A57060, x2)), shl.b32(x1, 23))"> : !tile.tile<8xf32>
  tile.scatter(%4, %x, %0) <>
}
