builtin.module {
  ptx.module <version = "9.0", target = ["sm_80"], address_size = 64> {
    ptx.func <name = "cu_layer_norm_two_pass", kind = "entry", linkage = "visible"> (
        <name = "cu_layer_norm_two_pass_param_0", space = "param", type = "u64">,
        <name = "cu_layer_norm_two_pass_param_1", space = "param", type = "u64">,
        <name = "cu_layer_norm_two_pass_param_2", space = "param", type = "u64">,
        <name = "cu_layer_norm_two_pass_param_3", space = "param", type = "u64">,
        <name = "cu_layer_norm_two_pass_param_4", space = "param", type = "u32">) at 15:0 {
      %rd1 = ptx.ld<param.u64> [@cu_layer_norm_two_pass_param_0] : i64 at 29:1
      %rd2 = ptx.ld<param.u64> [@cu_layer_norm_two_pass_param_1] : i64 at 30:2
      %rd3 = ptx.ld<param.u64> [@cu_layer_norm_two_pass_param_2] : i64 at 31:3
      %rd4 = ptx.ld<param.u64> [@cu_layer_norm_two_pass_param_3] : i64 at 32:4
      %r3 = ptx.ld<param.u32> [@cu_layer_norm_two_pass_param_4] : i32 at 33:5
      %r4 = ptx.mov<u32> ntid.x : i32 at 34:6
      %r5 = ptx.mov<u32> ctaid.x : i32 at 35:7
      %r1 = ptx.mov<u32> tid.x : i32 at 36:8
      %r6 = ptx.mad<lo.s32> %r5, %r4, %r1 : i32 at 37:9
      %r2 = ptx.shr<u32> %r6, 5 : i32 at 38:10
      %p1 = ptx.setp<ge.s32> %r2, %r3 : i1 at 39:11
      ptx.cond_bra %p1, ^bb2, ^bb1 at 40:12
    ^bb1:
      %r7 = ptx.mul<lo.s32> %r2, 96 : i32 at 42:13
      %r8 = ptx.and<b32> %r1, 31 : i32 at 43:14
      %r10 = ptx.or<b32> %r7, %r8 : i32 at 45:16
      %rd5 = ptx.cvta<to.global.u64> %rd1 : i64 at 46:17
      %rd6 = ptx.mul<wide.s32> %r10, 4 : i64 at 47:18
      %rd7 = ptx.add<s64> %rd5, %rd6 : i64 at 48:19
      %0 = tile.load(%rd7) <instruction = "ld.global.f32", offsets = [0, 128, 256]> : !tile.tile<1x96xf32, "32c3 | 3c1"> at 49:20
      %rd8 = ptx.cvta<to.global.u64> %rd2 : i64 at 112:83
      %r37 = ptx.shl<b32> %r1, 2 : i32 at 113:84
      %rd9 = ptx.cvt<u64.u32> %r37 : i64 at 114:85
      %rd10 = ptx.and<b64> %rd9, 124 : i64 at 115:86
      %rd11 = ptx.add<s64> %rd8, %rd10 : i64 at 116:87
      %f38 = ptx.ld<global.f32> [%rd11] : i32 at 117:88
      %rd12 = ptx.cvta<to.global.u64> %rd3 : i64 at 118:89
      %rd13 = ptx.add<s64> %rd12, %rd10 : i64 at 119:90
      %f39 = ptx.ld<global.f32> [%rd13] : i32 at 120:91
      %rd14 = ptx.cvta<to.global.u64> %rd4 : i64 at 122:93
      %rd15 = ptx.add<s64> %rd14, %rd6 : i64 at 123:94
      %1 = tile.norm <kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]> : !tile.tile<1x96xf32, "32c3 | 3c1"> at 50:21 {
        %2 = tile.reduce(%0) <combiner = "add", axis = 1> <"t0 = add.f32(add.f32(add.f32(x0, 0.0), x1), x2); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))"> : !tile.tile<1x1xf32, "32x |"> at 50:21
        %3 = tile.map(%2) <"div.rn.f32(x0, 96.0)"> : !tile.tile<1x1xf32, "32x |"> at 81:52
        %4 = tile.broadcast(%3) : !tile.tile<1x96xf32, "32c3 | 3c1"> at 124:95
        %5 = tile.map(%0, %4) <"sub.f32(x0, x1)"> : !tile.tile<1x96xf32, "32c3 | 3c1"> at 82:53
        %6 = tile.reduce(%5) <combiner = "add", axis = 1> <"t0 = fma.rn.f32(x2, x2, fma.rn.f32(x1, x1, fma.rn.f32(x0, x0, 0.0))); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))"> : !tile.tile<1x1xf32, "32x |"> at 83:54
        %7 = tile.map(%6) <"sqrt.rn.f32(add.f32(div.rn.f32(x0, 96.0), 1e-05))"> : !tile.tile<1x1xf32, "32x |"> at 108:79
        %8 = tile.broadcast(%7) : !tile.tile<1x96xf32, "32c3 | 3c1"> at 124:95
        %9 = tile.map(%5, %8) <"div.rn.f32(x0, x1)"> : !tile.tile<1x96xf32, "32c3 | 3c1"> at 111:82
        tile.yield(%9)
      }
      %10 = tile.slice(%1) <> : !tile.tile<1x94xf32, "32c3 |"> at 124:95
      %11 = tile.norm <kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]> : !tile.tile<1x94xf32, "32c3 |"> at 121:92 {
        %12 = tile.map(%10, %f38, %f39) <"fma.rn.f32(x0, x1, x2)"> : !tile.tile<1x94xf32, "32c3 |"> at 121:92
        tile.yield(%12)
      }
      %13 = tile.to_registers(%11) : i32 at 124:95
      ptx.st<global.f32> [%rd15], %13 at 124:95
      %f42 = ptx.ld<global.f32> [%rd11+128] : i32 at 126:97
      %f43 = ptx.ld<global.f32> [%rd13+128] : i32 at 127:98
      %14 = tile.slice(%1) <column = 1> : !tile.tile<1x94xf32, "32c3 |"> at 129:100
      %15 = tile.norm <kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]> : !tile.tile<1x94xf32, "32c3 |"> at 128:99 {
        %16 = tile.map(%14, %f42, %f43) <"fma.rn.f32(x0, x1, x2)"> : !tile.tile<1x94xf32, "32c3 |"> at 128:99
        tile.yield(%16)
      }
      %17 = tile.to_registers(%15) : i32 at 129:100
      ptx.st<global.f32> [%rd15+128], %17 at 129:100
      %f46 = ptx.ld<global.f32> [%rd11+256] : i32 at 131:102
      %f47 = ptx.ld<global.f32> [%rd13+256] : i32 at 132:103
      %18 = tile.slice(%1) <column = 2> : !tile.tile<1x94xf32, "32c3 |"> at 134:105
      %19 = tile.norm <kind = "layer_norm", axis = 1, width = 96, facts = [["epsilon", "1e-05"], ["divisor", "96"], ["root", "sqrt and divide"], ["variance", "two passes"], ["gain", "yes"], ["bias", "yes"], ["types", "f32"]]> : !tile.tile<1x94xf32, "32c3 |"> at 133:104 {
        %20 = tile.map(%18, %f46, %f47) <"fma.rn.f32(x0, x1, x2)"> : !tile.tile<1x94xf32, "32c3 |"> at 133:104
        tile.yield(%20)
      }
      %21 = tile.to_registers(%19) : i32 at 134:105
      ptx.st<global.f32> [%rd15+256], %21 at 134:105
      ptx.fallthrough ^bb2
    ^bb2:
      ptx.label "$L__BB0_2" at 136:106
      ptx.ret at 137:107
      ptx.end
    }
  }
}

