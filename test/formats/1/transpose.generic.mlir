"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "8.0", target = ["sm_80"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "transpose", kind = "entry", linkage = "visible">, inputs = [#ptx.variable<name = "x", space = "param", type = "u64">, #ptx.variable<name = "y", space = "param", type = "u64">], outputs = [], at = #ptx.at<6:0>}> ({
      %rd0 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@x]">, at = #ptx.at<10:1>}> : () -> i64
      %rd1 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@y]">, at = #ptx.at<11:2>}> : () -> i64
      %r0 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, tid.x">, at = #ptx.at<12:3>}> : () -> i32
      %rd2 = "ptx.mul"(%r0) <{form = #ptx.form<"mul.wide.u32 #0, %0, 16">, at = #ptx.at<13:4>}> : (i32) -> i64
      %rd3 = "ptx.add"(%rd0, %rd2) <{form = #ptx.form<"add.u64 #0, %0, %1">, at = #ptx.at<14:5>}> : (i64, i64) -> i64
      %rd4 = "ptx.add"(%rd1, %rd2) <{form = #ptx.form<"add.u64 #0, %0, %1">, at = #ptx.at<15:6>}> : (i64, i64) -> i64
      %r1, %r2, %r3, %r4 = "ptx.ld"(%rd3) <{form = #ptx.form<"ld.global.v4.b32 {#0, #1, #2, #3}, [%0]">, at = #ptx.at<16:7>}> : (i64) -> (i32, i32, i32, i32)
      %0 = "tile.from_registers"(%r1, %r2) <{at = #ptx.at<18:9>}> : (i32, i32) -> !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
      %1 = "tile.from_registers"(%r3) <{at = #ptx.at<18:9>}> : (i32) -> !tile.tile<8x8xf16, "4r2 8c1 | 2r1">
      %2 = "tile.splat"() <{at = #ptx.at<18:9>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
      %3 = "tile.mma_chain"(%0, %1, %2) <{at = #ptx.at<18:9>, product = #tile.product<instruction = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16">}> {phase = 1 : i64} : (!tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">, !tile.tile<8x8xf16, "4r2 8c1 | 2r1">, !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
      %4 = "tile.epilogue"() <{at = #ptx.at<19:10>}> ({
        %5 = "tile.transpose"(%3) <{at = #ptx.at<19:10>}> : (!tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> !tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8">
        "tile.yield"(%5) <{at = #ptx.at<0:0>}> : (!tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8">) -> ()
      }) : () -> !tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8">
      %6, %7 = "tile.to_registers"(%4) <{at = #ptx.at<21:12>}> : (!tile.tile<8x16xf16, "4c2 8r1 | 2c1 2c8">) -> (i32, i32)
      "ptx.st"(%rd4, %6, %7) <{form = #ptx.form<"st.global.v2.b32 [%0], {%1, %2}">, at = #ptx.at<21:12>}> : (i64, i32, i32) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<22:13>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

