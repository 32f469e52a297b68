"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "8.5", target = ["sm_80"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "k", kind = "entry">, inputs = [], outputs = [], at = #ptx.at<0:0>}> ({
      "ptx.var"() <{variable = #ptx.variable<name = "ring", space = "shared", type = "b8", dims = [4096], align = 128>}> : () -> ()
      %ring = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, @ring">, at = #ptx.at<0:0>}> : () -> i32
      %lane = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, laneid">, at = #ptx.at<0:0>}> : () -> i32
      %row = "ptx.shl"(%lane) <{form = #ptx.form<"shl.b32 #0, %0, 5">, at = #ptx.at<0:0>}> : (i32) -> i32
      %one = "tile.splat"() <{at = #ptx.at<0:0>, value = #tile.bits<bits = 15360>}> : () -> !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
      "ptx.fallthrough"(%ring, %one) [^again] <{at = #ptx.at<0:0>}> : (i32, !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> ()
    ^again(%stage: i32, %sum: !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">):
      "ptx.label"() <{label = "again", at = #ptx.at<0:0>}> : () -> ()
      %b = "tile.load"(%stage, %row) <{at = #ptx.at<7:7>, access = #tile.access<instruction = "ldmatrix.sync.aligned.m8n8.x1.shared.b16", offsets = [64], swizzle = [0, 16]>, origin = #tile.origin<strides = "0:0 2:2">}> : (i32, i32) -> !tile.tile<16x8xf16, "4r2 8c1 | 2r1 2r8">
      %a = "tile.concat"(%sum, %one) <{at = #ptx.at<0:0>, along = #tile.axis<axis = 1>}> : (!tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">, !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> !tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">
      %d = "tile.mma_chain"(%a, %b, %sum) <{at = #ptx.at<10:10>, product = #tile.product<instruction = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16">, origin = #tile.origin<gemm = 1>}> {phase = 1 : i64} : (!tile.tile<16x16xf16, "4c2 8r1 | 2c1 2r8 2c8">, !tile.tile<16x8xf16, "4r2 8c1 | 2r1 2r8">, !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
      %next = "ptx.add"(%stage) <{form = #ptx.form<"add.s32 #0, %0, 1024">, at = #ptx.at<0:0>}> : (i32) -> i32
      %more = "ptx.setp"(%next) <{form = #ptx.form<"setp.lt.u32 #0, %0, 3072">, at = #ptx.at<0:0>}> : (i32) -> i1
      "ptx.cond_bra"(%more, %next, %d) [^again, ^done] <{at = #ptx.at<0:0>}> : (i1, i32, !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">) -> ()
    ^done:
      "tile.store"(%d, %ring) <{at = #ptx.at<0:0>, access = #tile.access<instruction = "st.shared.v2.b32", offsets = [0], registers = 2>}> : (!tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">, i32) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<0:0>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

