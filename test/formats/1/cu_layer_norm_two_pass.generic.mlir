"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "9.0", target = ["sm_80"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "cu_layer_norm_two_pass", kind = "entry", linkage = "visible">, inputs = [#ptx.variable<name = "cu_layer_norm_two_pass_param_0", space = "param", type = "u64">, #ptx.variable<name = "cu_layer_norm_two_pass_param_1", space = "param", type = "u64">, #ptx.variable<name = "cu_layer_norm_two_pass_param_2", space = "param", type = "u64">, #ptx.variable<name = "cu_layer_norm_two_pass_param_3", space = "param", type = "u64">, #ptx.variable<name = "cu_layer_norm_two_pass_param_4", space = "param", type = "u32">], outputs = [], at = #ptx.at<15:0>}> ({
      %rd1 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_layer_norm_two_pass_param_0]">, at = #ptx.at<29:1>}> : () -> i64
      %rd2 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_layer_norm_two_pass_param_1]">, at = #ptx.at<30:2>}> : () -> i64
      %rd3 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_layer_norm_two_pass_param_2]">, at = #ptx.at<31:3>}> : () -> i64
      %rd4 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_layer_norm_two_pass_param_3]">, at = #ptx.at<32:4>}> : () -> i64
      %r3 = "ptx.ld"() <{form = #ptx.form<"ld.param.u32 #0, [@cu_layer_norm_two_pass_param_4]">, at = #ptx.at<33:5>}> : () -> i32
      %r4 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, ntid.x">, at = #ptx.at<34:6>}> : () -> i32
      %r5 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, ctaid.x">, at = #ptx.at<35:7>}> : () -> i32
      %r1 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, tid.x">, at = #ptx.at<36:8>}> : () -> i32
      %r6 = "ptx.mad"(%r5, %r4, %r1) <{form = #ptx.form<"mad.lo.s32 #0, %0, %1, %2">, at = #ptx.at<37:9>}> : (i32, i32, i32) -> i32
      %r2 = "ptx.shr"(%r6) <{form = #ptx.form<"shr.u32 #0, %0, 5">, at = #ptx.at<38:10>}> : (i32) -> i32
      %p1 = "ptx.setp"(%r2, %r3) <{form = #ptx.form<"setp.ge.s32 #0, %0, %1">, at = #ptx.at<39:11>}> : (i32, i32) -> i1
      "ptx.cond_bra"(%p1) [^bb2, ^bb1] <{at = #ptx.at<40:12>}> : (i1) -> ()
    ^bb1:
      %r7 = "ptx.mul"(%r2) <{form = #ptx.form<"mul.lo.s32 #0, %0, 96">, at = #ptx.at<42:13>}> : (i32) -> i32
      %r8 = "ptx.and"(%r1) <{form = #ptx.form<"and.b32 #0, %0, 31">, at = #ptx.at<43:14>}> : (i32) -> i32
      %r10 = "ptx.or"(%r7, %r8) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<45:16>}> : (i32, i32) -> i32
      %rd5 = "ptx.cvta"(%rd1) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<46:17>}> : (i64) -> i64
      %rd6 = "ptx.mul"(%r10) <{form = #ptx.form<"mul.wide.s32 #0, %0, 4">, at = #ptx.at<47:18>}> : (i32) -> i64
      %rd7 = "ptx.add"(%rd5, %rd6) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<48:19>}> : (i64, i64) -> i64
      %0 = "tile.load"(%rd7) <{at = #ptx.at<49:20>, access = #tile.access<instruction = "ld.global.f32", offsets = [0, 128, 256]>}> : (i64) -> !tile.tile<1x96xf32, "32c3 | 3c1">
      %rd8 = "ptx.cvta"(%rd2) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<112:83>}> : (i64) -> i64
      %r37 = "ptx.shl"(%r1) <{form = #ptx.form<"shl.b32 #0, %0, 2">, at = #ptx.at<113:84>}> : (i32) -> i32
      %rd9 = "ptx.cvt"(%r37) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<114:85>}> : (i32) -> i64
      %rd10 = "ptx.and"(%rd9) <{form = #ptx.form<"and.b64 #0, %0, 124">, at = #ptx.at<115:86>}> : (i64) -> i64
      %rd11 = "ptx.add"(%rd8, %rd10) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<116:87>}> : (i64, i64) -> i64
      %f38 = "ptx.ld"(%rd11) <{form = #ptx.form<"ld.global.f32 #0, [%0]">, at = #ptx.at<117:88>}> : (i64) -> i32
      %rd12 = "ptx.cvta"(%rd3) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<118:89>}> : (i64) -> i64
      %rd13 = "ptx.add"(%rd12, %rd10) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<119:90>}> : (i64, i64) -> i64
      %f39 = "ptx.ld"(%rd13) <{form = #ptx.form<"ld.global.f32 #0, [%0]">, at = #ptx.at<120:91>}> : (i64) -> i32
      %rd14 = "ptx.cvta"(%rd4) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<122:93>}> : (i64) -> i64
      %rd15 = "ptx.add"(%rd14, %rd6) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<123:94>}> : (i64, i64) -> i64
      %1 = "tile.norm"() <{at = #ptx.at<50:21>, meaning = #tile.meaning<kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]>}> ({
        %2 = "tile.reduce"(%0) <{at = #ptx.at<50:21>, reduction = #tile.reduction<combiner = "add", axis = 1>, formula = #tile.formula<"t0 = add.f32(add.f32(add.f32(x0, 0.0), x1), x2); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))">}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x1xf32, "32x |">
        %3 = "tile.map"(%2) <{at = #ptx.at<81:52>, formula = #tile.formula<"div.rn.f32(x0, 96.0)">}> : (!tile.tile<1x1xf32, "32x |">) -> !tile.tile<1x1xf32, "32x |">
        %4 = "tile.broadcast"(%3) <{at = #ptx.at<124:95>}> : (!tile.tile<1x1xf32, "32x |">) -> !tile.tile<1x96xf32, "32c3 | 3c1">
        %5 = "tile.map"(%0, %4) <{at = #ptx.at<82:53>, formula = #tile.formula<"sub.f32(x0, x1)">}> : (!tile.tile<1x96xf32, "32c3 | 3c1">, !tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x96xf32, "32c3 | 3c1">
        %6 = "tile.reduce"(%5) <{at = #ptx.at<83:54>, reduction = #tile.reduction<combiner = "add", axis = 1>, formula = #tile.formula<"t0 = fma.rn.f32(x2, x2, fma.rn.f32(x1, x1, fma.rn.f32(x0, x0, 0.0))); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))">}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x1xf32, "32x |">
        %7 = "tile.map"(%6) <{at = #ptx.at<108:79>, formula = #tile.formula<"sqrt.rn.f32(add.f32(div.rn.f32(x0, 96.0), 1e-05))">}> : (!tile.tile<1x1xf32, "32x |">) -> !tile.tile<1x1xf32, "32x |">
        %8 = "tile.broadcast"(%7) <{at = #ptx.at<124:95>}> : (!tile.tile<1x1xf32, "32x |">) -> !tile.tile<1x96xf32, "32c3 | 3c1">
        %9 = "tile.map"(%5, %8) <{at = #ptx.at<111:82>, formula = #tile.formula<"div.rn.f32(x0, x1)">}> : (!tile.tile<1x96xf32, "32c3 | 3c1">, !tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x96xf32, "32c3 | 3c1">
        "tile.yield"(%9) <{at = #ptx.at<0:0>}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> ()
      }) : () -> !tile.tile<1x96xf32, "32c3 | 3c1">
      %10 = "tile.slice"(%1) <{at = #ptx.at<124:95>, corner = #tile.corner<>}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x94xf32, "32c3 |">
      %11 = "tile.norm"() <{at = #ptx.at<121:92>, meaning = #tile.meaning<kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]>}> ({
        %12 = "tile.map"(%10, %f38, %f39) <{at = #ptx.at<121:92>, formula = #tile.formula<"fma.rn.f32(x0, x1, x2)">}> : (!tile.tile<1x94xf32, "32c3 |">, i32, i32) -> !tile.tile<1x94xf32, "32c3 |">
        "tile.yield"(%12) <{at = #ptx.at<0:0>}> : (!tile.tile<1x94xf32, "32c3 |">) -> ()
      }) : () -> !tile.tile<1x94xf32, "32c3 |">
      %13 = "tile.to_registers"(%11) <{at = #ptx.at<124:95>}> : (!tile.tile<1x94xf32, "32c3 |">) -> i32
      "ptx.st"(%rd15, %13) <{form = #ptx.form<"st.global.f32 [%0], %1">, at = #ptx.at<124:95>}> : (i64, i32) -> ()
      %f42 = "ptx.ld"(%rd11) <{form = #ptx.form<"ld.global.f32 #0, [%0+128]">, at = #ptx.at<126:97>}> : (i64) -> i32
      %f43 = "ptx.ld"(%rd13) <{form = #ptx.form<"ld.global.f32 #0, [%0+128]">, at = #ptx.at<127:98>}> : (i64) -> i32
      %14 = "tile.slice"(%1) <{at = #ptx.at<129:100>, corner = #tile.corner<column = 1>}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x94xf32, "32c3 |">
      %15 = "tile.norm"() <{at = #ptx.at<128:99>, meaning = #tile.meaning<kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]>}> ({
        %16 = "tile.map"(%14, %f42, %f43) <{at = #ptx.at<128:99>, formula = #tile.formula<"fma.rn.f32(x0, x1, x2)">}> : (!tile.tile<1x94xf32, "32c3 |">, i32, i32) -> !tile.tile<1x94xf32, "32c3 |">
        "tile.yield"(%16) <{at = #ptx.at<0:0>}> : (!tile.tile<1x94xf32, "32c3 |">) -> ()
      }) : () -> !tile.tile<1x94xf32, "32c3 |">
      %17 = "tile.to_registers"(%15) <{at = #ptx.at<129:100>}> : (!tile.tile<1x94xf32, "32c3 |">) -> i32
      "ptx.st"(%rd15, %17) <{form = #ptx.form<"st.global.f32 [%0+128], %1">, at = #ptx.at<129:100>}> : (i64, i32) -> ()
      %f46 = "ptx.ld"(%rd11) <{form = #ptx.form<"ld.global.f32 #0, [%0+256]">, at = #ptx.at<131:102>}> : (i64) -> i32
      %f47 = "ptx.ld"(%rd13) <{form = #ptx.form<"ld.global.f32 #0, [%0+256]">, at = #ptx.at<132:103>}> : (i64) -> i32
      %18 = "tile.slice"(%1) <{at = #ptx.at<134:105>, corner = #tile.corner<column = 2>}> : (!tile.tile<1x96xf32, "32c3 | 3c1">) -> !tile.tile<1x94xf32, "32c3 |">
      %19 = "tile.norm"() <{at = #ptx.at<133:104>, meaning = #tile.meaning<kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]>}> ({
        %20 = "tile.map"(%18, %f46, %f47) <{at = #ptx.at<133:104>, formula = #tile.formula<"fma.rn.f32(x0, x1, x2)">}> : (!tile.tile<1x94xf32, "32c3 |">, i32, i32) -> !tile.tile<1x94xf32, "32c3 |">
        "tile.yield"(%20) <{at = #ptx.at<0:0>}> : (!tile.tile<1x94xf32, "32c3 |">) -> ()
      }) : () -> !tile.tile<1x94xf32, "32c3 |">
      %21 = "tile.to_registers"(%19) <{at = #ptx.at<134:105>}> : (!tile.tile<1x94xf32, "32c3 |">) -> i32
      "ptx.st"(%rd15, %21) <{form = #ptx.form<"st.global.f32 [%0+256], %1">, at = #ptx.at<134:105>}> : (i64, i32) -> ()
      "ptx.fallthrough"() [^bb2] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb2:
      "ptx.label"() <{label = "$L__BB0_2", at = #ptx.at<136:106>}> : () -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<137:107>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

