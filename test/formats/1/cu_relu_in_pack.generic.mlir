"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "9.0", target = ["sm_80"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "cu_relu_in_pack", kind = "entry", linkage = "visible">, inputs = [#ptx.variable<name = "cu_relu_in_pack_param_0", space = "param", type = "u64">, #ptx.variable<name = "cu_relu_in_pack_param_1", space = "param", type = "u64">, #ptx.variable<name = "cu_relu_in_pack_param_2", space = "param", type = "u64">, #ptx.variable<name = "cu_relu_in_pack_param_3", space = "param", type = "u64">, #ptx.variable<name = "cu_relu_in_pack_param_4", space = "param", type = "u64">], outputs = [], at = #ptx.at<15:0>}> ({
      %rd1 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_relu_in_pack_param_0]">, at = #ptx.at<28:1>}> : () -> i64
      %rd2 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_relu_in_pack_param_1]">, at = #ptx.at<29:2>}> : () -> i64
      %rd3 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_relu_in_pack_param_2]">, at = #ptx.at<30:3>}> : () -> i64
      %rd4 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_relu_in_pack_param_3]">, at = #ptx.at<31:4>}> : () -> i64
      %rd5 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_relu_in_pack_param_4]">, at = #ptx.at<32:5>}> : () -> i64
      %rd6 = "ptx.cvta"(%rd2) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<33:6>}> : (i64) -> i64
      %rd7 = "ptx.cvta"(%rd4) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<34:7>}> : (i64) -> i64
      %r61 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, tid.x">, at = #ptx.at<35:8>}> : () -> i32
      %r62 = "ptx.shl"(%r61) <{form = #ptx.form<"shl.b32 #0, %0, 3">, at = #ptx.at<36:9>}> : (i32) -> i32
      %r63 = "ptx.and"(%r62) <{form = #ptx.form<"and.b32 #0, %0, -256">, at = #ptx.at<37:10>}> : (i32) -> i32
      %r64 = "ptx.and"(%r61) <{form = #ptx.form<"and.b32 #0, %0, 31">, at = #ptx.at<38:11>}> : (i32) -> i32
      %r65 = "ptx.shr"(%r64) <{form = #ptx.form<"shr.u32 #0, %0, 2">, at = #ptx.at<39:12>}> : (i32) -> i32
      %r66 = "ptx.shl"(%r65) <{form = #ptx.form<"shl.b32 #0, %0, 4">, at = #ptx.at<40:13>}> : (i32) -> i32
      %r67 = "ptx.or"(%r66, %r63) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<41:14>}> : (i32, i32) -> i32
      %rd8 = "ptx.cvta"(%rd1) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<42:15>}> : (i64) -> i64
      %rd9 = "ptx.mul"(%r67) <{form = #ptx.form<"mul.wide.s32 #0, %0, 2">, at = #ptx.at<43:16>}> : (i32) -> i64
      %rd10 = "ptx.add"(%rd8, %rd9) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<44:17>}> : (i64, i64) -> i64
      %r68 = "ptx.shl"(%r61) <{form = #ptx.form<"shl.b32 #0, %0, 2">, at = #ptx.at<45:18>}> : (i32) -> i32
      %rd11 = "ptx.cvt"(%r68) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<46:19>}> : (i32) -> i64
      %rd12 = "ptx.and"(%rd11) <{form = #ptx.form<"and.b64 #0, %0, 12">, at = #ptx.at<47:20>}> : (i64) -> i64
      %rd13 = "ptx.add"(%rd10, %rd12) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<48:21>}> : (i64, i64) -> i64
      %0 = "tile.load"(%rd13) <{at = #ptx.at<49:22>, access = #tile.access<instruction = "ld.global.u32", offsets = [0, 16, 256, 272]>}> : (i64) -> !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2c8 2r8">
      %rd14 = "ptx.mul"(%r66) <{form = #ptx.form<"mul.wide.u32 #0, %0, 2">, at = #ptx.at<53:26>}> : (i32) -> i64
      %rd15 = "ptx.add"(%rd6, %rd14) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<54:27>}> : (i64, i64) -> i64
      %rd16 = "ptx.add"(%rd15, %rd12) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<55:28>}> : (i64, i64) -> i64
      %1 = "tile.load"(%rd16) <{at = #ptx.at<56:29>, access = #tile.access<instruction = "ld.global.u32", offsets = [0, 16, 256, 272, 512, 528, 768, 784]>}> : (i64) -> !tile.tile<16x32xf16, "4r2 8c1 | 2r1 2r8 4c8">
      %2 = "tile.splat"() <{at = #ptx.at<64:36>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">
      %3 = "tile.gemm"(%0, %1, %2) <{at = #ptx.at<64:36>, product = #tile.product<instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32">}> {phase = 1 : i64} : (!tile.tile<16x16xf16, "4c2 8r1 | 2c1 2c8 2r8">, !tile.tile<16x32xf16, "4r2 8c1 | 2r1 2r8 4c8">, !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">) -> !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">
      %rd17 = "ptx.cvta"(%rd3) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<93:58>}> : (i64) -> i64
      %rd18 = "ptx.cvta"(%rd5) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<94:59>}> : (i64) -> i64
      %r69 = "ptx.shl"(%r61) <{form = #ptx.form<"shl.b32 #0, %0, 1">, at = #ptx.at<95:60>}> : (i32) -> i32
      %r70 = "ptx.and"(%r69) <{form = #ptx.form<"and.b32 #0, %0, 6">, at = #ptx.at<96:61>}> : (i32) -> i32
      %r71 = "ptx.shl"(%r65) <{form = #ptx.form<"shl.b32 #0, %0, 5">, at = #ptx.at<97:62>}> : (i32) -> i32
      %rd19 = "ptx.mul"(%r70) <{form = #ptx.form<"mul.wide.u32 #0, %0, 4">, at = #ptx.at<98:63>}> : (i32) -> i64
      %rd20 = "ptx.add"(%rd17, %rd19) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<99:64>}> : (i64, i64) -> i64
      %4 = "tile.load"(%rd20) <{at = #ptx.at<100:65>, access = #tile.access<instruction = "ld.global.v2.f32", offsets = [0, 32, 64, 96], registers = 2>}> : (i64) -> !tile.tile<1x32xf32, "4c2 8x | 2c1 4c8">
      %rd21 = "ptx.mul"(%r71) <{form = #ptx.form<"mul.wide.u32 #0, %0, 2">, at = #ptx.at<122:79>}> : (i32) -> i64
      %rd22 = "ptx.add"(%rd7, %rd21) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<123:80>}> : (i64, i64) -> i64
      %rd23 = "ptx.add"(%rd22, %rd12) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<124:81>}> : (i64, i64) -> i64
      %5 = "tile.load"(%rd23) <{at = #ptx.at<125:82>, access = #tile.access<instruction = "ld.global.u32", offsets = [0, 16, 32, 48, 512, 528, 544, 560]>}> : (i64) -> !tile.tile<32x16xf16, "4r2 8c1 | 2r1 4r8 2c8">
      %6 = "tile.epilogue"() <{at = #ptx.at<101:66>}> ({
        %7 = "tile.broadcast"(%4) <{at = #ptx.at<132:88>}> : (!tile.tile<1x32xf32, "4c2 8x | 2c1 4c8">) -> !tile.tile<16x32xf32, "4c2 8r1 | 2c1 4c8 2r8">
        %8 = "tile.map"(%3, %7) <{at = #ptx.at<101:66>, formula = #tile.formula<"add.f32(x0, x1)">}> : (!tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">, !tile.tile<16x32xf32, "4c2 8r1 | 2c1 4c8 2r8">) -> !tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">
        %9 = "tile.activation"() <{at = #ptx.at<104:68>, meaning = #tile.meaning<kind = "relu", facts = [["types", "f16"]]>}> ({
          %10 = "tile.pack"(%8) <{at = #ptx.at<104:68>, formula = #tile.formula<"cvt.rn.relu.f16x2.f32(x0)">}> : (!tile.tile<16x32xf32, "4c2 8r1 | 2c1 2r8 4c8">) -> !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">
          "tile.yield"(%10) <{at = #ptx.at<0:0>}> : (!tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">) -> ()
        }) : () -> !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">
        "tile.yield"(%9) <{at = #ptx.at<0:0>}> : (!tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">) -> ()
      }) : () -> !tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">
      %11 = "tile.splat"() <{at = #ptx.at<132:88>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8">
      %12 = "tile.gemm"(%6, %5, %11) <{at = #ptx.at<132:88>, product = #tile.product<instruction = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32">}> {phase = 5 : i64} : (!tile.tile<16x32xf16, "4c2 8r1 | 2c1 2r8 4c8">, !tile.tile<32x16xf16, "4r2 8c1 | 2r1 4r8 2c8">, !tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8">) -> !tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8">
      %r72 = "ptx.or"(%r70, %r63) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<174:115>}> : (i32, i32) -> i32
      %r73 = "ptx.and"(%r68) <{form = #ptx.form<"and.b32 #0, %0, 112">, at = #ptx.at<179:117>}> : (i32) -> i32
      %r74 = "ptx.or"(%r72, %r73) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<180:118>}> : (i32, i32) -> i32
      %rd24 = "ptx.mul"(%r74) <{form = #ptx.form<"mul.wide.s32 #0, %0, 2">, at = #ptx.at<181:119>}> : (i32) -> i64
      %rd25 = "ptx.add"(%rd18, %rd24) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<182:120>}> : (i64, i64) -> i64
      %13 = "tile.epilogue"() <{at = #ptx.at<176:116>}> ({
        %14 = "tile.pack"(%12) <{at = #ptx.at<176:116>, formula = #tile.formula<"cvt.rn.f16x2.f32(x0)">}> : (!tile.tile<16x16xf32, "4c2 8r1 | 2c1 2r8 2c8">) -> !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">
        "tile.yield"(%14) <{at = #ptx.at<0:0>}> : (!tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">) -> ()
      }) : () -> !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">
      "tile.store"(%13, %rd25) <{at = #ptx.at<183:121>, access = #tile.access<instruction = "st.global.u32", offsets = [0, 256, 16, 272]>}> : (!tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">, i64) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<199:128>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

