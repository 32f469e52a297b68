// Causal attention. One loop takes the tiles below the diagonal, and another those on it.
tile.program <kernel = "attention", names = ["q", "k", "v", "out", "lse", "length", "scale"], grid = [3, 2, 1],
              examples = [[2, 90, 16], [2, 90, 16], [2, 90, 16], [2, 90, 16], [2, 90], [90], [1048576000]]> {
^bb0(%q: !tile.buffer<f16>, %k: !tile.buffer<f16>, %v: !tile.buffer<f16>, %out: !tile.buffer<f16>, %lse: !tile.buffer<f32>, %length: index, %scale: !tile.tile<f32>):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %100 = tile.block_id <axis = 0> : index
  %101 = tile.block_id <axis = 1> : index
  %102 = tile.index(%100) <"32 * x0"> : index
  %103 = tile.index(%101, %length) <"16 * x0 * x1"> : index
  %104 = tile.view(%q, %103, %length, %c16, %c16, %c1) : !tile.strided<2, f16>
  %105 = tile.view(%k, %103, %length, %c16, %c16, %c1) : !tile.strided<2, f16>
  %106 = tile.view(%v, %103, %length, %c16, %c16, %c1) : !tile.strided<2, f16>
  %107 = tile.read(%104, %102, %c0) <bits = 0> : !tile.tile<32x16xf16>
  %108 = tile.map(%scale) <"mul.f32(x0, 1.442695)"> : !tile.tile<f32>
  %109 = tile.splat <bits = 4286578688> : !tile.tile<32x1xf32>
  %110 = tile.splat <bits = 0> : !tile.tile<32x1xf32>
  %111 = tile.splat <bits = 0> : !tile.tile<32x16xf32>
  %112 = tile.index(%100) <"2 * x0"> : index
  %113 = tile.index(%100, %length) <"min(2 * x0 + 2, (x1 + 15) // 16)"> : index
  %114:3 = scf.for %115 = %c0 to %112 step %c1 iter_args(%116 = %109, %117 = %110, %118 = %111)
      -> (!tile.tile<32x1xf32>, !tile.tile<32x1xf32>, !tile.tile<32x16xf32>) {
    %119 = tile.index(%115) <"16 * x0"> : index
    %120 = tile.read(%105, %119, %c0) <bits = 0> : !tile.tile<16x16xf16>
    %121 = tile.permute(%120) <axes = [1, 0]> : !tile.tile<16x16xf16>
    %122 = tile.gemm(%107, %121, %111) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32> at 50:30
    %123 = tile.map(%122, %108) <"mul.f32(x0, x1)"> : !tile.tile<32x16xf32>
    %124 = tile.reduce(%123, %116) <combiner = "max", axis = 1, seeds = 1> <"max.f32(x0, x1)"> : !tile.tile<32x1xf32> at 70:50
    %125 = tile.map(%123, %124) <"ex2.approx.f32(sub.f32(x0, x1))"> : !tile.tile<32x16xf32>
    %126 = tile.map(%116, %124) <"ex2.approx.f32(sub.f32(x0, x1))"> : !tile.tile<32x1xf32>
    %127 = tile.reduce(%125) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : !tile.tile<32x1xf32>
    %128 = tile.map(%117, %126, %127) <"fma.rn.f32(x0, x1, x2)"> : !tile.tile<32x1xf32> at 80:60
    %129 = tile.map(%118, %126) <"mul.f32(x0, x1)"> : !tile.tile<32x16xf32>
    %130 = tile.map(%125) <"cvt.rn.f16.f32(x0)"> : !tile.tile<32x16xf16>
    %131 = tile.read(%106, %119, %c0) <bits = 0> : !tile.tile<16x16xf16>
    %132 = tile.gemm(%130, %131, %129) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32> at 90:70
    scf.yield %124, %128, %132 : !tile.tile<32x1xf32>, !tile.tile<32x1xf32>, !tile.tile<32x16xf32>
  }
  %133:3 = scf.for %134 = %112 to %113 step %c1 iter_args(%135 = %114#0, %136 = %114#1, %137 = %114#2)
      -> (!tile.tile<32x1xf32>, !tile.tile<32x1xf32>, !tile.tile<32x16xf32>) {
    %138 = tile.index(%134) <"16 * x0"> : index
    %139 = tile.read(%105, %138, %c0) <bits = 0> : !tile.tile<16x16xf16>
    %140 = tile.permute(%139) <axes = [1, 0]> : !tile.tile<16x16xf16>
    %141 = tile.gemm(%107, %140, %111) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32> at 50:30
    %142 = tile.index(%138, %102) <"x0 + i1 <= x1 + i0"> : !tile.tile<32x16xpred>
    %143 = tile.map(%141, %108, %142) <"selp.f32(mul.f32(x0, x1), -inf, x2)"> : !tile.tile<32x16xf32> at 60:40
    %144 = tile.reduce(%143, %135) <combiner = "max", axis = 1, seeds = 1> <"max.f32(x0, x1)"> : !tile.tile<32x1xf32> at 70:50
    %145 = tile.map(%143, %144) <"ex2.approx.f32(sub.f32(x0, x1))"> : !tile.tile<32x16xf32>
    %146 = tile.map(%135, %144) <"ex2.approx.f32(sub.f32(x0, x1))"> : !tile.tile<32x1xf32>
    %147 = tile.reduce(%145) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : !tile.tile<32x1xf32>
    %148 = tile.map(%136, %146, %147) <"fma.rn.f32(x0, x1, x2)"> : !tile.tile<32x1xf32> at 80:60
    %149 = tile.map(%137, %146) <"mul.f32(x0, x1)"> : !tile.tile<32x16xf32>
    %150 = tile.map(%145) <"cvt.rn.f16.f32(x0)"> : !tile.tile<32x16xf16>
    %151 = tile.read(%106, %138, %c0) <bits = 0> : !tile.tile<16x16xf16>
    %152 = tile.gemm(%150, %151, %149) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<32x16xf32> at 90:70
    scf.yield %144, %148, %152 : !tile.tile<32x1xf32>, !tile.tile<32x1xf32>, !tile.tile<32x16xf32>
  }
  %153 = tile.map(%133#2, %133#1) <"cvt.rn.f16.f32(div.full.f32(x0, x1))"> : !tile.tile<32x16xf16> at 110:90
  %154 = tile.view(%out, %103, %length, %c16, %c16, %c1) : !tile.strided<2, f16>
  tile.write(%153, %154, %102, %c0) <>
  %155 = tile.map(%133#0, %133#1) <"mul.f32(add.f32(x0, lg2.approx.f32(x1)), 0.6931472)"> : !tile.tile<32x1xf32>
  %156 = tile.reshape(%155) : !tile.tile<32xf32>
  %157 = tile.index(%101, %length) <"x0 * x1"> : index
  %158 = tile.view(%lse, %157, %length, %c1) : !tile.strided<1, f32>
  tile.write(%156, %158, %102) <>
}
