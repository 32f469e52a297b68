// RUN: xdsl-opt %s -p convert-tile-to-linalg | filecheck %s
// RUN: xdsl-opt %s -p convert-tile-to-linalg | xdsl-opt -p convert-tile-to-linalg | filecheck %s
// RUN: xdsl-opt %s -p 'convert-tile-to-linalg{phases=2}' | filecheck %s --check-prefix PHASE
// RUN: xdsl-opt %s -p 'convert-tile-to-linalg{phases=1 epilogue=true}' | filecheck %s --check-prefix EPILOGUE
// RUN: xdsl-opt %s -p 'convert-tile-to-linalg{lines="40-49"}' | filecheck %s --check-prefix LINES

!a = !tile.tile<16x32xe4m3, "4c4 8r1 | 4c1 2r8 2c16">
!b = !tile.tile<32x32xe4m3, "4r4 8c1 | 4r1 2r16 4c8">
!d = !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">

// Another dialect's function stays, and keeps its name.
// CHECK:      func.func private @k_1(i32)
// CHECK-NOT:  ptx.module
func.func private @k_1(i32)

ptx.module <version = "8.4", target = ["sm_89"], address_size = 64> {
  ptx.func <name = "k", kind = "entry"> (<name = "p", space = "param", type = "u64">, <name = "s", space = "param", type = "f32">) {
    %p = ptx.ld<param.u64> [@p] : i64
    %scale = ptx.ld<param.f32> [@s] : i32

    // The second B is declared with k in the accumulator's order (4r2, not 4r4), so nothing moves.
    // CHECK:      func.func @k_2(
    // CHECK-SAME:   tensor<32x32xf8E4M3FN> {ptx.via = "ld.global.v4.u32", ptx.line = 11 : i64, ptx.layout = "4r4 8c1 | 4r1 2r16 4c8"}
    // CHECK-SAME:   tensor<32x32xf8E4M3FN> {ptx.via = "ld.global.v4.u32", ptx.line = 22 : i64, ptx.layout = "4r2 8c1 | 2r1 4r8 4c8"}
    // CHECK-SAME:   -> (tensor<16x32xf16> {ptx.via = "st.global.v4.u32", ptx.line = 31 : i64,
    // CHECK:        linalg.matmul
    // CHECK:        arith.truncf %{{.*}} : f16 to f8E4M3FN
    // CHECK-NOT:    linalg.transpose
    // CHECK:        linalg.matmul
    %a = tile.load(%p) <instruction = "ld.global.v4.u32", offsets = [0], registers = 4> : !a at 10:3
    %b = tile.load(%p) <instruction = "ld.global.v4.u32", offsets = [512, 1024], registers = 4> : !b at 11:4
    %zero = tile.splat <bits = 0> : !d
    %h = tile.gemm(%a, %b, %zero) <instruction = "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16"> : !d at 20:6 attributes {phase = 1}
    %packed = tile.pack(%h) <"cvt.rn.satfinite.e4m3x2.f16x2(x0)"> : !tile.tile<16x32xe4m3, "4c4 8r1 | 2c1 2r8 2c2 2c16"> at 21:10
    %w = tile.load(%p) <instruction = "ld.global.v4.u32", offsets = [1536, 2048], registers = 4> : !b at 22:18
    %y = tile.gemm(%packed, %w, %zero) <instruction = "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16"> : !d at 30:20 attributes {phase = 2}
    tile.store(%y, %p) <instruction = "st.global.v4.u32", offsets = [0, 16], registers = 4> at 31:24

    // A sum of squares that joins only two of a row's four lanes leaves two partial sums.
    // CHECK:      func.func @k_3(%{{.*}}: tensor<8x8xf32> {{.*}}, %[[SCALE:.*]]: f32 {{.*}}) -> (tensor<8x2xf32>
    // CHECK:        arith.mulf
    // CHECK:        linalg.reduce ins(%{{.*}}:tensor<8x2x4xf32>) outs(%{{.*}}:tensor<8x2xf32>) dimensions = [2]
    // CHECK:        arith.mulf %{{.*}}, %[[SCALE]] : f32
    %x = tile.load(%p) <instruction = "ld.global.v2.f32", offsets = [4096], registers = 2> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1"> at 40:26
    %sums = tile.reduce(%x) <combiner = "add", axis = 1> <"t0 = fma.rn.f32(x0, x0, mul.f32(x1, x1)); add.f32(t0, bfly.b32(t0, 1))"> : !tile.tile<8x2xf32, "2x 2c1 8r1 |"> at 41:27
    %means = tile.map(%sums, %scale) <"mul.f32(x0, x1)"> : !tile.tile<8x2xf32, "2x 2c1 8r1 |"> at 50:31
    %r = tile.to_registers(%means) : i32
    ptx.st<global.f32> [%p], %r

    // A register that may differ between lanes gives a value for each, whatever the layout says.
    // CHECK:      func.func @k_4(%{{.*}}: tensor<32xf32> {{.*}}) -> (tensor<32xf32>
    %own = ptx.ld<local.f32> [%p] : i32
    %root = tile.map(%own) <"sqrt.rn.f32(x0)"> : !tile.tile<1x1xf32, "32x |"> at 60:34
    tile.store(%root, %p) <instruction = "st.local.f32", offsets = [0]> at 61:35
    ptx.end
  }
}

// PHASE:      func.func @k_phase_2(
// PHASE-SAME:   tensor<16x32xf8E4M3FN> {ptx.via = "registers", ptx.line = 21 : i64, ptx.layout = "4c2 8r1 | 2c1 2r8 4c8"}
// PHASE-NOT:    linalg.generic
// PHASE:        linalg.matmul
// PHASE-NOT:  func.func

// EPILOGUE: func.func @k_phase_1_with_epilogue({{.*}}) -> (tensor<16x32xf8E4M3FN> {ptx.via = "registers", ptx.line = 21 : i64,

// LINES:     func.func @k_lines_40_49({{.*}}) -> (tensor<8x2xf32> {ptx.via = "registers", ptx.line = 41 : i64,
// LINES-NOT: f32 {ptx.via
