builtin.module {
  ptx.module <version = "8.5", target = ["sm_80"], address_size = 64> {
    ptx.func <name = "k", kind = "entry"> () attributes {recognition = #tile.recognition<raised = 3, checksum = 0>} {
      ptx.var <name = "row", space = "shared", type = "b8", dims = [128], align = 4>
      %row = ptx.mov<u32> @row : i32
      %x = tile.load(%row) <instruction = "ld.shared.f32", offsets = [0]> : !tile.tile<32x1xf32, "32r1 |"> at 5:5 from <result_of = 1>
      %next = tile.shuffle(%x) <mode = "down", lane = 16> : !tile.tile<32x1xf32, "32r1 |">
      %y = tile.activation <kind = "relu", formula = "max(x, 0)", lines = [7, 7]> : !tile.tile<32x1xf32, "32r1 |"> {
        %0 = tile.map(%next) <"max.f32(x0, 0.0)"> : !tile.tile<32x1xf32, "32r1 |">
        tile.yield(%0)
      }
      %z = tile.map(%x, %y) <"div.rn.f32(x0, x1)"> : !tile.tile<32x1xf32, "32r1 |"> at 8:8 from <last_line = 9> attributes {near_miss = #tile.meaning<kind = "softmax", lines = [8, 9], fault = "the sum is short", partial = true>}
      tile.store(%z, %row) <instruction = "st.shared.f32", offsets = [0]>
      ptx.ret
      ptx.end
    }
  }
}

