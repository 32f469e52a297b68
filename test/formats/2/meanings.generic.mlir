"builtin.module"() ({
  "ptx.module"() <{header = #ptx.header<version = "8.5", target = ["sm_80"], address_size = 64>}> ({
    "ptx.func"() <{signature = #ptx.signature<name = "k", kind = "entry">, inputs = [], outputs = [], at = #ptx.at<0:0>}> ({
      "ptx.var"() <{variable = #ptx.variable<name = "row", space = "shared", type = "b8", dims = [128], align = 4>}> : () -> ()
      %row = "ptx.mov"() <{form = #ptx.form<"mov.u32 #0, @row">, at = #ptx.at<0:0>}> : () -> i32
      %x = "tile.load"(%row) <{at = #ptx.at<5:5>, access = #tile.access<instruction = "ld.shared.f32", offsets = [0]>, origin = #tile.origin<result_of = 1>}> : (i32) -> !tile.tile<32x1xf32, "32r1 |">
      %next = "tile.shuffle"(%x) <{at = #ptx.at<0:0>, route = #tile.route<mode = "down", lane = 16>}> : (!tile.tile<32x1xf32, "32r1 |">) -> !tile.tile<32x1xf32, "32r1 |">
      %y = "tile.activation"() <{at = #ptx.at<0:0>, meaning = #tile.meaning<kind = "relu", formula = "max(x, 0)", lines = [7, 7]>}> ({
        %0 = "tile.map"(%next) <{at = #ptx.at<0:0>, formula = #tile.formula<"max.f32(x0, 0.0)">}> : (!tile.tile<32x1xf32, "32r1 |">) -> !tile.tile<32x1xf32, "32r1 |">
        "tile.yield"(%0) <{at = #ptx.at<0:0>}> : (!tile.tile<32x1xf32, "32r1 |">) -> ()
      }) : () -> !tile.tile<32x1xf32, "32r1 |">
      %z = "tile.map"(%x, %y) <{at = #ptx.at<8:8>, formula = #tile.formula<"div.rn.f32(x0, x1)">, origin = #tile.origin<last_line = 9>}> {near_miss = #tile.meaning<kind = "softmax", lines = [8, 9], fault = "the sum is short", partial = true>} : (!tile.tile<32x1xf32, "32r1 |">, !tile.tile<32x1xf32, "32r1 |">) -> !tile.tile<32x1xf32, "32r1 |">
      "tile.store"(%z, %row) <{at = #ptx.at<0:0>, access = #tile.access<instruction = "st.shared.f32", offsets = [0]>}> : (!tile.tile<32x1xf32, "32r1 |">, i32) -> ()
      "ptx.ret"() <{form = #ptx.form<"ret">, at = #ptx.at<0:0>}> : () -> ()
      "ptx.end"() <{at = #ptx.at<0:0>}> : () -> ()
    }) {recognition = #tile.recognition<raised = 3, checksum = 0>} : () -> ()
  }) : () -> ()
}) : () -> ()

