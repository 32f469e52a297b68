// Turns the halves of each of a token's heads, by the angles of the position that a buffer gives.
tile.program <kernel = "rope", names = ["q", "positions", "cos", "sin"], grid = [5, 1, 1],
              examples = [[5, 4, 16], [5], [9, 8], [9, 8]]> {
^bb0(%q: !tile.buffer<f32>, %positions: !tile.buffer<s32>, %cos: !tile.buffer<f32>, %sin: !tile.buffer<f32>):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %100 = tile.block_id <axis = 0> : index
  %101 = tile.index(%100) <"x0"> : !tile.tile<s64>
  %102 = tile.gather(%positions, %101) <bits = 0> : !tile.tile<s32>
  %103 = tile.index(%102) <"8 * x0 + i1"> : !tile.tile<1x8xs64>
  %104 = tile.gather(%cos, %103) <bits = 0> : !tile.tile<1x8xf32>
  %105 = tile.gather(%sin, %103) <bits = 0> : !tile.tile<1x8xf32>
  %106 = tile.index(%100) <"64 * x0"> : index
  %107 = tile.view(%q, %106, %c4, %c16, %c16, %c1) : !tile.strided<2, f32>
  %108 = tile.read(%107, %c0, %c0) <bits = 0> : !tile.tile<4x8xf32>
  %109 = tile.read(%107, %c0, %c8) <bits = 0> : !tile.tile<4x8xf32>
  %110 = tile.map(%108, %109, %104, %105) <"fma.rn.f32(x0, x2, neg.f32(mul.f32(x1, x3)))"> : !tile.tile<4x8xf32> at 30:20
  tile.write(%110, %107, %c0, %c0) <>
  %111 = tile.map(%108, %109, %104, %105) <"fma.rn.f32(x1, x2, mul.f32(x0, x3))"> : !tile.tile<4x8xf32> at 40:30
  tile.write(%111, %107, %c0, %c8) <>
}
