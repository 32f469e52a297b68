"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "8.8", target = ["sm_80"], address_size = 64>}> ({
    "ptx.var"() <{variable = #ptx.variable<name = "global_smem", space = "shared", type = "b8", dims = [-1], align = 16, linkage = "extern">}> : () -> ()
    "ptx.var"() <{variable = #ptx.variable<name = "_$_str", space = "global", type = "b8", dims = [11], align = 1, initialiser = [[95, 95, 67, 85, 68, 65, 95, 70, 84, 90]]>}> : () -> ()
    "ptx.var"() <{variable = #ptx.variable<name = "_$_str_$_2", space = "global", type = "b8", dims = [17], align = 1, initialiser = [[95, 95, 67, 85, 68, 65, 95, 80, 82, 69, 67, 95, 83, 81, 82, 84]]>}> : () -> ()
    "ptx.func"() <{signature = #ptx.signature<name = "tl_rms_norm_row", kind = "entry", linkage = "visible", directives = [["reqntid", 128]]>, inputs = [#ptx.variable<name = "tl_rms_norm_row_param_0", space = "param", type = "u64", pointer = "global", pointer_align = 1>, #ptx.variable<name = "tl_rms_norm_row_param_1", space = "param", type = "u64", pointer = "global", pointer_align = 1>, #ptx.variable<name = "tl_rms_norm_row_param_2", space = "param", type = "u64", pointer = "global", pointer_align = 1>, #ptx.variable<name = "tl_rms_norm_row_param_3", space = "param", type = "u32">, #ptx.variable<name = "tl_rms_norm_row_param_4", space = "param", type = "f32">, #ptx.variable<name = "tl_rms_norm_row_param_5", space = "param", type = "u64", pointer = "global", pointer_align = 1>, #ptx.variable<name = "tl_rms_norm_row_param_6", space = "param", type = "u64", pointer = "global", pointer_align = 1>], outputs = [], at = #ptx.at<14:0>}> ({
      %rd4 = "ptx.ld"() <{form = #ptx.form<"ld.param.b64 #0, [@tl_rms_norm_row_param_0]">, at = #ptx.at<31:1>}> : () -> i64
      %rd5 = "ptx.ld"() <{form = #ptx.form<"ld.param.b64 #0, [@tl_rms_norm_row_param_1]">, at = #ptx.at<32:2>}> : () -> i64
      %r7 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, tid.x">, at = #ptx.at<33:3>}> : () -> i32
      %r8 = "ptx.shl"(%r7) <{form = #ptx.form<"shl.b32 #0, %0, 2">, at = #ptx.at<34:4>}> : (i32) -> i32
      %rd6 = "ptx.ld"() <{form = #ptx.form<"ld.param.b64 #0, [@tl_rms_norm_row_param_2]">, at = #ptx.at<35:5>}> : () -> i64
      %r9 = "ptx.and"(%r8) <{form = #ptx.form<"and.b32 #0, %0, 508">, at = #ptx.at<36:6>}> : (i32) -> i32
      %r10 = "ptx.ld"() <{form = #ptx.form<"ld.param.b32 #0, [@tl_rms_norm_row_param_3]">, at = #ptx.at<37:7>}> : () -> i32
      %r11 = "ptx.ld"() <{form = #ptx.form<"ld.param.b32 #0, [@tl_rms_norm_row_param_4]">, at = #ptx.at<38:8>}> : () -> i32
      %r12 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, ctaid.x">, at = #ptx.at<39:9>}> : () -> i32
      %r13 = "ptx.mad"(%r10, %r12, %r9) <{form = #ptx.form<"mad.lo.s32 #0, %0, %1, %2">, at = #ptx.at<40:10>}> : (i32, i32, i32) -> i32
      %p1 = "ptx.setp"(%r9, %r10) <{form = #ptx.form<"setp.lt.s32 #0, %0, %1">, at = #ptx.at<41:11>}> : (i32, i32) -> i1
      %rd7 = "ptx.mul"(%r13) <{form = #ptx.form<"mul.wide.s32 #0, %0, 2">, at = #ptx.at<42:12>}> : (i32) -> i64
      %rd1 = "ptx.add"(%rd4, %rd7) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<43:13>}> : (i64, i64) -> i64
      %r2 = "ptx.mov"() <{form = #ptx.form<"mov.b32 #0, 0">, at = #ptx.at<44:14>}> : () -> i32
      %r1 = "ptx.mov"(%r2) <{form = #ptx.form<"mov.b32 #0, %0">, at = #ptx.at<45:15>}> : (i32) -> i32
      %r1_1, %r2_1 = "ptx.ld"(%rd1, %p1, %r1, %r2) <{form = #ptx.form<"@ ld.global.v2.b32 {#0, #1}, [%0+0]">, at = #ptx.at<47:16>}> : (i64, i1, i32, i32) -> (i32, i32)
      %rd2 = "ptx.mad"(%r9, %rd5) <{form = #ptx.form<"mad.wide.u32 #0, %0, 2, %1">, at = #ptx.at<55:23>}> : (i32, i64) -> i64
      %r3 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, 0">, at = #ptx.at<57:24>}> : () -> i32
      %r4 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, 0">, at = #ptx.at<58:25>}> : () -> i32
      %r3_1, %r4_1 = "ptx.ld"(%rd2, %p1, %r3, %r4) <{form = #ptx.form<"@ ld.global.v2.b32 {#0, #1}, [%0+0]">, at = #ptx.at<59:26>}> : (i64, i1, i32, i32) -> (i32, i32)
      %r33 = "ptx.shr"(%r7) <{form = #ptx.form<"shr.u32 #0, %0, 3">, at = #ptx.at<76:42>}> : (i32) -> i32
      %r34 = "ptx.and"(%r33) <{form = #ptx.form<"and.b32 #0, %0, 12">, at = #ptx.at<77:43>}> : (i32) -> i32
      %r35 = "ptx.mov"() <{form = #ptx.form<"mov.b32 #0, @global_smem">, at = #ptx.at<78:44>}> : () -> i32
      %r36 = "ptx.add"(%r35, %r34) <{form = #ptx.form<"add.s32 #0, %0, %1">, at = #ptx.at<79:45>}> : (i32, i32) -> i32
      %0 = "tile.from_registers"(%r1_1, %r2_1) <{at = #ptx.at<47:16>}> : (i32, i32) -> !tile.tile<1x128xf16, "32c4 | 4c1">
      %1 = "tile.unpack"(%0) <{at = #ptx.at<51:19>, formula = #tile.formula<"cvt.f32.f16(x0)">}> : (!tile.tile<1x128xf16, "32c4 | 4c1">) -> !tile.tile<1x128xf32, "32c4 | 4c1">
      %2 = "tile.norm"() <{at = #ptx.at<61:27>, meaning = #tile.meaning<kind = "rms_norm", axis = 1, width = 512, facts = [["epsilon", "known at run time"], ["divisor", "known at run time"], ["root", "sqrt and divide"], ["gain", "yes"], ["bias", "no"], ["types", "f32"]]>}> ({
        %3 = "tile.reduce"(%1) <{at = #ptx.at<61:27>, reduction = #tile.reduction<combiner = "add", axis = 1>, formula = #tile.formula<"t0 = add.f32(fma.rn.f32(x0, x0, mul.f32(x1, x1)), fma.rn.f32(x2, x2, mul.f32(x3, x3))); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))">}> : (!tile.tile<1x128xf32, "32c4 | 4c1">) -> !tile.tile<1x1xf32, "32x |">
        "tile.yield"(%3) <{at = #ptx.at<0:0>}> : (!tile.tile<1x1xf32, "32x |">) -> ()
      }) : () -> !tile.tile<1x1xf32, "32x |">
      %4 = "tile.to_registers"(%2) <{at = #ptx.at<80:46>}> : (!tile.tile<1x1xf32, "32x |">) -> i32
      "ptx.st"(%r36, %4) <{form = #ptx.form<"st.shared.b32 [%0], %1">, at = #ptx.at<80:46>}> : (i32, i32) -> ()
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<81:47>}> : () -> ()
      %r37 = "ptx.and"(%r8) <{form = #ptx.form<"and.b32 #0, %0, 12">, at = #ptx.at<82:48>}> : (i32) -> i32
      %r38 = "ptx.add"(%r35, %r37) <{form = #ptx.form<"add.s32 #0, %0, %1">, at = #ptx.at<83:49>}> : (i32, i32) -> i32
      %5 = "tile.load"(%r38) <{at = #ptx.at<84:50>, access = #tile.access<instruction = "ld.shared.b32", offsets = [0]>}> : (i32) -> !tile.tile<8x4xb32, "4c1 8r1 |">
      %rd3 = "ptx.add"(%rd6, %rd7) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<99:65>}> : (i64, i64) -> i64
      %6 = "tile.from_registers"(%r3_1, %r4_1) <{at = #ptx.at<59:26>}> : (i32, i32) -> !tile.tile<1x128xf16, "32c4 | 4c1">
      %7 = "tile.map"(%6) <{at = #ptx.at<94:60>, formula = #tile.formula<"add.f32(cvt.f32.f16(x0), 1.0)">}> : (!tile.tile<1x128xf16, "32c4 | 4c1">) -> !tile.tile<1x128xf32, "32c4 | 4c1">
      %8 = "tile.norm"() <{at = #ptx.at<85:51>, meaning = #tile.meaning<kind = "rms_norm", axis = 1, width = 512, facts = [["epsilon", "known at run time"], ["divisor", "known at run time"], ["root", "sqrt and divide"], ["gain", "yes"], ["bias", "no"], ["types", "f32"]]>}> ({
        %9 = "tile.reduce"(%5) <{at = #ptx.at<85:51>, reduction = #tile.reduction<combiner = "add", axis = 1>, formula = #tile.formula<"t0 = add.f32(x0, bfly.b32(x0, 2)); add.f32(t0, bfly.b32(t0, 1))">}> : (!tile.tile<8x4xb32, "4c1 8r1 |">) -> !tile.tile<8x1xf32, "4x 8r1 |">
        %10 = "tile.relayout"(%9) <{at = #ptx.at<115:80>}> : (!tile.tile<8x1xf32, "4x 8r1 |">) -> !tile.tile<1x1xf32, "32x |">
        %11 = "tile.map"(%r10, %10, %r11) <{at = #ptx.at<89:55>, formula = #tile.formula<"sqrt.approx.ftz.f32(add.f32(div.full.f32(x1, cvt.rn.f32.s32(x0)), x2))">}> : (i32, !tile.tile<1x1xf32, "32x |">, i32) -> !tile.tile<1x1xf32, "32x |">
        %12 = "tile.broadcast"(%11) <{at = #ptx.at<115:80>}> : (!tile.tile<1x1xf32, "32x |">) -> !tile.tile<1x128xf32, "32c4 | 4c1">
        %13 = "tile.map"(%1, %12, %7) <{at = #ptx.at<100:66>, formula = #tile.formula<"mul.f32(div.full.f32(x0, x1), x2)">}> : (!tile.tile<1x128xf32, "32c4 | 4c1">, !tile.tile<1x128xf32, "32c4 | 4c1">, !tile.tile<1x128xf32, "32c4 | 4c1">) -> !tile.tile<1x128xf32, "32c4 | 4c1">
        "tile.yield"(%13) <{at = #ptx.at<0:0>}> : (!tile.tile<1x128xf32, "32c4 | 4c1">) -> ()
      }) : () -> !tile.tile<1x128xf32, "32c4 | 4c1">
      %14 = "tile.pack"(%8) <{at = #ptx.at<112:78>, formula = #tile.formula<"cvt.rn.f16x2.f32(x0)">}> : (!tile.tile<1x128xf32, "32c4 | 4c1">) -> !tile.tile<1x128xf16, "32c4 | 4c1">
      %15, %16 = "tile.to_registers"(%14) <{at = #ptx.at<115:80>}> : (!tile.tile<1x128xf16, "32c4 | 4c1">) -> (i32, i32)
      "ptx.st"(%rd3, %15, %16, %p1) <{form = #ptx.form<"@ st.global.v2.b32 [%0+0], {%1, %2}">, at = #ptx.at<115:80>}> : (i64, i32, i32, i1) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<117:81>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

