// y = x @ ((nibbles(w) - 8) * scales).T, where a byte of w holds an even k in its low half.
tile.program <kernel = "int4", names = ["x", "w", "scales", "y"], grid = [2, 1, 1],
              examples = [[16, 64], [16, 32], [2, 16], [16, 16]]> {
^bb0(%x: !tile.buffer<f16>, %w: !tile.buffer<u8>, %scales: !tile.buffer<f16>, %y: !tile.buffer<f32>):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %100 = tile.block_id <axis = 0> : index
  %101 = tile.splat <bits = 0> : !tile.tile<16x8xf32>
  %102 = scf.for %103 = %c0 to %c2 step %c1 iter_args(%104 = %101) -> (!tile.tile<16x8xf32>) {
    %105 = tile.index(%103) <"64 * i0 + 32 * x0 + i1"> : !tile.tile<16x32xs64>
    %106 = tile.gather(%x, %105) <bits = 0> : !tile.tile<16x32xf16>
    %107 = tile.index(%103, %100) <"32 * (8 * x1 + i0) + 16 * x0 + i1"> : !tile.tile<8x16x1xs64>
    %108 = tile.gather(%w, %107) <bits = 0> : !tile.tile<8x16x1xu8>
    %109 = tile.map(%108) <"and.b16(cvt.u16.u8(x0), 15)"> : !tile.tile<8x16x1xu16>
    %110 = tile.map(%108) <"shr.u16(cvt.u16.u8(x0), 4)"> : !tile.tile<8x16x1xu16>
    %111 = tile.concat(%109, %110) <axis = 2> : !tile.tile<8x16x2xu16>
    %112 = tile.reshape(%111) : !tile.tile<8x32xu16>
    %113 = tile.index(%103, %100) <"16 * x0 + 8 * x1 + i0"> : !tile.tile<8x1xs64>
    %114 = tile.gather(%scales, %113) <bits = 0> : !tile.tile<8x1xf16>
    %115 = tile.map(%112, %114) <"mul.f16(sub.f16(or.b16(x0, 0x6400), 1032.0), x1)"> : !tile.tile<8x32xf16> at 50:30
    %116 = tile.permute(%115) <axes = [1, 0]> : !tile.tile<32x8xf16>
    %117 = tile.gemm(%106, %116, %104) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<16x8xf32>
    scf.yield %117 : !tile.tile<16x8xf32>
  }
  %118 = tile.index(%100) <"16 * i0 + 8 * x0 + i1"> : !tile.tile<16x8xs64>
  tile.scatter(%102, %y, %118) <>
}
