// RUN: xdsl-opt %s -p cse,dce | filecheck %s

// Positions do not keep equal ops apart, and a tile op has the effects of its instructions.

!tile = !tile.tile<8x8xf16, "4c2 8r1 | 2c1">

ptx.module <version = "8.5", target = ["sm_80"], address_size = 64> {
  ptx.func <name = "k", kind = "entry"> (<name = "data", space = "param", type = "u64">) {
    %p = ptx.ld<param.u64> [@data] : i64 at 1:1
    %q = ptx.add<s64> %p, 128 : i64 at 2:2
    %same = ptx.add<s64> %p, 128 : i64 at 3:3
    %x = tile.load(%q) <instruction = "ld.global.b32", offsets = [0]> : !tile at 4:4
    %unused = tile.load(%q) <instruction = "ld.global.b32", offsets = [4]> : !tile at 5:5
    %volatile = tile.load(%q) <instruction = "ld.volatile.global.b32", offsets = [0]> : !tile at 6:6
    %y = tile.map(%x) <"neg.f16x2(x0)"> : !tile at 7:7
    %again = tile.map(%x) <"neg.f16x2(x0)"> : !tile at 8:8
    %convergent = tile.transpose(%x) : !tile at 9:9
    tile.store(%y, %q) <instruction = "st.global.b32", offsets = [0]> at 10:10
    tile.store(%again, %same) <instruction = "st.global.b32", offsets = [4]> at 11:11
    ptx.ret
    ptx.end
  }
}

// CHECK:      %q = ptx.add
// CHECK-NEXT: %x = tile.load
// CHECK-NEXT: %volatile = tile.load
// CHECK-NEXT: %y = tile.map(%x) {{.*}} at 7:7
// CHECK-NEXT: %convergent = tile.transpose
// CHECK-NEXT: tile.store(%y, %q)
// CHECK-NEXT: tile.store(%y, %q)
