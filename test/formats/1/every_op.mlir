builtin.module {
  ptx.module <version = "9.9", target = ["sm_100a"], address_size = 64> {
    ptx.directive <name = "file", args = [1, "\22every_op.cu\22"]>
    ptx.var <name = "table", space = "global", type = "u32", dims = [2], align = 4, initialiser = [[1, 2]]>
    ptx.var <name = "buffer", space = "shared", type = "b8", dims = [64], align = 16>
    ptx.func <name = "twice"> (
        <name = "value", space = "reg", type = "b32">) -> (
        <name = "result", space = "reg", type = "b32">) at 10:0 {
    ^bb0(%value: i32):
      %result = ptx.add<u32> %value, %value : i32 at 12:1
      ptx.ret with %result at 13:2
      ptx.end
    }
    ptx.func <name = "every_op", kind = "entry", linkage = "visible", directives = [["maxntid", 128]]> (
        <name = "data", space = "param", type = "u64", pointer = "global", pointer_align = 16>) at 16:0 {
      %b = ptx.undef : i32
      ptx.directive <name = "loc", args = [1, 2, 3]>
      %x = ptx.ld<param.u64> [@data] : i64 at 22:1
      %a = ptx.abs<s32> %b : i32 at 23:2
      %a_1 = ptx.neg<s32> %b : i32 at 24:3
      %a_2 = ptx.not<b32> %b : i32 at 25:4
      %a_3 = ptx.cnot<b32> %b : i32 at 26:5
      %a_4 = ptx.popc<b32> %b : i32 at 27:6
      %a_5 = ptx.clz<b32> %b : i32 at 28:7
      %a_6 = ptx.brev<b32> %b : i32 at 29:8
      %a_7 = ptx.bfind<u32> %b : i32 at 30:9
      %a_8 = ptx.mov<b32> %b : i32 at 31:10
      %a_9 = ptx.cvt<rn.f32.s32> %b : i32 at 32:11
      %a_10 = ptx.rcp<approx.f32> %b : i32 at 33:12
      %a_11 = ptx.sqrt<approx.f32> %b : i32 at 34:13
      %a_12 = ptx.rsqrt<approx.f32> %b : i32 at 35:14
      %a_13 = ptx.sin<approx.f32> %b : i32 at 36:15
      %a_14 = ptx.cos<approx.f32> %b : i32 at 37:16
      %a_15 = ptx.lg2<approx.f32> %b : i32 at 38:17
      %a_16 = ptx.ex2<approx.f32> %b : i32 at 39:18
      %a_17 = ptx.tanh<approx.f32> %b : i32 at 40:19
      %a_18, %cc.cf = ptx.add<cc.u32> %a_17, %b : i32, !ptx.carry at 41:20
      %a_19 = ptx.addc<u32> %a_18, %b with %cc.cf : i32 at 42:21
      %a_20, %cc.cf_1 = ptx.sub<cc.u32> %a_19, %b : i32, !ptx.carry at 43:22
      %a_21 = ptx.subc<u32> %a_20, %b with %cc.cf_1 : i32 at 44:23
      %a_22 = ptx.mul<lo.s32> %a_21, %b : i32 at 45:24
      %a_23 = ptx.mul24<lo.s32> %a_22, %b : i32 at 46:25
      %a_24 = ptx.div<s32> %a_23, %b : i32 at 47:26
      %a_25 = ptx.rem<s32> %a_24, %b : i32 at 48:27
      %a_26 = ptx.min<s32> %a_25, %b : i32 at 49:28
      %a_27 = ptx.max<s32> %a_26, %b : i32 at 50:29
      %a_28 = ptx.and<b32> %a_27, %b : i32 at 51:30
      %a_29 = ptx.or<b32> %a_28, %b : i32 at 52:31
      %a_30 = ptx.xor<b32> %a_29, %b : i32 at 53:32
      %a_31 = ptx.shl<b32> %a_30, %b : i32 at 54:33
      %a_32 = ptx.shr<u32> %a_31, %b : i32 at 55:34
      %a_33 = ptx.copysign<f32> %a_32, %b : i32 at 56:35
      %a_34 = ptx.set<lt.u32.s32> %a_33, %b : i32 at 57:36
      %a_35 = ptx.szext<wrap.s32> %a_34, %b : i32 at 58:37
      %a_36 = ptx.bmsk<clamp.b32> %a_35, %b : i32 at 59:38
      %a_37 = ptx.mapa<shared::cluster.u32> %a_36, %b : i32 at 60:39
      %a_38, %cc.cf_2 = ptx.mad<lo.cc.u32> %a_37, %b, 8 : i32, !ptx.carry at 61:40
      %a_39 = ptx.madc<hi.u32> %a_38, %b, 8 with %cc.cf_2 : i32 at 62:41
      %a_40 = ptx.mad24<lo.s32> %a_39, %b, 8 : i32 at 63:42
      %a_41 = ptx.fma<rn.f32> %a_40, %b, 8 : i32 at 64:43
      %a_42 = ptx.sad<s32> %a_41, %b, 8 : i32 at 65:44
      %a_43 = ptx.slct<b32.s32> %a_42, %b, 8 : i32 at 66:45
      %a_44 = ptx.prmt<b32> %a_43, %b, 8 : i32 at 67:46
      %a_45 = ptx.shf<l.wrap.b32> %a_44, %b, 8 : i32 at 68:47
      %a_46 = ptx.bfe<u32> %a_45, %b, 8 : i32 at 69:48
      %a_47 = ptx.fns<b32> %a_46, %b, 8 : i32 at 70:49
      %a_48 = ptx.dp2a<lo.s32.s32> %a_47, %b, 8 : i32 at 71:50
      %a_49 = ptx.dp4a<s32.s32> %a_48, %b, 8 : i32 at 72:51
      %a_50 = ptx.vadd<s32.s32.s32> %a_49 .b0, %b .h1 : i32 at 73:52
      %a_51 = ptx.vsub<s32.s32.s32> %a_50 .b0, %b .h1 : i32 at 74:53
      %a_52 = ptx.vabsdiff<s32.s32.s32> %a_51 .b0, %b .h1 : i32 at 75:54
      %a_53 = ptx.vmin<s32.s32.s32> %a_52 .b0, %b .h1 : i32 at 76:55
      %a_54 = ptx.vmax<s32.s32.s32> %a_53 .b0, %b .h1 : i32 at 77:56
      %a_55 = ptx.vshl<u32.u32.u32.clamp> %a_54, %b : i32 at 78:57
      %a_56 = ptx.vshr<u32.u32.u32.clamp> %a_55, %b : i32 at 79:58
      %a_57 = ptx.vadd2<s32.s32.s32> %a_56, %b, %b : i32 at 80:59
      %a_58 = ptx.vsub2<s32.s32.s32> %a_57, %b, %b : i32 at 81:60
      %a_59 = ptx.vavrg2<s32.s32.s32> %a_58, %b, %b : i32 at 82:61
      %a_60 = ptx.vabsdiff2<s32.s32.s32> %a_59, %b, %b : i32 at 83:62
      %a_61 = ptx.vmin2<s32.s32.s32> %a_60, %b, %b : i32 at 84:63
      %a_62 = ptx.vmax2<s32.s32.s32> %a_61, %b, %b : i32 at 85:64
      %a_63 = ptx.vadd4<s32.s32.s32> %a_62, %b, %b : i32 at 86:65
      %a_64 = ptx.vsub4<s32.s32.s32> %a_63, %b, %b : i32 at 87:66
      %a_65 = ptx.vavrg4<s32.s32.s32> %a_64, %b, %b : i32 at 88:67
      %a_66 = ptx.vabsdiff4<s32.s32.s32> %a_65, %b, %b : i32 at 89:68
      %a_67 = ptx.vmin4<s32.s32.s32> %a_66, %b, %b : i32 at 90:69
      %a_68 = ptx.vmax4<s32.s32.s32> %a_67, %b, %b : i32 at 91:70
      %a_69 = ptx.vmad<s32.s32.s32> %a_68, %b, %b : i32 at 92:71
      %a_70 = ptx.vset2<s32.s32.lt> %a_69, %b, %b : i32 at 93:72
      %a_71 = ptx.vset4<s32.s32.lt> %a_70, %b, %b : i32 at 94:73
      %a_72 = ptx.vset<s32.s32.lt> %a_71, %b : i32 at 95:74
      %x_1 = ptx.cvta<to.global.u64> %x : i64 at 96:75
      %p = ptx.testp<finite.f32> %a_72 : i1 at 97:76
      %p_1 = ptx.isspacep<global> %x_1 : i1 at 98:77
      %p_2 = ptx.istypep<texref> %x_1 : i1 at 99:78
      %a_73 = ptx.getctarank<shared::cluster.u32> %b : i32 at 100:79
      %p_3, %q = ptx.setp<lt.and.s32> #0|#1, %a_73, -1, !%p_2 : i1, i1 at 101:80
      %y = ptx.clmad<lo.u64> %x_1, %x_1, %x_1 : i64 at 102:81
      %a_74 = ptx.selp<f32> 0f3F800000, %b, %q : i32 at 103:82
      %a_75 = ptx.bfi<b32> %a_74, %b, 8, 8 : i32 at 104:83
      %a_76 = ptx.lop3<b32> %a_75, %b, %b, 232 : i32 at 105:84
      %a_77 = ptx.mov<b64> {#0, _}, %x_1 : i32 at 106:85
      %y_1 = ptx.createpolicy<fractional.L2::evict_last.b64> 0d3FE0000000000000 : i64 at 107:86
      %a_78, %p_4 = ptx.shfl<sync.up.b32> #0|#1, %a_77, 1, 0, -1 : i32, i1 at 108:87
      %p_5 = ptx.vote<sync.any.pred> !%p_4, -1 : i1 at 109:88
      %a_79 = ptx.match<any.sync.b32> %b, -1 : i32 at 110:89
      %a_80 = ptx.redux<sync.add.s32> %b, -1 : i32 at 111:90
      %p_6 = ptx.elect<sync> _|#0, -1 : i1 at 112:91
      %a_81 = ptx.movmatrix<sync.aligned.m8n8.trans.b16> %b : i32 at 113:92
      %a_82 = ptx.activemask<b32> : i32 at 114:93
      %a_83, %b_1 = ptx.ld<global.v2.u32> [%x_1+8] if !%p_6 else %a_82, %b : i32, i32 at 115:94
      %a_84 = ptx.ldu<global.u32> [@table+4] : i32 at 116:95
      %a_85, %b_2, %c, %d = ptx.tex<1d.v4.f32.s32> [%x_1, {%a_84}] : i32, i32, i32, i32 at 117:96
      %a_86, %b_3, %c_1, %d_1 = ptx.tld4<r.2d.v4.f32.f32> [%x_1, {%a_85, %b_2}] : i32, i32, i32, i32 at 118:97
      %a_87 = ptx.suld<b.1d.b32.trap> {#0}, [%x_1, {%b_3}] : i32 at 119:98
      %a_88 = ptx.txq<width.b32> [%x_1] : i32 at 120:99
      %a_89 = ptx.suq<width.b32> [%x_1] : i32 at 121:100
      ptx.st<shared.u32> [@buffer], %a_89 at 122:101
      ptx.sust<b.1d.b32.trap> [%x_1, {%b_3}], {%a_89} at 123:102
      %a_90 = ptx.atom<global.add.u32> [%x_1], 1 : i32 at 124:103
      %a_91 = ptx.multimem<ld_reduce.add.u32> [%x_1] : i32 at 125:104
      ptx.red<global.add.u32> [%x_1], 1 at 126:105
      ptx.sured<b.add.1d.u32.trap> [%x_1, {%b_3}], %a_91 at 127:106
      ptx.tensormap<replace.tile.global_address.global.b1024.b64> [%x_1], %y_1 at 128:107
      ptx.prefetch<global.L2> [%x_1] at 129:108
      ptx.prefetchu<L1> [%x_1] at 130:109
      ptx.applypriority<global.L2::evict_normal> [%x_1], 128 at 131:110
      ptx.discard<global.L2> [%x_1], 128 at 132:111
      ptx.cp<async.ca.shared.global> [@buffer], [%x_1], 16 at 133:112
      %y_2 = ptx.stacksave<u64> : i64 at 134:113
      %x_2 = ptx.alloca<u64> 16 : i64 at 135:114
      ptx.stackrestore<u64> %y_2 at 136:115
      %a_92, %b_4 = ptx.mma<sync.aligned.m16n8k8.row.col.f16.f16.f16.f16> {%a_91, %b_3}, {%c_1}, {%d_1, %d_1} : i32, i32 at 137:116
      %a_93, %b_5, %c_2, %d_2 = ptx.wmma<load.c.sync.aligned.row.m16n16k16.f16> [%x_2], 16 : i32, i32, i32, i32 at 138:117
      %a_94 = ptx.ldmatrix<sync.aligned.m8n8.x1.shared.b16> {#0}, [@buffer] : i32 at 139:118
      ptx.stmatrix<sync.aligned.m8n8.x1.shared.b16> [@buffer], {%a_94} at 140:119
      %a_95, %b_6 = ptx.wgmma<mma_async.sync.aligned.m64n8k16.f16.f16.f16> {#0=%a_94, #1=%b_5}, %x_2, %y_2, %p_6, 1, 1, 0, 0 : i32, i32 at 141:120
      ptx.wgmma<wait_group.sync.aligned> 0 at 142:121
      %a_96 = ptx.tcgen05<ld.sync.aligned.32x32b.x1.b32> {#0}, [%b_6] : i32 at 143:122
      ptx.bar<sync> 0 at 144:123
      %a_97 = ptx.barrier<red.popc.u32> 1, %p_6 : i32 at 145:124
      %y_3 = ptx.mbarrier<arrive.shared.b64> [@buffer] : i64 at 146:125
      ptx.clusterlaunchcontrol<try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128> [%a_97], [%b_6] at 147:126
      ptx.membar<gl> at 148:127
      ptx.fence<sc.gpu> at 149:128
      ptx.griddepcontrol<wait> at 150:129
      ptx.nanosleep<u32> 100 at 151:130
      ptx.setmaxnreg<inc.sync.aligned.u32> 128 at 152:131
      ptx.pmevent 1 at 153:132
      ptx.brkpt at 154:133
      %a_98 = ptx.call (#0), @twice, (%b_6) : i32 at 155:134
      %a_99, %b_7 = ptx.unknown<of_the_future.b32> #0=%a_98, #1=%b_6 : i32, i32 at 156:135
      ptx.fallthrough ^bb1
    ^bb1:
      ptx.label "again" at 157:136
      ptx.cond_bra %p_6, ^bb1, ^bb2 at 158:137
    ^bb2:
      ptx.brx %a_99, ^bb3, ^bb4 at 160:138
    ^bb3:
      ptx.label "first" at 161:139
      ptx.trap if %q at 162:140
      ptx.bra ^bb1 at 163:141
    ^bb4:
      ptx.label "second" at 164:142
      ptx.exit at 165:143
      ptx.end
    }
  }
}

