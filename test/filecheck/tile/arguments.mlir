// RUN: xdsl-opt %s | xdsl-opt -p lower-tiles -t ptx | filecheck %s

// Tiles cross edges as block arguments, and a swizzled load finds its own addresses.

!half = !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
!a = !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">
!b = !tile.tile<16x8xf16, "4r2 8c1 | 2r1 2r8">

ptx.module <version = "8.5", target = ["sm_80"], address_size = 64> {
  ptx.func <name = "k", kind = "entry"> () {
    ptx.var <name = "ring", space = "shared", type = "b8", dims = [4096], align = 128>
    %ring = ptx.mov<u32> @ring : i32
    %lane = ptx.mov<u32> laneid : i32
    %row = ptx.shl<b32> %lane, 5 : i32
    %one = tile.splat <bits = 15360> : !half
    ptx.fallthrough ^again(%ring, %one)
  ^again(%stage: i32, %sum: !half):
    ptx.label "again"
    %b = tile.load(%stage, %row)
        <instruction = "ldmatrix.sync.aligned.m8n8.x1.shared.b16", offsets = [64], swizzle = [0, 16]>
        : !b at 7:7 from <strides = "0:0 2:2">
    %a = tile.concat(%sum, %one) <axis = 1> : !a
    %d = tile.mma_chain(%a, %b, %sum) <instruction = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16">
        : !half at 10:10 from <gemm = 1> attributes {phase = 1}
    %next = ptx.add<s32> %stage, 1024 : i32
    %more = ptx.setp<lt.u32> %next, 3072 : i1
    ptx.cond_bra %more, ^again(%next, %d), ^done
  ^done:
    tile.store(%d, %ring) <instruction = "st.shared.v2.b32", offsets = [0], registers = 2>
    ptx.ret
    ptx.end
  }
}

// CHECK:      again:
// CHECK-NEXT: add.s32 [[FIRST:%\w+]], [[STAGE:%\w+]], %row;
// CHECK-NEXT: xor.b32 [[INDEX:%\w+]], %row, 16;
// CHECK-NEXT: add.s32 [[SECOND:%\w+]], [[STAGE]], [[INDEX]];
// CHECK-NEXT: ldmatrix{{.*}} {[[B0:%\w+]]}, {{\[}}[[FIRST]]+64];
// CHECK-NEXT: ldmatrix{{.*}} {[[B1:%\w+]]}, {{\[}}[[SECOND]]+64];
// CHECK-NEXT: mov.b32 [[ONE:%\w+]], 1006648320;
// CHECK-NEXT: mma.sync{{.*}} {[[D0:%\w+]], [[D1:%\w+]]}, {[[D0]], [[D1]], [[ONE]], [[ONE]]}, {[[B0]], [[B1]]}, {[[D0]], [[D1]]};
// CHECK:      st.shared.v2.b32 [%ring], {[[D0]], [[D1]]};
