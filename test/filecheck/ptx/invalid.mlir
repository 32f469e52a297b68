// RUN: xdsl-opt %s -t ptx --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: :7: error: invalid ptx.nanosleep: it uses %x where that may not be defined
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    ptx.nanosleep<u32> %x at 7:1
    %x = ptx.mov<u32> 1 : i32
    ptx.end
  }
}

// -----

// CHECK: invalid ptx.exit: the guard must be a predicate
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    %x = ptx.mov<u32> 1 : i32
    ptx.exit if %x
    ptx.end
  }
}

// -----

// CHECK: result 0 and its old value differ in type
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    %p = ptx.mov<pred> 1 : i1
    %x = ptx.mov<u32> 1 if %p else %p : i32
    ptx.end
  }
}

// -----

// CHECK: 'addc.u32' reads carry flag
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    %x = ptx.addc<u32> 1, 2 : i32
    ptx.end
  }
}

// -----

// CHECK: its operands do not match its successors' arguments
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    ptx.bra ^next
  ^next(%x: i32):
    ptx.end
  }
}

// -----

// CHECK: each block must end in a branch or ptx.end
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    ptx.ret
  }
}

// -----

// CHECK: f32 is not the type of a register
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    %x = ptx.undef : f32
    ptx.end
  }
}

// -----

// CHECK: the label 'twice' is defined twice
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    ptx.label "twice"
    ptx.label "twice"
    ptx.end
  }
}

// -----

// CHECK: 'dims' has the wrong type
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.func <name = "f"> () {
    ptx.var <name = "x", space = "local", type = "b8", dims = 4>
    ptx.end
  }
}

// -----

// CHECK: this string is never closed
ptx.module <version = "8.0", target = ["sm_80"]> {
  ptx.var <name = "x", space = "local", type = "b8, dims = [4], align = 16, vector = 2, pointer_align = 4>
}
