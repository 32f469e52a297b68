// RUN: xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s

// CHECK:      tile.program <kernel = "ops", names = ["x", "y", "n", "scale"], grid = [2, 1, 1], examples = {{.*}}[8]{{.*}}, exact = false> {
// CHECK-NEXT: ^bb0(%x: !tile.buffer<u8>, %y: !tile.buffer<f32>, %n: index, %scale: !tile.tile<f32>):
tile.program <kernel = "ops", names = ["x", "y", "n", "scale"], grid = [2, 1, 1],
              examples = [[64], [4, 8], [8], [0]], exact = false> {
^bb0(%x: !tile.buffer<u8>, %y: !tile.buffer<f32>, %n: index, %scale: !tile.tile<f32>):
  %one = arith.constant 1 : index

  // CHECK:      %id = tile.block_id <axis = 0> : index
  // CHECK-NEXT: %blocks = tile.grid_size <axis = 2> : index
  // CHECK-NEXT: %even = tile.index(%n) <"x0 % 2 == 0"> : i1
  // CHECK-NEXT: tile.assume(%even)
  %id = tile.block_id <axis = 0> : index
  %blocks = tile.grid_size <axis = 2> : index
  %even = tile.index(%n) <"((x0%2) == 0)"> : i1
  tile.assume(%even)

  // A view may see a buffer as another type.
  // CHECK-NEXT: %view = tile.view(%x, %id, %n, %n, %n, %one) : !tile.strided<2, f16>
  // CHECK-NEXT: %a = tile.read(%view, %id, %id) <bits = 64512> : !tile.tile<16x16xf16> at 12:3
  // CHECK-NEXT: tile.write(%a, %view, %id, %id) <combiner = "max">
  %view = tile.view(%x, %id, %n, %n, %n, %one) : !tile.strided<2, f16>
  %a = tile.read(%view, %id, %id) <bits = 0xFC00> : !tile.tile<16x16xf16> at 12:3
  tile.write(%a, %view, %id, %id) <combiner = "max">

  // CHECK-NEXT: %offsets = tile.index <"where(i0 < 2, (3, 1)[i1 & 1], min(i0, 3))"> : !tile.tile<4x8xs32>
  // CHECK-NEXT: %inside = tile.index(%n) <"i1 < x0"> : !tile.tile<1x8xpred>
  // CHECK-NEXT: %b = tile.gather(%y, %offsets, %inside) <bits = 0> : !tile.tile<4x8xf32>
  // CHECK-NEXT: tile.scatter(%b, %y, %offsets) <>
  %offsets = tile.index <"where(i0 < 2, (3, 1)[i1 & 1], min(i0, 3))"> : !tile.tile<4x8xs32>
  %inside = tile.index(%n) <"i1 < x0"> : !tile.tile<1x8xpred>
  %b = tile.gather(%y, %offsets, %inside) <bits = 0> : !tile.tile<4x8xf32>
  tile.scatter(%b, %y, %offsets) <>

  // CHECK-NEXT: %split = tile.reshape(%b) : !tile.tile<2x2x8xf32>
  // CHECK-NEXT: %turned = tile.permute(%split) <axes = [0, 2, 1]> : !tile.tile<2x8x2xf32>
  // CHECK-NEXT: %odd = tile.index <"2 * i0 + 1"> : !tile.tile<4xs32>
  // CHECK-NEXT: %half = tile.take(%b, %odd) <axis = 1> : !tile.tile<4x4xf32>
  // CHECK-NEXT: %wide = tile.concat(%b, %half) <axis = 1> : !tile.tile<4x12xf32>
  // CHECK-NEXT: %c = tile.broadcast(%scale) : !tile.tile<2x2x2xf32>
  %split = tile.reshape(%b) : !tile.tile<2x2x8xf32>
  %turned = tile.permute(%split) <axes = [0, 2, 1]> : !tile.tile<2x8x2xf32>
  %odd = tile.index <"2 * i0 + 1"> : !tile.tile<4xs32>
  %half = tile.take(%b, %odd) <axis = 1> : !tile.tile<4x4xf32>
  %wide = tile.concat(%b, %half) <axis = 1> : !tile.tile<4x12xf32>
  %c = tile.broadcast(%scale) : !tile.tile<2x2x2xf32>

  // CHECK-NEXT: %d = tile.gemm(%split, %turned, %c) <instruction = "fma.rn.f32"> : !tile.tile<2x2x2xf32>
  // CHECK-NEXT: %e = tile.map(%b, %scale, %inside) <"selp.f32(x0, x1, x2)"> : !tile.tile<4x8xf32>
  // CHECK-NEXT: %f = tile.reduce(%b, %e, %scale) <combiner = "add", axis = 1, order = {{\[}}[4, 2], [2, 1]], seeds = 1> <"add.f32(x0, x1)"> : !tile.tile<4x1xf32>
  %d = tile.gemm(%split, %turned, %c) <instruction = "fma.rn.f32"> : !tile.tile<2x2x2xf32>
  %e = tile.map(%b, %scale, %inside) <"selp.f32(x0, x1, x2)"> : !tile.tile<4x8xf32>
  %f = tile.reduce(%b, %e, %scale) <combiner = "add", axis = 1, order = [[4, 2], [2, 1]], seeds = 1>
      <"add.f32(x0, x1)"> : !tile.tile<4x1xf32>
}
