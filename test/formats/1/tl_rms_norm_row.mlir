builtin.module {
  ptx.module <version = "8.8", target = ["sm_80"], address_size = 64> {
    ptx.var <name = "global_smem", space = "shared", type = "b8", dims = [-1], align = 16, linkage = "extern">
    ptx.var <name = "_$_str", space = "global", type = "b8", dims = [11], align = 1, initialiser = [[95, 95, 67, 85, 68, 65, 95, 70, 84, 90]]>
    ptx.var <name = "_$_str_$_2", space = "global", type = "b8", dims = [17], align = 1, initialiser = [[95, 95, 67, 85, 68, 65, 95, 80, 82, 69, 67, 95, 83, 81, 82, 84]]>
    ptx.func <name = "tl_rms_norm_row", kind = "entry", linkage = "visible", directives = [["reqntid", 128]]> (
        <name = "tl_rms_norm_row_param_0", space = "param", type = "u64", pointer = "global", pointer_align = 1>,
        <name = "tl_rms_norm_row_param_1", space = "param", type = "u64", pointer = "global", pointer_align = 1>,
        <name = "tl_rms_norm_row_param_2", space = "param", type = "u64", pointer = "global", pointer_align = 1>,
        <name = "tl_rms_norm_row_param_3", space = "param", type = "u32">,
        <name = "tl_rms_norm_row_param_4", space = "param", type = "f32">,
        <name = "tl_rms_norm_row_param_5", space = "param", type = "u64", pointer = "global", pointer_align = 1>,
        <name = "tl_rms_norm_row_param_6", space = "param", type = "u64", pointer = "global", pointer_align = 1>) at 14:0 {
      %rd4 = ptx.ld<param.b64> [@tl_rms_norm_row_param_0] : i64 at 31:1
      %rd5 = ptx.ld<param.b64> [@tl_rms_norm_row_param_1] : i64 at 32:2
      %r7 = ptx.mov<u32> tid.x : i32 at 33:3
      %r8 = ptx.shl<b32> %r7, 2 : i32 at 34:4
      %rd6 = ptx.ld<param.b64> [@tl_rms_norm_row_param_2] : i64 at 35:5
      %r9 = ptx.and<b32> %r8, 508 : i32 at 36:6
      %r10 = ptx.ld<param.b32> [@tl_rms_norm_row_param_3] : i32 at 37:7
      %r11 = ptx.ld<param.b32> [@tl_rms_norm_row_param_4] : i32 at 38:8
      %r12 = ptx.mov<u32> ctaid.x : i32 at 39:9
      %r13 = ptx.mad<lo.s32> %r10, %r12, %r9 : i32 at 40:10
      %p1 = ptx.setp<lt.s32> %r9, %r10 : i1 at 41:11
      %rd7 = ptx.mul<wide.s32> %r13, 2 : i64 at 42:12
      %rd1 = ptx.add<s64> %rd4, %rd7 : i64 at 43:13
      %r2 = ptx.mov<b32> 0 : i32 at 44:14
      %r1 = ptx.mov<b32> %r2 : i32 at 45:15
      %r1_1, %r2_1 = ptx.ld<global.v2.b32> [%rd1+0] if %p1 else %r1, %r2 : i32, i32 at 47:16
      %rd2 = ptx.mad<wide.u32> %r9, 2, %rd5 : i64 at 55:23
      %r3 = ptx.mov<u32> 0 : i32 at 57:24
      %r4 = ptx.mov<u32> 0 : i32 at 58:25
      %r3_1, %r4_1 = ptx.ld<global.v2.b32> [%rd2+0] if %p1 else %r3, %r4 : i32, i32 at 59:26
      %r33 = ptx.shr<u32> %r7, 3 : i32 at 76:42
      %r34 = ptx.and<b32> %r33, 12 : i32 at 77:43
      %r35 = ptx.mov<b32> @global_smem : i32 at 78:44
      %r36 = ptx.add<s32> %r35, %r34 : i32 at 79:45
      %0 = tile.from_registers(%r1_1, %r2_1) : !tile.tile<1x128xf16, "32c4 | 4c1"> at 47:16
      %1 = tile.unpack(%0) <"cvt.f32.f16(x0)"> : !tile.tile<1x128xf32, "32c4 | 4c1"> at 51:19
      %2 = tile.norm <kind = "rms_norm", axis = 1, width = 512, facts = [["epsilon", "known at run time"], ["divisor", "known at run time"], ["root", "sqrt and divide"], ["gain", "yes"], ["bias", "no"], ["types", "f32"]]> : !tile.tile<1x1xf32, "32x |"> at 61:27 {
        %3 = tile.reduce(%1) <combiner = "add", axis = 1> <"t0 = add.f32(fma.rn.f32(x0, x0, mul.f32(x1, x1)), fma.rn.f32(x2, x2, mul.f32(x3, x3))); t1 = add.f32(t0, bfly.b32(t0, 16)); t2 = add.f32(t1, bfly.b32(t1, 8)); t3 = add.f32(t2, bfly.b32(t2, 4)); t4 = add.f32(t3, bfly.b32(t3, 2)); add.f32(t4, bfly.b32(t4, 1))"> : !tile.tile<1x1xf32, "32x |"> at 61:27
        tile.yield(%3)
      }
      %4 = tile.to_registers(%2) : i32 at 80:46
      ptx.st<shared.b32> [%r36], %4 at 80:46
      ptx.bar<sync> 0 at 81:47
      %r37 = ptx.and<b32> %r8, 12 : i32 at 82:48
      %r38 = ptx.add<s32> %r35, %r37 : i32 at 83:49
      %5 = tile.load(%r38) <instruction = "ld.shared.b32", offsets = [0]> : !tile.tile<8x4xb32, "4c1 8r1 |"> at 84:50
      %rd3 = ptx.add<s64> %rd6, %rd7 : i64 at 99:65
      %6 = tile.from_registers(%r3_1, %r4_1) : !tile.tile<1x128xf16, "32c4 | 4c1"> at 59:26
      %7 = tile.map(%6) <"add.f32(cvt.f32.f16(x0), 1.0)"> : !tile.tile<1x128xf32, "32c4 | 4c1"> at 94:60
      %8 = tile.norm <kind = "rms_norm", axis = 1, width = 512, facts = [["epsilon", "known at run time"], ["divisor", "known at run time"], ["root", "sqrt and divide"], ["gain", "yes"], ["bias", "no"], ["types", "f32"]]> : !tile.tile<1x128xf32, "32c4 | 4c1"> at 85:51 {
        %9 = tile.reduce(%5) <combiner = "add", axis = 1> <"t0 = add.f32(x0, bfly.b32(x0, 2)); add.f32(t0, bfly.b32(t0, 1))"> : !tile.tile<8x1xf32, "4x 8r1 |"> at 85:51
        %10 = tile.relayout(%9) : !tile.tile<1x1xf32, "32x |"> at 115:80
        %11 = tile.map(%r10, %10, %r11) <"sqrt.approx.ftz.f32(add.f32(div.full.f32(x1, cvt.rn.f32.s32(x0)), x2))"> : !tile.tile<1x1xf32, "32x |"> at 89:55
        %12 = tile.broadcast(%11) : !tile.tile<1x128xf32, "32c4 | 4c1"> at 115:80
        %13 = tile.map(%1, %12, %7) <"mul.f32(div.full.f32(x0, x1), x2)"> : !tile.tile<1x128xf32, "32c4 | 4c1"> at 100:66
        tile.yield(%13)
      }
      %14 = tile.pack(%8) <"cvt.rn.f16x2.f32(x0)"> : !tile.tile<1x128xf16, "32c4 | 4c1"> at 112:78
      %15, %16 = tile.to_registers(%14) : i32, i32 at 115:80
      ptx.st<global.v2.b32> [%rd3+0], {%15, %16} if %p1 at 115:80
      ptx.ret at 117:81
      ptx.end
    }
  }
}

