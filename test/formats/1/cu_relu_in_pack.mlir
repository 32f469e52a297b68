builtin.module {
  ptx.module <version = "9.0", target = ["sm_80"], address_size = 64> {
    ptx.func <name = "cu_relu_in_pack", kind = "entry", linkage = "visible"> (
        <name = "cu_relu_in_pack_param_0", space = "param", type = "u64">,
        <name = "cu_relu_in_pack_param_1", space = "param", type = "u64">,
        <name = "cu_relu_in_pack_param_2", space = "param", type = "u64">,
        <name = "cu_relu_in_pack_param_3", space = "param", type = "u64">,
        <name = "cu_relu_in_pack_param_4", space = "param", type = "u64">) at 15:0 {
      %rd1 = ptx.ld<param.u64> [@cu_relu_in_pack_param_0] : i64 at 28:1
      %rd2 = ptx.ld<param.u64> [@cu_relu_in_pack_param_1] : i64 at 29:2
      %rd3 = ptx.ld<param.u64> [@cu_relu_in_pack_param_2] : i64 at 30:3
      %rd4 = ptx.ld<param.u64> [@cu_relu_in_pack_param_3] : i64 at 31:4
      %rd5 = ptx.ld<param.u64> [@cu_relu_in_pack_param_4] : i64 at 32:5
      %rd6 = ptx.cvta<to.global.u64> %rd2 : i64 at 33:6
      %rd7 = ptx.cvta<to.global.u64> %rd4 : i64 at 34:7
      %r61 = ptx.mov<u32> tid.x : i32 at 35:8
      %r62 = ptx.shl<b32> %r61, 3 : i32 at 36:9
      %r63 = ptx.and<b32> %r62, -256 : i32 at 37:10
      %r64 = ptx.and<b32> %r61, 31 : i32 at 38:11
      %r65 = ptx.shr<u32> %r64, 2 : i32 at 39:12
      %r66 = ptx.shl<b32> %r65, 4 : i32 at 40:13
      %r67 = ptx.or<b32> %r66, %r63 : i32 at 41:14
      %rd8 = ptx.cvta<to.global.u64> %rd1 : i64 at 42:15
      %rd9 = ptx.mul<wide.s32> %r67, 2 : i64 at 43:16
      %rd10 = ptx.add<s64> %rd8, %rd9 : i64 at 44:17
      %r68 = ptx.shl<b32> %r61, 2 : i32 at 45:18
      %rd11 = ptx.cvt<u64.u32> %r68 : i64 at 46:19
      %rd12 = ptx.and<b64> %rd11, 12 : i64 at 47:20
      %rd13 = ptx.add<s64> %rd10, %rd12 : i64 at 48:21
      %0 = tile.load(%rd13) <instruction = "ld.global.u32", offsets = [0, 16, 256, 272]> : !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2c8 2r8"> at 49:22
      %rd14 = ptx.mul<wide.u32> %r66, 2 : i64 at 53:26
      %rd15 = ptx.add<s64> %rd6, %rd14 : i64 at 54:27
      %rd16 = ptx.add<s64> %rd15, %rd12 : i64 at 55:28
      %1 = tile.load(%rd16) <instruction = "ld.global.u32", offsets = [0, 16, 256, 272, 512, 528, 768, 784]> : !tile.tile<16x32xf16, "4r2 8c1 | 2r1 2r8 4c8"> at 56:29
      %2 = tile.splat <bits = 0> : !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8"> at 64:36
      %3 = tile.gemm(%0, %1, %2) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8"> at 64:36 attributes {phase = 1 : i64}
      %rd17 = ptx.cvta<to.global.u64> %rd3 : i64 at 93:58
      %rd18 = ptx.cvta<to.global.u64> %rd5 : i64 at 94:59
      %r69 = ptx.shl<b32> %r61, 1 : i32 at 95:60
      %r70 = ptx.and<b32> %r69, 6 : i32 at 96:61
      %r71 = ptx.shl<b32> %r65, 5 : i32 at 97:62
      %rd19 = ptx.mul<wide.u32> %r70, 4 : i64 at 98:63
      %rd20 = ptx.add<s64> %rd17, %rd19 : i64 at 99:64
      %4 = tile.load(%rd20) <instruction = "ld.global.v2.f32", offsets = [0, 32, 64, 96], registers = 2> : !tile.tile<1x32xf32, "4c2 8x | 2c1 4c8"> at 100:65
      %rd21 = ptx.mul<wide.u32> %r71, 2 : i64 at 122:79
      %rd22 = ptx.add<s64> %rd7, %rd21 : i64 at 123:80
      %rd23 = ptx.add<s64> %rd22, %rd12 : i64 at 124:81
      %5 = tile.load(%rd23) <instruction = "ld.global.u32", offsets = [0, 16, 32, 48, 512, 528, 544, 560]> : !tile.tile<32x16xf16, "4r2 8c1 | 2r1 4r8 2c8"> at 125:82
      %6 = tile.epilogue : !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8"> at 101:66 {
        %7 = tile.broadcast(%4) : !tile.tile<16x32xf32, "4c2 8r1 | 2c1 4c8 2r8"> at 132:88
        %8 = tile.map(%3, %7) <"add.f32(x0, x1)"> : !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8"> at 101:66
        %9 = tile.activation <kind = "relu", facts = [["types", "f16"]]> : !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8"> at 104:68 {
          %10 = tile.pack(%8) <"cvt.rn.relu.f16x2.f32(x0)"> : !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8"> at 104:68
          tile.yield(%10)
        }
        tile.yield(%9)
      }
      %11 = tile.splat <bits = 0> : !tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8"> at 132:88
      %12 = tile.gemm(%6, %5, %11) <instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"> : !tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8"> at 132:88 attributes {phase = 5 : i64}
      %r72 = ptx.or<b32> %r70, %r63 : i32 at 174:115
      %r73 = ptx.and<b32> %r68, 112 : i32 at 179:117
      %r74 = ptx.or<b32> %r72, %r73 : i32 at 180:118
      %rd24 = ptx.mul<wide.s32> %r74, 2 : i64 at 181:119
      %rd25 = ptx.add<s64> %rd18, %rd24 : i64 at 182:120
      %13 = tile.epilogue : !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8"> at 176:116 {
        %14 = tile.pack(%12) <"cvt.rn.f16x2.f32(x0)"> : !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8"> at 176:116
        tile.yield(%14)
      }
      tile.store(%13, %rd25) <instruction = "st.global.u32", offsets = [0, 256, 16, 272]> at 183:121
      ptx.ret at 199:128
      ptx.end
    }
  }
}

