"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "9.0", target = ["sm_90a"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "cu_softmax_wgmma", kind = "entry", linkage = "visible">, inputs = [#ptx.variable<name = "cu_softmax_wgmma_param_0", space = "param", type = "u64">, #ptx.variable<name = "cu_softmax_wgmma_param_1", space = "param", type = "u64">, #ptx.variable<name = "cu_softmax_wgmma_param_2", space = "param", type = "u64">, #ptx.variable<name = "cu_softmax_wgmma_param_3", space = "param", type = "u64">], outputs = [], at = #ptx.at<17:0>}> ({
      "ptx.var"() <{variable = #ptx.variable<name = "_ZZ16cu_softmax_wgmmaE6q_tile", space = "shared", type = "b8", dims = [4096], align = 128>}> : () -> ()
      "ptx.var"() <{variable = #ptx.variable<name = "_ZZ16cu_softmax_wgmmaE6k_tile", space = "shared", type = "b8", dims = [1024], align = 128>}> : () -> ()
      %rd7 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_softmax_wgmma_param_0]">, at = #ptx.at<33:1>}> : () -> i64
      %rd4 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_softmax_wgmma_param_1]">, at = #ptx.at<34:2>}> : () -> i64
      %rd5 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_softmax_wgmma_param_2]">, at = #ptx.at<35:3>}> : () -> i64
      %rd6 = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@cu_softmax_wgmma_param_3]">, at = #ptx.at<36:4>}> : () -> i64
      %r1 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, tid.x">, at = #ptx.at<37:5>}> : () -> i32
      %r5 = "ptx.shr"(%r1) <{form = #ptx.form<"shr.u32 #0, %0, 1">, at = #ptx.at<38:6>}> : (i32) -> i32
      %p1 = "ptx.setp"(%r1) <{form = #ptx.form<"setp.gt.u32 #0, %0, 127">, at = #ptx.at<39:7>}> : (i32) -> i1
      %r6 = "ptx.and"(%r1) <{form = #ptx.form<"and.b32 #0, %0, -16">, at = #ptx.at<40:8>}> : (i32) -> i32
      %r7 = "ptx.shl"(%r1) <{form = #ptx.form<"shl.b32 #0, %0, 3">, at = #ptx.at<41:9>}> : (i32) -> i32
      %r8 = "ptx.and"(%r7) <{form = #ptx.form<"and.b32 #0, %0, 8">, at = #ptx.at<42:10>}> : (i32) -> i32
      %r9 = "ptx.or"(%r8, %r6) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<43:11>}> : (i32, i32) -> i32
      %r10 = "ptx.and"(%r5) <{form = #ptx.form<"and.b32 #0, %0, 7">, at = #ptx.at<44:12>}> : (i32) -> i32
      %r2 = "ptx.or"(%r9, %r10) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<45:13>}> : (i32, i32) -> i32
      %r11 = "ptx.shl"(%r5) <{form = #ptx.form<"shl.b32 #0, %0, 5">, at = #ptx.at<46:14>}> : (i32) -> i32
      %r12 = "ptx.or"(%r11, %r8) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<47:15>}> : (i32, i32) -> i32
      %rd1 = "ptx.cvt"(%r12) <{form = #ptx.form<"cvt.s64.s32 #0, %0">, at = #ptx.at<48:16>}> : (i32) -> i64
      %rd8 = "ptx.cvta"(%rd7) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<49:17>}> : (i64) -> i64
      %rd9 = "ptx.mul"(%r12) <{form = #ptx.form<"mul.wide.s32 #0, %0, 2">, at = #ptx.at<50:18>}> : (i32) -> i64
      %rd2 = "ptx.add"(%rd8, %rd9) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<51:19>}> : (i64, i64) -> i64
      %r13 = "ptx.shl"(%r2) <{form = #ptx.form<"shl.b32 #0, %0, 4">, at = #ptx.at<52:20>}> : (i32) -> i32
      %r14 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, @_ZZ16cu_softmax_wgmmaE6q_tile">, at = #ptx.at<53:21>}> : () -> i32
      %r3 = "ptx.add"(%r14, %r13) <{form = #ptx.form<"add.s32 #0, %0, %1">, at = #ptx.at<54:22>}> : (i32, i32) -> i32
      "ptx.cond_bra"(%p1) [^bb2, ^bb1] <{at = #ptx.at<55:23>}> : (i1) -> ()
    ^bb1:
      %r15, %r16, %r17, %r18 = "ptx.ld"(%rd2) <{form = #ptx.form<"ld.global.v4.u32 {#0, #1, #2, #3}, [%0]">, at = #ptx.at<57:24>}> : (i64) -> (i32, i32, i32, i32)
      "ptx.st"(%r3, %r15, %r16, %r17, %r18) <{form = #ptx.form<"st.shared.v4.u32 [%0], {%1, %2, %3, %4}">, at = #ptx.at<58:25>}> : (i32, i32, i32, i32, i32) -> ()
      "ptx.fallthrough"() [^bb2] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb2:
      "ptx.label"() <{label = "$L__BB0_2", at = #ptx.at<60:26>}> : () -> ()
      %p2 = "ptx.setp"(%r1) <{form = #ptx.form<"setp.gt.u32 #0, %0, 31">, at = #ptx.at<61:27>}> : (i32) -> i1
      "ptx.fence"() <{form = #ptx.form<"fence.proxy.async.shared::cta">, at = #ptx.at<63:28>}> : () -> ()
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<65:29>}> : () -> ()
      %rd10 = "ptx.cvta"(%rd4) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<66:30>}> : (i64) -> i64
      %rd11 = "ptx.shl"(%rd1) <{form = #ptx.form<"shl.b64 #0, %0, 1">, at = #ptx.at<67:31>}> : (i64) -> i64
      %rd3 = "ptx.add"(%rd10, %rd11) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<68:32>}> : (i64, i64) -> i64
      %r24 = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, @_ZZ16cu_softmax_wgmmaE6k_tile">, at = #ptx.at<69:33>}> : () -> i32
      %r4 = "ptx.add"(%r24, %r13) <{form = #ptx.form<"add.s32 #0, %0, %1">, at = #ptx.at<70:34>}> : (i32, i32) -> i32
      "ptx.cond_bra"(%p2) [^bb4, ^bb3] <{at = #ptx.at<71:35>}> : (i1) -> ()
    ^bb3:
      %r25, %r26, %r27, %r28 = "ptx.ld"(%rd3) <{form = #ptx.form<"ld.global.v4.u32 {#0, #1, #2, #3}, [%0]">, at = #ptx.at<73:36>}> : (i64) -> (i32, i32, i32, i32)
      "ptx.st"(%r4, %r25, %r26, %r27, %r28) <{form = #ptx.form<"st.shared.v4.u32 [%0], {%1, %2, %3, %4}">, at = #ptx.at<74:37>}> : (i32, i32, i32, i32, i32) -> ()
      "ptx.fallthrough"() [^bb4] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb4:
      "ptx.label"() <{label = "$L__BB0_4", at = #ptx.at<76:38>}> : () -> ()
      "ptx.fence"() <{form = #ptx.form<"fence.proxy.async.shared::cta">, at = #ptx.at<78:39>}> : () -> ()
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<80:40>}> : () -> ()
      "ptx.cond_bra"(%p1) [^bb6, ^bb5] <{at = #ptx.at<81:41>}> : (i1) -> ()
    ^bb5:
      %r33, %r34, %r35, %r36 = "ptx.ld"(%rd2) <{form = #ptx.form<"ld.global.v4.u32 {#0, #1, #2, #3}, [%0+32]">, at = #ptx.at<83:42>}> : (i64) -> (i32, i32, i32, i32)
      "ptx.st"(%r3, %r33, %r34, %r35, %r36) <{form = #ptx.form<"st.shared.v4.u32 [%0+2048], {%1, %2, %3, %4}">, at = #ptx.at<84:43>}> : (i32, i32, i32, i32, i32) -> ()
      "ptx.fallthrough"() [^bb6] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb6:
      "ptx.label"() <{label = "$L__BB0_6", at = #ptx.at<86:44>}> : () -> ()
      "ptx.fence"() <{form = #ptx.form<"fence.proxy.async.shared::cta">, at = #ptx.at<88:45>}> : () -> ()
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<90:46>}> : () -> ()
      "ptx.cond_bra"(%p2) [^bb8, ^bb7] <{at = #ptx.at<91:47>}> : (i1) -> ()
    ^bb7:
      %r41, %r42, %r43, %r44 = "ptx.ld"(%rd3) <{form = #ptx.form<"ld.global.v4.u32 {#0, #1, #2, #3}, [%0+32]">, at = #ptx.at<93:48>}> : (i64) -> (i32, i32, i32, i32)
      "ptx.st"(%r4, %r41, %r42, %r43, %r44) <{form = #ptx.form<"st.shared.v4.u32 [%0+512], {%1, %2, %3, %4}">, at = #ptx.at<94:49>}> : (i32, i32, i32, i32, i32) -> ()
      "ptx.fallthrough"() [^bb8] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb8:
      "ptx.label"() <{label = "$L__BB0_8", at = #ptx.at<96:50>}> : () -> ()
      %rd16 = "ptx.cvta"(%rd6) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<97:51>}> : (i64) -> i64
      "ptx.fence"() <{form = #ptx.form<"fence.proxy.async.shared::cta">, at = #ptx.at<99:52>}> : () -> ()
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<101:53>}> : () -> ()
      "ptx.wgmma"() <{form = #ptx.form<"wgmma.fence.sync.aligned">, at = #ptx.at<111:62>}> : () -> ()
      %r50 = "ptx.and"(%r14) <{form = #ptx.form<"and.b32 #0, %0, 262016">, at = #ptx.at<113:63>}> : (i32) -> i32
      %r51 = "ptx.shr"(%r50) <{form = #ptx.form<"shr.u32 #0, %0, 4">, at = #ptx.at<114:64>}> : (i32) -> i32
      %rd17 = "ptx.cvt"(%r51) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<115:65>}> : (i32) -> i64
      %rd12 = "ptx.or"(%rd17) <{form = #ptx.form<"or.b64 #0, %0, 0x1000080000">, at = #ptx.at<116:66>}> : (i64) -> i64
      %r53 = "ptx.and"(%r24) <{form = #ptx.form<"and.b32 #0, %0, 262016">, at = #ptx.at<117:67>}> : (i32) -> i32
      %r54 = "ptx.shr"(%r53) <{form = #ptx.form<"shr.u32 #0, %0, 4">, at = #ptx.at<118:68>}> : (i32) -> i32
      %rd18 = "ptx.cvt"(%r54) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<119:69>}> : (i32) -> i64
      %rd13 = "ptx.or"(%rd18) <{form = #ptx.form<"or.b64 #0, %0, 0x1000080000">, at = #ptx.at<120:70>}> : (i64) -> i64
      %r55 = "ptx.add"(%r14) <{form = #ptx.form<"add.s32 #0, %0, 2048">, at = #ptx.at<124:72>}> : (i32) -> i32
      %r56 = "ptx.and"(%r55) <{form = #ptx.form<"and.b32 #0, %0, 262016">, at = #ptx.at<125:73>}> : (i32) -> i32
      %r57 = "ptx.shr"(%r56) <{form = #ptx.form<"shr.u32 #0, %0, 4">, at = #ptx.at<126:74>}> : (i32) -> i32
      %rd19 = "ptx.cvt"(%r57) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<127:75>}> : (i32) -> i64
      %rd14 = "ptx.or"(%rd19) <{form = #ptx.form<"or.b64 #0, %0, 0x1000080000">, at = #ptx.at<128:76>}> : (i64) -> i64
      %r58 = "ptx.add"(%r24) <{form = #ptx.form<"add.s32 #0, %0, 512">, at = #ptx.at<129:77>}> : (i32) -> i32
      %r59 = "ptx.and"(%r58) <{form = #ptx.form<"and.b32 #0, %0, 262016">, at = #ptx.at<130:78>}> : (i32) -> i32
      %r60 = "ptx.shr"(%r59) <{form = #ptx.form<"shr.u32 #0, %0, 4">, at = #ptx.at<131:79>}> : (i32) -> i32
      %rd20 = "ptx.cvt"(%r60) <{form = #ptx.form<"cvt.u64.u32 #0, %0">, at = #ptx.at<132:80>}> : (i32) -> i64
      %rd15 = "ptx.or"(%rd20) <{form = #ptx.form<"or.b64 #0, %0, 0x1000080000">, at = #ptx.at<133:81>}> : (i64) -> i64
      %0 = "tile.descriptors"(%rd12, %rd14) <{at = #ptx.at<122:71>}> : (i64, i64) -> !tile.shared<64, 32>
      %1 = "tile.descriptors"(%rd13, %rd15) <{at = #ptx.at<122:71>}> : (i64, i64) -> !tile.shared<32, 16>
      %2 = "tile.splat"() <{at = #ptx.at<122:71>, value = #tile.bits<bits = 0>}> : () -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
      %3 = "tile.mma_chain"(%0, %1, %2) <{at = #ptx.at<122:71>, product = #tile.product<instruction = "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16", first = [1, 1, 1, 0, 0], later = [1, 1, 1, 0, 0]>}> {phase = 1 : i64} : (!tile.shared<64, 32>, !tile.shared<32, 16>, !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
      "ptx.wgmma"() <{form = #ptx.form<"wgmma.commit_group.sync.aligned">, at = #ptx.at<138:83>}> : () -> ()
      "ptx.wgmma"() <{form = #ptx.form<"wgmma.wait_group.sync.aligned 0">, at = #ptx.at<141:84>}> : () -> ()
      %r61 = "ptx.shl"(%r1) <{form = #ptx.form<"shl.b32 #0, %0, 1">, at = #ptx.at<143:85>}> : (i32) -> i32
      %r62 = "ptx.and"(%r61) <{form = #ptx.form<"and.b32 #0, %0, 6">, at = #ptx.at<144:86>}> : (i32) -> i32
      %rd21 = "ptx.cvta"(%rd5) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<146:88>}> : (i64) -> i64
      %rd22 = "ptx.mul"(%r62) <{form = #ptx.form<"mul.wide.u32 #0, %0, 4">, at = #ptx.at<147:89>}> : (i32) -> i64
      %rd23 = "ptx.add"(%rd21, %rd22) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<148:90>}> : (i64, i64) -> i64
      %4 = "tile.load"(%rd23) <{at = #ptx.at<149:91>, access = #tile.access<instruction = "ld.global.f32", offsets = [0, 4, 32, 36]>}> : (i64) -> !tile.tile<1x16xf32, "4c2 32x | 2c1 2c8">
      %r84 = "ptx.and"(%r7) <{form = #ptx.form<"and.b32 #0, %0, -256">, at = #ptx.at<240:182>}> : (i32) -> i32
      %r85 = "ptx.or"(%r62, %r84) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<241:183>}> : (i32, i32) -> i32
      %r86 = "ptx.shl"(%r1) <{form = #ptx.form<"shl.b32 #0, %0, 2">, at = #ptx.at<242:184>}> : (i32) -> i32
      %r87 = "ptx.and"(%r86) <{form = #ptx.form<"and.b32 #0, %0, 112">, at = #ptx.at<243:185>}> : (i32) -> i32
      %r88 = "ptx.or"(%r85, %r87) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<244:186>}> : (i32, i32) -> i32
      %rd24 = "ptx.mul"(%r88) <{form = #ptx.form<"mul.wide.s32 #0, %0, 4">, at = #ptx.at<245:187>}> : (i32) -> i64
      %rd25 = "ptx.add"(%rd16, %rd24) <{form = #ptx.form<"add.s64 #0, %0, %1">, at = #ptx.at<246:188>}> : (i64, i64) -> i64
      %5 = "tile.epilogue"() <{at = #ptx.at<151:93>}> ({
        %6 = "tile.broadcast"(%4) <{at = #ptx.at<258:200>}> : (!tile.tile<1x16xf32, "4c2 32x | 2c1 2c8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">
        %7 = "tile.map"(%3, %6) <{at = #ptx.at<151:93>, formula = #tile.formula<"fma.rn.f32(x0, 0.125, x1)">}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">, !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
        %8 = "tile.softmax"() <{at = #ptx.at<153:95>, meaning = #tile.meaning<kind = "softmax", axis = 1, width = 16, facts = [["exponential", "exp"], ["maximum", "subtracted"], ["scale", "0.125"], ["constants", "1.442695"], ["normalised", "times the reciprocal"], ["types", "f32"]]>}> ({
          %9 = "tile.reduce"(%7) <{at = #ptx.at<153:95>, reduction = #tile.reduction<combiner = "max", axis = 1>, formula = #tile.formula<"t0 = max.f32(max.f32(max.f32(max.f32(x0, -inf), x1), x2), x3); t1 = max.f32(t0, bfly.b32(t0, 2)); max.f32(t1, bfly.b32(t1, 1))">}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">) -> !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">
          %10 = "tile.broadcast"(%9) <{at = #ptx.at<258:200>}> : (!tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">
          %11 = "tile.map"(%7, %10) <{at = #ptx.at<190:132>, formula = #tile.formula<"ex2.approx.f32(mul.f32(sub.f32(x0, x1), 1.442695))">}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">, !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
          %12 = "tile.reduce"(%11) <{at = #ptx.at<193:135>, reduction = #tile.reduction<combiner = "add", axis = 1>, formula = #tile.formula<"t0 = add.f32(add.f32(add.f32(add.f32(x0, 0.0), x1), x2), x3); t1 = add.f32(t0, bfly.b32(t0, 1)); add.f32(t1, bfly.b32(t1, 2))">}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">) -> !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">
          %13 = "tile.map"(%12) <{at = #ptx.at<230:172>, formula = #tile.formula<"rcp.rn.f32(x0)">}> : (!tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">) -> !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">
          %14 = "tile.broadcast"(%13) <{at = #ptx.at<258:200>}> : (!tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">
          %15 = "tile.map"(%11, %14) <{at = #ptx.at<247:189>, formula = #tile.formula<"mul.f32(x0, x1)">}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">, !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8">) -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
          "tile.yield"(%15) <{at = #ptx.at<0:0>}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">) -> ()
        }) : () -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
        "tile.yield"(%8) <{at = #ptx.at<0:0>}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">) -> ()
      }) : () -> !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">
      "tile.store"(%5, %rd25) <{at = #ptx.at<249:191>, access = #tile.access<instruction = "st.global.v2.f32", offsets = [0, 512, 32, 544], registers = 2>}> : (!tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8">, i64) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<259:201>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

