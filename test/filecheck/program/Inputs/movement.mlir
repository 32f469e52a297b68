// Every way to move elements: takes, joins, tables, batches, seeds, conditions and atomics.
tile.program <kernel = "movement", names = ["x", "order", "y", "top", "n"], grid = [2, 1, 1],
              examples = [[8, 16], [16], [2, 8, 32], [8], [13]]> {
^bb0(%x: !tile.buffer<f32>, %order: !tile.buffer<s32>, %y: !tile.buffer<f32>, %top: !tile.buffer<f32>, %n: index):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %block = tile.block_id <axis = 0> : index
  %xs = tile.view(%x, %c0, %c8, %n, %c16, %c1) : !tile.strided<2, f32>
  %a = tile.read(%xs, %c0, %c0) <bits = 0x40000000> : !tile.tile<8x16xf32>

  %0 = tile.index <"i0 % 2 + i0 // 2 % 4 * 4 + i0 // 8 * 2"> : !tile.tile<16xs32>
  %swizzled = tile.take(%a, %0) <axis = 1> : !tile.tile<8x16xf32>
  %1 = tile.index <"i0 // 2"> : !tile.tile<4xs32>
  %repeated = tile.take(%swizzled, %1) <axis = 1> : !tile.tile<8x4xf32>
  %2 = tile.index <"(9, 2, 15, 4)[i0]"> : !tile.tile<4xs32>
  %picked = tile.take(%swizzled, %2) <axis = 1> : !tile.tile<8x4xf32>
  %3 = tile.index <"1 + i0 % 2 + i0 // 2 * 8"> : !tile.tile<4xs32>
  %gapped = tile.take(%swizzled, %3) <axis = 1> : !tile.tile<8x4xf32>
  %4 = tile.index(%block) <"max(i0 - x0, 0) * 3"> : !tile.tile<4xs32>
  %5 = tile.gather(%order, %4) <bits = 0> : !tile.tile<4xs32>
  %6 = tile.index(%5) <"-x0 % 16"> : !tile.tile<4xs32>
  %chosen = tile.take(%a, %6) <axis = 1> : !tile.tile<8x4xf32>
  %joined = tile.concat(%repeated, %picked, %gapped, %chosen) <axis = 1> : !tile.tile<8x16xf32>

  %left = tile.reshape(%joined) : !tile.tile<2x8x8xf32>
  %7 = tile.index <"16 * i2 + i1"> : !tile.tile<1x8x8xs32>
  %8 = tile.index <"(i1 < i2) | (i1 == 7)"> : !tile.tile<1x8x8xpred>
  %right = tile.gather(%x, %7, %8) <bits = 0> : !tile.tile<1x8x8xf32>
  %ones = tile.splat <bits = 0x3F800000> : !tile.tile<2x8x8xf32>
  %9 = tile.gemm(%left, %right, %ones) <instruction = "fma.rn.f32"> : !tile.tile<2x8x8xf32>
  %10 = tile.permute(%9) <axes = [1, 2, 0]> : !tile.tile<8x8x2xf32>
  %product = tile.reshape(%10) : !tile.tile<8x16xf32>

  %half = tile.splat <bits = 0x3F000000> : !tile.tile<f32>
  %sums = tile.reduce(%a, %joined, %half) <combiner = "add", axis = 1, order = [[4, 1], [4, 4]], seeds = 1>
      <"add.f32(x0, x1)"> : !tile.tile<8x1xf32>
  %odd = tile.index(%block) <"x0 & 1"> : i1
  %rest = scf.if %odd -> (!tile.tile<8x16xf32>) {
    %11 = tile.broadcast(%sums) : !tile.tile<8x16xf32>
    scf.yield %11 : !tile.tile<8x16xf32>
  } else {
    scf.yield %swizzled : !tile.tile<8x16xf32>
  }
  %both = tile.concat(%product, %rest) <axis = 1> : !tile.tile<8x32xf32>
  %12 = tile.index(%block) <"256 * x0 + 32 * i0 + (i1 ^ i0)"> : !tile.tile<8x32xs64>
  %13 = tile.index <"where(i0 < 4, i1, 31 - i1) >= 2"> : !tile.tile<8x32xpred>
  tile.scatter(%both, %y, %12, %13) <>

  %14 = tile.reduce(%rest) <combiner = "min", axis = 0> <"min.f32(x0, x1)"> : !tile.tile<1x16xf32>
  %15 = tile.index <"i1 >> 1"> : !tile.tile<1x16xs32>
  tile.scatter(%14, %top, %15) <combiner = "max">
}
