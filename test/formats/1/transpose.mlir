builtin.module {
  ptx.module <version = "8.0", target = ["sm_80"], address_size = 64> {
    ptx.func <name = "transpose", kind = "entry", linkage = "visible"> (
        <name = "x", space = "param", type = "u64">,
        <name = "y", space = "param", type = "u64">) at 6:0 {
      %rd0 = ptx.ld<param.u64> [@x] : i64 at 10:1
      %rd1 = ptx.ld<param.u64> [@y] : i64 at 11:2
      %r0 = ptx.mov<u32> tid.x : i32 at 12:3
      %rd2 = ptx.mul<wide.u32> %r0, 16 : i64 at 13:4
      %rd3 = ptx.add<u64> %rd0, %rd2 : i64 at 14:5
      %rd4 = ptx.add<u64> %rd1, %rd2 : i64 at 15:6
      %r1, %r2, %r3, %r4 = ptx.ld<global.v4.b32> [%rd3] : i32, i32, i32, i32 at 16:7
      %0 = tile.from_registers(%r1, %r2) : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8"> at 18:9
      %1 = tile.from_registers(%r3) : !tile.tile<8x8xf16, "4r2 8c1 | 2r1"> at 18:9
      %2 = tile.splat <bits = 0> : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8"> at 18:9
      %3 = tile.mma_chain(%0, %1, %2) <instruction = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16"> : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8"> at 18:9 attributes {phase = 1 : i64}
      %4 = tile.epilogue : !tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8"> at 19:10 {
        %5 = tile.transpose(%3) : !tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8"> at 19:10
        tile.yield(%5)
      }
      %6, %7 = tile.to_registers(%4) : i32, i32 at 21:12
      ptx.st<global.v2.b32> [%rd4], {%6, %7} at 21:12
      ptx.ret at 22:13
      ptx.end
    }
  }
}

