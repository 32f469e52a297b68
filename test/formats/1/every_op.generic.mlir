"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "9.9", target = ["sm_100a"], address_size = 64>}> ({
    "ptx.directive"() <{directive = #ptx.note<name = "file", args = [1, "\22every_op.cu\22"]>}> : () -> ()
    "ptx.var"() <{variable = #ptx.variable<name = "table", space = "global", type = "u32", dims = [2], align = 4, initialiser = [[1, 2]]>}> : () -> ()
    "ptx.var"() <{variable = #ptx.variable<name = "buffer", space = "shared", type = "b8", dims = [64], align = 16>}> : () -> ()
    "ptx.func"() <{signature = #ptx.signature<name = "twice">, inputs = [#ptx.variable<name = "value", space = "reg", type = "b32">], outputs = [#ptx.variable<name = "result", space = "reg", type = "b32">], at = #ptx.at<10:0>}> ({
    ^bb0(%value: i32):
      %result = "ptx.add"(%value, %value) <{form = #ptx.form<"add.u32 #0, %0, %1">, at = #ptx.at<12:1>}> : (i32, i32) -> i32
      "ptx.ret"(%result) <{form = #ptx.form<"ret  with 1">, at = #ptx.at<13:2>}> : (i32) -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
    "ptx.func"() <{signature = #ptx.signature<name = "every_op", kind = "entry", linkage = "visible", directives = [["maxntid", 128]]>, inputs = [#ptx.variable<name = "data", space = "param", type = "u64", pointer = "global", pointer_align = 16>], outputs = [], at = #ptx.at<16:0>}> ({
      %b = "ptx.undef"() : () -> i32
      "ptx.directive"() <{directive = #ptx.note<name = "loc", args = [1, 2, 3]>}> : () -> ()
      %x = "ptx.ld"() <{form = #ptx.form<"ld.param.u64 #0, [@data]">, at = #ptx.at<22:1>}> : () -> i64
      %a = "ptx.abs"(%b) <{form = #ptx.form<"abs.s32 #0, %0">, at = #ptx.at<23:2>}> : (i32) -> i32
      %a_1 = "ptx.neg"(%b) <{form = #ptx.form<"neg.s32 #0, %0">, at = #ptx.at<24:3>}> : (i32) -> i32
      %a_2 = "ptx.not"(%b) <{form = #ptx.form<"not.b32 #0, %0">, at = #ptx.at<25:4>}> : (i32) -> i32
      %a_3 = "ptx.cnot"(%b) <{form = #ptx.form<"cnot.b32 #0, %0">, at = #ptx.at<26:5>}> : (i32) -> i32
      %a_4 = "ptx.popc"(%b) <{form = #ptx.form<"popc.b32 #0, %0">, at = #ptx.at<27:6>}> : (i32) -> i32
      %a_5 = "ptx.clz"(%b) <{form = #ptx.form<"clz.b32 #0, %0">, at = #ptx.at<28:7>}> : (i32) -> i32
      %a_6 = "ptx.brev"(%b) <{form = #ptx.form<"brev.b32 #0, %0">, at = #ptx.at<29:8>}> : (i32) -> i32
      %a_7 = "ptx.bfind"(%b) <{form = #ptx.form<"bfind.u32 #0, %0">, at = #ptx.at<30:9>}> : (i32) -> i32
      %a_8 = "ptx.mov"(%b) <{form = #ptx.form<"mov.b32 #0, %0">, at = #ptx.at<31:10>}> : (i32) -> i32
      %a_9 = "ptx.cvt"(%b) <{form = #ptx.form<"cvt.rn.f32.s32 #0, %0">, at = #ptx.at<32:11>}> : (i32) -> i32
      %a_10 = "ptx.rcp"(%b) <{form = #ptx.form<"rcp.approx.f32 #0, %0">, at = #ptx.at<33:12>}> : (i32) -> i32
      %a_11 = "ptx.sqrt"(%b) <{form = #ptx.form<"sqrt.approx.f32 #0, %0">, at = #ptx.at<34:13>}> : (i32) -> i32
      %a_12 = "ptx.rsqrt"(%b) <{form = #ptx.form<"rsqrt.approx.f32 #0, %0">, at = #ptx.at<35:14>}> : (i32) -> i32
      %a_13 = "ptx.sin"(%b) <{form = #ptx.form<"sin.approx.f32 #0, %0">, at = #ptx.at<36:15>}> : (i32) -> i32
      %a_14 = "ptx.cos"(%b) <{form = #ptx.form<"cos.approx.f32 #0, %0">, at = #ptx.at<37:16>}> : (i32) -> i32
      %a_15 = "ptx.lg2"(%b) <{form = #ptx.form<"lg2.approx.f32 #0, %0">, at = #ptx.at<38:17>}> : (i32) -> i32
      %a_16 = "ptx.ex2"(%b) <{form = #ptx.form<"ex2.approx.f32 #0, %0">, at = #ptx.at<39:18>}> : (i32) -> i32
      %a_17 = "ptx.tanh"(%b) <{form = #ptx.form<"tanh.approx.f32 #0, %0">, at = #ptx.at<40:19>}> : (i32) -> i32
      %a_18, %cc.cf = "ptx.add"(%a_17, %b) <{form = #ptx.form<"add.cc.u32 #0, %0, %1">, at = #ptx.at<41:20>}> : (i32, i32) -> (i32, !ptx.carry)
      %a_19 = "ptx.addc"(%a_18, %b, %cc.cf) <{form = #ptx.form<"addc.u32 #0, %0, %1  with 1">, at = #ptx.at<42:21>}> : (i32, i32, !ptx.carry) -> i32
      %a_20, %cc.cf_1 = "ptx.sub"(%a_19, %b) <{form = #ptx.form<"sub.cc.u32 #0, %0, %1">, at = #ptx.at<43:22>}> : (i32, i32) -> (i32, !ptx.carry)
      %a_21 = "ptx.subc"(%a_20, %b, %cc.cf_1) <{form = #ptx.form<"subc.u32 #0, %0, %1  with 1">, at = #ptx.at<44:23>}> : (i32, i32, !ptx.carry) -> i32
      %a_22 = "ptx.mul"(%a_21, %b) <{form = #ptx.form<"mul.lo.s32 #0, %0, %1">, at = #ptx.at<45:24>}> : (i32, i32) -> i32
      %a_23 = "ptx.mul24"(%a_22, %b) <{form = #ptx.form<"mul24.lo.s32 #0, %0, %1">, at = #ptx.at<46:25>}> : (i32, i32) -> i32
      %a_24 = "ptx.div"(%a_23, %b) <{form = #ptx.form<"div.s32 #0, %0, %1">, at = #ptx.at<47:26>}> : (i32, i32) -> i32
      %a_25 = "ptx.rem"(%a_24, %b) <{form = #ptx.form<"rem.s32 #0, %0, %1">, at = #ptx.at<48:27>}> : (i32, i32) -> i32
      %a_26 = "ptx.min"(%a_25, %b) <{form = #ptx.form<"min.s32 #0, %0, %1">, at = #ptx.at<49:28>}> : (i32, i32) -> i32
      %a_27 = "ptx.max"(%a_26, %b) <{form = #ptx.form<"max.s32 #0, %0, %1">, at = #ptx.at<50:29>}> : (i32, i32) -> i32
      %a_28 = "ptx.and"(%a_27, %b) <{form = #ptx.form<"and.b32 #0, %0, %1">, at = #ptx.at<51:30>}> : (i32, i32) -> i32
      %a_29 = "ptx.or"(%a_28, %b) <{form = #ptx.form<"or.b32 #0, %0, %1">, at = #ptx.at<52:31>}> : (i32, i32) -> i32
      %a_30 = "ptx.xor"(%a_29, %b) <{form = #ptx.form<"xor.b32 #0, %0, %1">, at = #ptx.at<53:32>}> : (i32, i32) -> i32
      %a_31 = "ptx.shl"(%a_30, %b) <{form = #ptx.form<"shl.b32 #0, %0, %1">, at = #ptx.at<54:33>}> : (i32, i32) -> i32
      %a_32 = "ptx.shr"(%a_31, %b) <{form = #ptx.form<"shr.u32 #0, %0, %1">, at = #ptx.at<55:34>}> : (i32, i32) -> i32
      %a_33 = "ptx.copysign"(%a_32, %b) <{form = #ptx.form<"copysign.f32 #0, %0, %1">, at = #ptx.at<56:35>}> : (i32, i32) -> i32
      %a_34 = "ptx.set"(%a_33, %b) <{form = #ptx.form<"set.lt.u32.s32 #0, %0, %1">, at = #ptx.at<57:36>}> : (i32, i32) -> i32
      %a_35 = "ptx.szext"(%a_34, %b) <{form = #ptx.form<"szext.wrap.s32 #0, %0, %1">, at = #ptx.at<58:37>}> : (i32, i32) -> i32
      %a_36 = "ptx.bmsk"(%a_35, %b) <{form = #ptx.form<"bmsk.clamp.b32 #0, %0, %1">, at = #ptx.at<59:38>}> : (i32, i32) -> i32
      %a_37 = "ptx.mapa"(%a_36, %b) <{form = #ptx.form<"mapa.shared::cluster.u32 #0, %0, %1">, at = #ptx.at<60:39>}> : (i32, i32) -> i32
      %a_38, %cc.cf_2 = "ptx.mad"(%a_37, %b) <{form = #ptx.form<"mad.lo.cc.u32 #0, %0, %1, 8">, at = #ptx.at<61:40>}> : (i32, i32) -> (i32, !ptx.carry)
      %a_39 = "ptx.madc"(%a_38, %b, %cc.cf_2) <{form = #ptx.form<"madc.hi.u32 #0, %0, %1, 8  with 1">, at = #ptx.at<62:41>}> : (i32, i32, !ptx.carry) -> i32
      %a_40 = "ptx.mad24"(%a_39, %b) <{form = #ptx.form<"mad24.lo.s32 #0, %0, %1, 8">, at = #ptx.at<63:42>}> : (i32, i32) -> i32
      %a_41 = "ptx.fma"(%a_40, %b) <{form = #ptx.form<"fma.rn.f32 #0, %0, %1, 8">, at = #ptx.at<64:43>}> : (i32, i32) -> i32
      %a_42 = "ptx.sad"(%a_41, %b) <{form = #ptx.form<"sad.s32 #0, %0, %1, 8">, at = #ptx.at<65:44>}> : (i32, i32) -> i32
      %a_43 = "ptx.slct"(%a_42, %b) <{form = #ptx.form<"slct.b32.s32 #0, %0, %1, 8">, at = #ptx.at<66:45>}> : (i32, i32) -> i32
      %a_44 = "ptx.prmt"(%a_43, %b) <{form = #ptx.form<"prmt.b32 #0, %0, %1, 8">, at = #ptx.at<67:46>}> : (i32, i32) -> i32
      %a_45 = "ptx.shf"(%a_44, %b) <{form = #ptx.form<"shf.l.wrap.b32 #0, %0, %1, 8">, at = #ptx.at<68:47>}> : (i32, i32) -> i32
      %a_46 = "ptx.bfe"(%a_45, %b) <{form = #ptx.form<"bfe.u32 #0, %0, %1, 8">, at = #ptx.at<69:48>}> : (i32, i32) -> i32
      %a_47 = "ptx.fns"(%a_46, %b) <{form = #ptx.form<"fns.b32 #0, %0, %1, 8">, at = #ptx.at<70:49>}> : (i32, i32) -> i32
      %a_48 = "ptx.dp2a"(%a_47, %b) <{form = #ptx.form<"dp2a.lo.s32.s32 #0, %0, %1, 8">, at = #ptx.at<71:50>}> : (i32, i32) -> i32
      %a_49 = "ptx.dp4a"(%a_48, %b) <{form = #ptx.form<"dp4a.s32.s32 #0, %0, %1, 8">, at = #ptx.at<72:51>}> : (i32, i32) -> i32
      %a_50 = "ptx.vadd"(%a_49, %b) <{form = #ptx.form<"vadd.s32.s32.s32 #0, %0.b0, %1.h1">, at = #ptx.at<73:52>}> : (i32, i32) -> i32
      %a_51 = "ptx.vsub"(%a_50, %b) <{form = #ptx.form<"vsub.s32.s32.s32 #0, %0.b0, %1.h1">, at = #ptx.at<74:53>}> : (i32, i32) -> i32
      %a_52 = "ptx.vabsdiff"(%a_51, %b) <{form = #ptx.form<"vabsdiff.s32.s32.s32 #0, %0.b0, %1.h1">, at = #ptx.at<75:54>}> : (i32, i32) -> i32
      %a_53 = "ptx.vmin"(%a_52, %b) <{form = #ptx.form<"vmin.s32.s32.s32 #0, %0.b0, %1.h1">, at = #ptx.at<76:55>}> : (i32, i32) -> i32
      %a_54 = "ptx.vmax"(%a_53, %b) <{form = #ptx.form<"vmax.s32.s32.s32 #0, %0.b0, %1.h1">, at = #ptx.at<77:56>}> : (i32, i32) -> i32
      %a_55 = "ptx.vshl"(%a_54, %b) <{form = #ptx.form<"vshl.u32.u32.u32.clamp #0, %0, %1">, at = #ptx.at<78:57>}> : (i32, i32) -> i32
      %a_56 = "ptx.vshr"(%a_55, %b) <{form = #ptx.form<"vshr.u32.u32.u32.clamp #0, %0, %1">, at = #ptx.at<79:58>}> : (i32, i32) -> i32
      %a_57 = "ptx.vadd2"(%a_56, %b, %b) <{form = #ptx.form<"vadd2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<80:59>}> : (i32, i32, i32) -> i32
      %a_58 = "ptx.vsub2"(%a_57, %b, %b) <{form = #ptx.form<"vsub2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<81:60>}> : (i32, i32, i32) -> i32
      %a_59 = "ptx.vavrg2"(%a_58, %b, %b) <{form = #ptx.form<"vavrg2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<82:61>}> : (i32, i32, i32) -> i32
      %a_60 = "ptx.vabsdiff2"(%a_59, %b, %b) <{form = #ptx.form<"vabsdiff2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<83:62>}> : (i32, i32, i32) -> i32
      %a_61 = "ptx.vmin2"(%a_60, %b, %b) <{form = #ptx.form<"vmin2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<84:63>}> : (i32, i32, i32) -> i32
      %a_62 = "ptx.vmax2"(%a_61, %b, %b) <{form = #ptx.form<"vmax2.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<85:64>}> : (i32, i32, i32) -> i32
      %a_63 = "ptx.vadd4"(%a_62, %b, %b) <{form = #ptx.form<"vadd4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<86:65>}> : (i32, i32, i32) -> i32
      %a_64 = "ptx.vsub4"(%a_63, %b, %b) <{form = #ptx.form<"vsub4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<87:66>}> : (i32, i32, i32) -> i32
      %a_65 = "ptx.vavrg4"(%a_64, %b, %b) <{form = #ptx.form<"vavrg4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<88:67>}> : (i32, i32, i32) -> i32
      %a_66 = "ptx.vabsdiff4"(%a_65, %b, %b) <{form = #ptx.form<"vabsdiff4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<89:68>}> : (i32, i32, i32) -> i32
      %a_67 = "ptx.vmin4"(%a_66, %b, %b) <{form = #ptx.form<"vmin4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<90:69>}> : (i32, i32, i32) -> i32
      %a_68 = "ptx.vmax4"(%a_67, %b, %b) <{form = #ptx.form<"vmax4.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<91:70>}> : (i32, i32, i32) -> i32
      %a_69 = "ptx.vmad"(%a_68, %b, %b) <{form = #ptx.form<"vmad.s32.s32.s32 #0, %0, %1, %2">, at = #ptx.at<92:71>}> : (i32, i32, i32) -> i32
      %a_70 = "ptx.vset2"(%a_69, %b, %b) <{form = #ptx.form<"vset2.s32.s32.lt #0, %0, %1, %2">, at = #ptx.at<93:72>}> : (i32, i32, i32) -> i32
      %a_71 = "ptx.vset4"(%a_70, %b, %b) <{form = #ptx.form<"vset4.s32.s32.lt #0, %0, %1, %2">, at = #ptx.at<94:73>}> : (i32, i32, i32) -> i32
      %a_72 = "ptx.vset"(%a_71, %b) <{form = #ptx.form<"vset.s32.s32.lt #0, %0, %1">, at = #ptx.at<95:74>}> : (i32, i32) -> i32
      %x_1 = "ptx.cvta"(%x) <{form = #ptx.form<"cvta.to.global.u64 #0, %0">, at = #ptx.at<96:75>}> : (i64) -> i64
      %p = "ptx.testp"(%a_72) <{form = #ptx.form<"testp.finite.f32 #0, %0">, at = #ptx.at<97:76>}> : (i32) -> i1
      %p_1 = "ptx.isspacep"(%x_1) <{form = #ptx.form<"isspacep.global #0, %0">, at = #ptx.at<98:77>}> : (i64) -> i1
      %p_2 = "ptx.istypep"(%x_1) <{form = #ptx.form<"istypep.texref #0, %0">, at = #ptx.at<99:78>}> : (i64) -> i1
      %a_73 = "ptx.getctarank"(%b) <{form = #ptx.form<"getctarank.shared::cluster.u32 #0, %0">, at = #ptx.at<100:79>}> : (i32) -> i32
      %p_3, %q = "ptx.setp"(%a_73, %p_2) <{form = #ptx.form<"setp.lt.and.s32 #0|#1, %0, -1, !%1">, at = #ptx.at<101:80>}> : (i32, i1) -> (i1, i1)
      %y = "ptx.clmad"(%x_1, %x_1, %x_1) <{form = #ptx.form<"clmad.lo.u64 #0, %0, %1, %2">, at = #ptx.at<102:81>}> : (i64, i64, i64) -> i64
      %a_74 = "ptx.selp"(%b, %q) <{form = #ptx.form<"selp.f32 #0, 0f3F800000, %0, %1">, at = #ptx.at<103:82>}> : (i32, i1) -> i32
      %a_75 = "ptx.bfi"(%a_74, %b) <{form = #ptx.form<"bfi.b32 #0, %0, %1, 8, 8">, at = #ptx.at<104:83>}> : (i32, i32) -> i32
      %a_76 = "ptx.lop3"(%a_75, %b, %b) <{form = #ptx.form<"lop3.b32 #0, %0, %1, %2, 232">, at = #ptx.at<105:84>}> : (i32, i32, i32) -> i32
      %a_77 = "ptx.mov"(%x_1) <{form = #ptx.form<"mov.b64 {#0, _}, %0">, at = #ptx.at<106:85>}> : (i64) -> i32
      %y_1 = "ptx.createpolicy"() <{form = #ptx.form<"createpolicy.fractional.L2::evict_last.b64 #0, 0d3FE0000000000000">, at = #ptx.at<107:86>}> : () -> i64
      %a_78, %p_4 = "ptx.shfl"(%a_77) <{form = #ptx.form<"shfl.sync.up.b32 #0|#1, %0, 1, 0, -1">, at = #ptx.at<108:87>}> : (i32) -> (i32, i1)
      %p_5 = "ptx.vote"(%p_4) <{form = #ptx.form<"vote.sync.any.pred #0, !%0, -1">, at = #ptx.at<109:88>}> : (i1) -> i1
      %a_79 = "ptx.match"(%b) <{form = #ptx.form<"match.any.sync.b32 #0, %0, -1">, at = #ptx.at<110:89>}> : (i32) -> i32
      %a_80 = "ptx.redux"(%b) <{form = #ptx.form<"redux.sync.add.s32 #0, %0, -1">, at = #ptx.at<111:90>}> : (i32) -> i32
      %p_6 = "ptx.elect"() <{form = #ptx.form<"elect.sync _|#0, -1">, at = #ptx.at<112:91>}> : () -> i1
      %a_81 = "ptx.movmatrix"(%b) <{form = #ptx.form<"movmatrix.sync.aligned.m8n8.trans.b16 #0, %0">, at = #ptx.at<113:92>}> : (i32) -> i32
      %a_82 = "ptx.activemask"() <{form = #ptx.form<"activemask.b32 #0">, at = #ptx.at<114:93>}> : () -> i32
      %a_83, %b_1 = "ptx.ld"(%x_1, %p_6, %a_82, %b) <{form = #ptx.form<"@! ld.global.v2.u32 {#0, #1}, [%0+8]">, at = #ptx.at<115:94>}> : (i64, i1, i32, i32) -> (i32, i32)
      %a_84 = "ptx.ldu"() <{form = #ptx.form<"ldu.global.u32 #0, [@table+4]">, at = #ptx.at<116:95>}> : () -> i32
      %a_85, %b_2, %c, %d = "ptx.tex"(%x_1, %a_84) <{form = #ptx.form<"tex.1d.v4.f32.s32 {#0, #1, #2, #3}, [%0, {%1}]">, at = #ptx.at<117:96>}> : (i64, i32) -> (i32, i32, i32, i32)
      %a_86, %b_3, %c_1, %d_1 = "ptx.tld4"(%x_1, %a_85, %b_2) <{form = #ptx.form<"tld4.r.2d.v4.f32.f32 {#0, #1, #2, #3}, [%0, {%1, %2}]">, at = #ptx.at<118:97>}> : (i64, i32, i32) -> (i32, i32, i32, i32)
      %a_87 = "ptx.suld"(%x_1, %b_3) <{form = #ptx.form<"suld.b.1d.b32.trap {#0}, [%0, {%1}]">, at = #ptx.at<119:98>}> : (i64, i32) -> i32
      %a_88 = "ptx.txq"(%x_1) <{form = #ptx.form<"txq.width.b32 #0, [%0]">, at = #ptx.at<120:99>}> : (i64) -> i32
      %a_89 = "ptx.suq"(%x_1) <{form = #ptx.form<"suq.width.b32 #0, [%0]">, at = #ptx.at<121:100>}> : (i64) -> i32
      "ptx.st"(%a_89) <{form = #ptx.form<"st.shared.u32 [@buffer], %0">, at = #ptx.at<122:101>}> : (i32) -> ()
      "ptx.sust"(%x_1, %b_3, %a_89) <{form = #ptx.form<"sust.b.1d.b32.trap [%0, {%1}], {%2}">, at = #ptx.at<123:102>}> : (i64, i32, i32) -> ()
      %a_90 = "ptx.atom"(%x_1) <{form = #ptx.form<"atom.global.add.u32 #0, [%0], 1">, at = #ptx.at<124:103>}> : (i64) -> i32
      %a_91 = "ptx.multimem"(%x_1) <{form = #ptx.form<"multimem.ld_reduce.add.u32 #0, [%0]">, at = #ptx.at<125:104>}> : (i64) -> i32
      "ptx.red"(%x_1) <{form = #ptx.form<"red.global.add.u32 [%0], 1">, at = #ptx.at<126:105>}> : (i64) -> ()
      "ptx.sured"(%x_1, %b_3, %a_91) <{form = #ptx.form<"sured.b.add.1d.u32.trap [%0, {%1}], %2">, at = #ptx.at<127:106>}> : (i64, i32, i32) -> ()
      "ptx.tensormap"(%x_1, %y_1) <{form = #ptx.form<"tensormap.replace.tile.global_address.global.b1024.b64 [%0], %1">, at = #ptx.at<128:107>}> : (i64, i64) -> ()
      "ptx.prefetch"(%x_1) <{form = #ptx.form<"prefetch.global.L2 [%0]">, at = #ptx.at<129:108>}> : (i64) -> ()
      "ptx.prefetchu"(%x_1) <{form = #ptx.form<"prefetchu.L1 [%0]">, at = #ptx.at<130:109>}> : (i64) -> ()
      "ptx.applypriority"(%x_1) <{form = #ptx.form<"applypriority.global.L2::evict_normal [%0], 128">, at = #ptx.at<131:110>}> : (i64) -> ()
      "ptx.discard"(%x_1) <{form = #ptx.form<"discard.global.L2 [%0], 128">, at = #ptx.at<132:111>}> : (i64) -> ()
      "ptx.cp"(%x_1) <{form = #ptx.form<"cp.async.ca.shared.global [@buffer], [%0], 16">, at = #ptx.at<133:112>}> : (i64) -> ()
      %y_2 = "ptx.stacksave"() <{form = #ptx.form<"stacksave.u64 #0">, at = #ptx.at<134:113>}> : () -> i64
      %x_2 = "ptx.alloca"() <{form = #ptx.form<"alloca.u64 #0, 16">, at = #ptx.at<135:114>}> : () -> i64
      "ptx.stackrestore"(%y_2) <{form = #ptx.form<"stackrestore.u64 %0">, at = #ptx.at<136:115>}> : (i64) -> ()
      %a_92, %b_4 = "ptx.mma"(%a_91, %b_3, %c_1, %d_1, %d_1) <{form = #ptx.form<"mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {#0, #1}, {%0, %1}, {%2}, {%3, %4}">, at = #ptx.at<137:116>}> : (i32, i32, i32, i32, i32) -> (i32, i32)
      %a_93, %b_5, %c_2, %d_2 = "ptx.wmma"(%x_2) <{form = #ptx.form<"wmma.load.c.sync.aligned.row.m16n16k16.f16 {#0, #1, #2, #3}, [%0], 16">, at = #ptx.at<138:117>}> : (i64) -> (i32, i32, i32, i32)
      %a_94 = "ptx.ldmatrix"() <{form = #ptx.form<"ldmatrix.sync.aligned.m8n8.x1.shared.b16 {#0}, [@buffer]">, at = #ptx.at<139:118>}> : () -> i32
      "ptx.stmatrix"(%a_94) <{form = #ptx.form<"stmatrix.sync.aligned.m8n8.x1.shared.b16 [@buffer], {%0}">, at = #ptx.at<140:119>}> : (i32) -> ()
      %a_95, %b_6 = "ptx.wgmma"(%a_94, %b_5, %x_2, %y_2, %p_6) <{form = #ptx.form<"wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {#0=%0, #1=%1}, %2, %3, %4, 1, 1, 0, 0">, at = #ptx.at<141:120>}> : (i32, i32, i64, i64, i1) -> (i32, i32)
      "ptx.wgmma"() <{form = #ptx.form<"wgmma.wait_group.sync.aligned 0">, at = #ptx.at<142:121>}> : () -> ()
      %a_96 = "ptx.tcgen05"(%b_6) <{form = #ptx.form<"tcgen05.ld.sync.aligned.32x32b.x1.b32 {#0}, [%0]">, at = #ptx.at<143:122>}> : (i32) -> i32
      "ptx.bar"() <{form = #ptx.form<"bar.sync 0">, at = #ptx.at<144:123>}> : () -> ()
      %a_97 = "ptx.barrier"(%p_6) <{form = #ptx.form<"barrier.red.popc.u32 #0, 1, %0">, at = #ptx.at<145:124>}> : (i1) -> i32
      %y_3 = "ptx.mbarrier"() <{form = #ptx.form<"mbarrier.arrive.shared.b64 #0, [@buffer]">, at = #ptx.at<146:125>}> : () -> i64
      "ptx.clusterlaunchcontrol"(%a_97, %b_6) <{form = #ptx.form<"clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1]">, at = #ptx.at<147:126>}> : (i32, i32) -> ()
      "ptx.membar"() <{form = #ptx.form<"membar.gl">, at = #ptx.at<148:127>}> : () -> ()
      "ptx.fence"() <{form = #ptx.form<"fence.sc.gpu">, at = #ptx.at<149:128>}> : () -> ()
      "ptx.griddepcontrol"() <{form = #ptx.form<"griddepcontrol.wait">, at = #ptx.at<150:129>}> : () -> ()
      "ptx.nanosleep"() <{form = #ptx.form<"nanosleep.u32 100">, at = #ptx.at<151:130>}> : () -> ()
      "ptx.setmaxnreg"() <{form = #ptx.form<"setmaxnreg.inc.sync.aligned.u32 128">, at = #ptx.at<152:131>}> : () -> ()
      "ptx.pmevent"() <{form = #ptx.form<"pmevent 1">, at = #ptx.at<153:132>}> : () -> ()
      "ptx.brkpt"() <{form = #ptx.form<"brkpt">, at = #ptx.at<154:133>}> : () -> ()
      %a_98 = "ptx.call"(%b_6) <{form = #ptx.form<"call (#0), @twice, (%0)">, at = #ptx.at<155:134>}> : (i32) -> i32
      %a_99, %b_7 = "ptx.unknown"(%a_98, %b_6) <{form = #ptx.form<"of_the_future.b32 #0=%0, #1=%1">, at = #ptx.at<156:135>}> : (i32, i32) -> (i32, i32)
      "ptx.fallthrough"() [^bb1] <{at = #ptx.at<0:0>}> : () -> ()
    ^bb1:
      "ptx.label"() <{label = "again", at = #ptx.at<157:136>}> : () -> ()
      "ptx.cond_bra"(%p_6) [^bb1, ^bb2] <{at = #ptx.at<158:137>}> : (i1) -> ()
    ^bb2:
      "ptx.brx"(%a_99) [^bb3, ^bb4] <{at = #ptx.at<160:138>}> : (i32) -> ()
    ^bb3:
      "ptx.label"() <{label = "first", at = #ptx.at<161:139>}> : () -> ()
      "ptx.trap"(%q) <{form = #ptx.form<"@ trap">, at = #ptx.at<162:140>}> : (i1) -> ()
      "ptx.bra"() [^bb1] <{at = #ptx.at<163:141>}> : () -> ()
    ^bb4:
      "ptx.label"() <{label = "second", at = #ptx.at<164:142>}> : () -> ()
      "ptx.exit"() <{form = #ptx.form<"exit">, at = #ptx.at<165:143>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) : () -> ()
  }) : () -> ()
}) : () -> ()

