builtin.module {
  ptx.module <version = "9.0", target = ["sm_90a"], address_size = 64> {
    ptx.func <name = "cu_softmax_wgmma", kind = "entry", linkage = "visible"> (
        <name = "cu_softmax_wgmma_param_0", space = "param", type = "u64">,
        <name = "cu_softmax_wgmma_param_1", space = "param", type = "u64">,
        <name = "cu_softmax_wgmma_param_2", space = "param", type = "u64">,
        <name = "cu_softmax_wgmma_param_3", space = "param", type = "u64">) at 17:0 {
      ptx.var <name = "_ZZ16cu_softmax_wgmmaE6q_tile", space = "shared", type = "b8", dims = [4096], align = 128>
      ptx.var <name = "_ZZ16cu_softmax_wgmmaE6k_tile", space = "shared", type = "b8", dims = [1024], align = 128>
      %rd7 = ptx.ld<param.u64> [@cu_softmax_wgmma_param_0] : i64 at 33:1
      %rd4 = ptx.ld<param.u64> [@cu_softmax_wgmma_param_1] : i64 at 34:2
      %rd5 = ptx.ld<param.u64> [@cu_softmax_wgmma_param_2] : i64 at 35:3
      %rd6 = ptx.ld<param.u64> [@cu_softmax_wgmma_param_3] : i64 at 36:4
      %r1 = ptx.mov<u32> tid.x : i32 at 37:5
      %r5 = ptx.shr<u32> %r1, 1 : i32 at 38:6
      %p1 = ptx.setp<gt.u32> %r1, 127 : i1 at 39:7
      %r6 = ptx.and<b32> %r1, -16 : i32 at 40:8
      %r7 = ptx.shl<b32> %r1, 3 : i32 at 41:9
      %r8 = ptx.and<b32> %r7, 8 : i32 at 42:10
      %r9 = ptx.or<b32> %r8, %r6 : i32 at 43:11
      %r10 = ptx.and<b32> %r5, 7 : i32 at 44:12
      %r2 = ptx.or<b32> %r9, %r10 : i32 at 45:13
      %r11 = ptx.shl<b32> %r5, 5 : i32 at 46:14
      %r12 = ptx.or<b32> %r11, %r8 : i32 at 47:15
      %rd1 = ptx.cvt<s64.s32> %r12 : i64 at 48:16
      %rd8 = ptx.cvta<to.global.u64> %rd7 : i64 at 49:17
      %rd9 = ptx.mul<wide.s32> %r12, 2 : i64 at 50:18
      %rd2 = ptx.add<s64> %rd8, %rd9 : i64 at 51:19
      %r13 = ptx.shl<b32> %r2, 4 : i32 at 52:20
      %r14 = ptx.mov<u32> @_ZZ16cu_softmax_wgmmaE6q_tile : i32 at 53:21
      %r3 = ptx.add<s32> %r14, %r13 : i32 at 54:22
      ptx.cond_bra %p1, ^bb2, ^bb1 at 55:23
    ^bb1:
      %r15, %r16, %r17, %r18 = ptx.ld<global.v4.u32> [%rd2] : i32, i32, i32, i32 at 57:24
      ptx.st<shared.v4.u32> [%r3], {%r15, %r16, %r17, %r18} at 58:25
      ptx.fallthrough ^bb2
    ^bb2:
      ptx.label "$L__BB0_2" at 60:26
      %p2 = ptx.setp<gt.u32> %r1, 31 : i1 at 61:27
      ptx.fence<proxy.async.shared::cta> at 63:28
      ptx.bar<sync> 0 at 65:29
      %rd10 = ptx.cvta<to.global.u64> %rd4 : i64 at 66:30
      %rd11 = ptx.shl<b64> %rd1, 1 : i64 at 67:31
      %rd3 = ptx.add<s64> %rd10, %rd11 : i64 at 68:32
      %r24 = ptx.mov<u32> @_ZZ16cu_softmax_wgmmaE6k_tile : i32 at 69:33
      %r4 = ptx.add<s32> %r24, %r13 : i32 at 70:34
      ptx.cond_bra %p2, ^bb4, ^bb3 at 71:35
    ^bb3:
      %r25, %r26, %r27, %r28 = ptx.ld<global.v4.u32> [%rd3] : i32, i32, i32, i32 at 73:36
      ptx.st<shared.v4.u32> [%r4], {%r25, %r26, %r27, %r28} at 74:37
      ptx.fallthrough ^bb4
    ^bb4:
      ptx.label "$L__BB0_4" at 76:38
      ptx.fence<proxy.async.shared::cta> at 78:39
      ptx.bar<sync> 0 at 80:40
      ptx.cond_bra %p1, ^bb6, ^bb5 at 81:41
    ^bb5:
      %r33, %r34, %r35, %r36 = ptx.ld<global.v4.u32> [%rd2+32] : i32, i32, i32, i32 at 83:42
      ptx.st<shared.v4.u32> [%r3+2048], {%r33, %r34, %r35, %r36} at 84:43
      ptx.fallthrough ^bb6
    ^bb6:
      ptx.label "$L__BB0_6" at 86:44
      ptx.fence<proxy.async.shared::cta> at 88:45
      ptx.bar<sync> 0 at 90:46
      ptx.cond_bra %p2, ^bb8, ^bb7 at 91:47
    ^bb7:
      %r41, %r42, %r43, %r44 = ptx.ld<global.v4.u32> [%rd3+32] : i32, i32, i32, i32 at 93:48
      ptx.st<shared.v4.u32> [%r4+512], {%r41, %r42, %r43, %r44} at 94:49
      ptx.fallthrough ^bb8
    ^bb8:
      ptx.label "$L__BB0_8" at 96:50
      %rd16 = ptx.cvta<to.global.u64> %rd6 : i64 at 97:51
      ptx.fence<proxy.async.shared::cta> at 99:52
      ptx.bar<sync> 0 at 101:53
      ptx.wgmma<fence.sync.aligned> at 111:62
      %r50 = ptx.and<b32> %r14, 262016 : i32 at 113:63
      %r51 = ptx.shr<u32> %r50, 4 : i32 at 114:64
      %rd17 = ptx.cvt<u64.u32> %r51 : i64 at 115:65
      %rd12 = ptx.or<b64> %rd17, 0x1000080000 : i64 at 116:66
      %r53 = ptx.and<b32> %r24, 262016 : i32 at 117:67
      %r54 = ptx.shr<u32> %r53, 4 : i32 at 118:68
      %rd18 = ptx.cvt<u64.u32> %r54 : i64 at 119:69
      %rd13 = ptx.or<b64> %rd18, 0x1000080000 : i64 at 120:70
      %r55 = ptx.add<s32> %r14, 2048 : i32 at 124:72
      %r56 = ptx.and<b32> %r55, 262016 : i32 at 125:73
      %r57 = ptx.shr<u32> %r56, 4 : i32 at 126:74
      %rd19 = ptx.cvt<u64.u32> %r57 : i64 at 127:75
      %rd14 = ptx.or<b64> %rd19, 0x1000080000 : i64 at 128:76
      %r58 = ptx.add<s32> %r24, 512 : i32 at 129:77
      %r59 = ptx.and<b32> %r58, 262016 : i32 at 130:78
      %r60 = ptx.shr<u32> %r59, 4 : i32 at 131:79
      %rd20 = ptx.cvt<u64.u32> %r60 : i64 at 132:80
      %rd15 = ptx.or<b64> %rd20, 0x1000080000 : i64 at 133:81
      %0 = tile.descriptors(%rd12, %rd14) : !tile.shared<64, 32> at 122:71
      %1 = tile.descriptors(%rd13, %rd15) : !tile.shared<32, 16> at 122:71
      %2 = tile.splat <bits = 0> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 122:71
      %3 = tile.mma_chain(%0, %1, %2) <instruction = "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16", first = [1, 1, 1, 0, 0], later = [1, 1, 1, 0, 0]> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 122:71 attributes {phase = 1 : i64}
      ptx.wgmma<commit_group.sync.aligned> at 138:83
      ptx.wgmma<wait_group.sync.aligned> 0 at 141:84
      %r61 = ptx.shl<b32> %r1, 1 : i32 at 143:85
      %r62 = ptx.and<b32> %r61, 6 : i32 at 144:86
      %rd21 = ptx.cvta<to.global.u64> %rd5 : i64 at 146:88
      %rd22 = ptx.mul<wide.u32> %r62, 4 : i64 at 147:89
      %rd23 = ptx.add<s64> %rd21, %rd22 : i64 at 148:90
      %4 = tile.load(%rd23) <instruction = "ld.global.f32", offsets = [0, 4, 32, 36]> : !tile.tile<1x16xf32, "4c2 32x | 2c1 2c8"> at 149:91
      %r84 = ptx.and<b32> %r7, -256 : i32 at 240:182
      %r85 = ptx.or<b32> %r62, %r84 : i32 at 241:183
      %r86 = ptx.shl<b32> %r1, 2 : i32 at 242:184
      %r87 = ptx.and<b32> %r86, 112 : i32 at 243:185
      %r88 = ptx.or<b32> %r85, %r87 : i32 at 244:186
      %rd24 = ptx.mul<wide.s32> %r88, 4 : i64 at 245:187
      %rd25 = ptx.add<s64> %rd16, %rd24 : i64 at 246:188
      %5 = tile.epilogue : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 151:93 {
        %6 = tile.broadcast(%4) : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8"> at 258:200
        %7 = tile.map(%3, %6) <"fma.rn.f32(x0, 0.125, x1)"> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 151:93
        %8 = tile.softmax <kind = "softmax", axis = 1, width = 16, facts = [["exponential", "exp"], ["maximum", "subtracted"], ["scale", "0.125"], ["constants", "1.442695"], ["normalised", "times the reciprocal"], ["types", "f32"]]> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 153:95 {
          %9 = tile.reduce(%7) <combiner = "max", axis = 1> <"t0 = max.f32(max.f32(max.f32(max.f32(x0, -inf), x1), x2), x3); t1 = max.f32(t0, bfly.b32(t0, 2)); max.f32(t1, bfly.b32(t1, 1))"> : !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8"> at 153:95
          %10 = tile.broadcast(%9) : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8"> at 258:200
          %11 = tile.map(%7, %10) <"ex2.approx.f32(mul.f32(sub.f32(x0, x1), 1.442695))"> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 190:132
          %12 = tile.reduce(%11) <combiner = "add", axis = 1> <"t0 = add.f32(add.f32(add.f32(add.f32(x0, 0.0), x1), x2), x3); t1 = add.f32(t0, bfly.b32(t0, 1)); add.f32(t1, bfly.b32(t1, 2))"> : !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8"> at 193:135
          %13 = tile.map(%12) <"rcp.rn.f32(x0)"> : !tile.tile<64x1xf32, "4x 8r1 4r16 | 2r8"> at 230:172
          %14 = tile.broadcast(%13) : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2c8 2r8"> at 258:200
          %15 = tile.map(%11, %14) <"mul.f32(x0, x1)"> : !tile.tile<64x16xf32, "4c2 8r1 4r16 | 2c1 2r8 2c8"> at 247:189
          tile.yield(%15)
        }
        tile.yield(%8)
      }
      tile.store(%5, %rd25) <instruction = "st.global.v2.f32", offsets = [0, 512, 32, 544], registers = 2> at 249:191
      ptx.ret at 259:201
      ptx.end
    }
  }
}

