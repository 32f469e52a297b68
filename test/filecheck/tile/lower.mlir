// RUN: xdsl-opt %s --print-op-generic | xdsl-opt -p lower-tiles -t ptx | filecheck %s

// Lowering needs nothing but the ops: these were never instructions.

!pairs = !tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8">
!sums = !tile.tile<8x1xf16, "4x 8r1 |">
!bytes = !tile.tile<8x16xe4m3, "4c4 8r1 | 4c1">

ptx.module <version = "8.5", target = ["sm_90"], address_size = 64> {
  ptx.func <name = "k", kind = "entry"> (<name = "data", space = "param", type = "u64">) {
    %p = ptx.ld<param.u64> [@data] : i64
    %x = tile.load(%p) <instruction = "ld.global.v2.b32", offsets = [8], registers = 2> : !pairs
    %s = tile.reduce(%x) <combiner = "add", axis = 1>
        <"t0 = add.f16x2(x0, x2); t1 = add.f16x2(x1, x3); add.f16(add.f16x2(t0, bfly.b16x2(t0, 1)), add.f16x2(t1, bfly.b16x2(t1, 1)))">
        : !sums
    %w = tile.broadcast(%s) : !pairs
    %y = tile.map(%x, %w) <"fma.rn.f16x2(x0, x1, 0.5)"> : !pairs
    %q = tile.pack(%y) <"cvt.rn.satfinite.e4m3x2.f16x2(x0)"> : !bytes
    tile.store(%q, %p) <instruction = "st.global.b32", offsets = [0]>
    ptx.ret
    ptx.end
  }
}

// Both halves of a register go through the tree, and its shuffle, together.
// CHECK:      ld.global.v2.b32 {[[X0:%\w+]], [[X1:%\w+]]}, [%p+8];
// CHECK-NEXT: add.f16x2 [[T:%\w+]], [[X0]], [[X1]];
// CHECK-NEXT: shfl.sync.bfly.b32 [[U:%\w+]], [[T]], 1, 31, -1;
// CHECK-NEXT: add.f16x2 [[V:%\w+]], [[T]], [[U]];
// CHECK-NEXT: mov.b32 {[[LOW:%\w+]], [[HIGH:%\w+]]}, [[V]];
// CHECK-NEXT: add.f16 [[S:%\w+]], [[LOW]], [[HIGH]];
// CHECK-NEXT: mov.b32 [[W:%\w+]], {[[S]], [[S]]};
// CHECK-NEXT: mov.b32 [[HALF:%\w+]], 939538432;
// CHECK-NEXT: fma.rn.f16x2 [[Y0:%\w+]], [[X0]], [[W]], [[HALF]];
// CHECK-NEXT: fma.rn.f16x2 [[Y1:%\w+]], [[X1]], [[W]], [[HALF]];
// CHECK-NEXT: cvt.rn.satfinite.e4m3x2.f16x2 [[Q0:%\w+]], [[Y0]];
// CHECK-NEXT: cvt.rn.satfinite.e4m3x2.f16x2 [[Q1:%\w+]], [[Y1]];
// CHECK-NEXT: mov.b32 [[Q:%\w+]], {[[Q0]], [[Q1]]};
// CHECK-NEXT: st.global.b32 [%p], [[Q]];
