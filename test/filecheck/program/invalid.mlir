// RUN: xdsl-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK: invalid tile.program: each argument needs a name of its own
tile.program <kernel = "k", names = ["n", "n"]> {
^bb0(%a: index, %b: index):
}

// -----

// CHECK: invalid tile.program: an argument must be a buffer, an index or a tile of one number
tile.program <kernel = "k", names = ["a"]> {
^bb0(%a: !tile.tile<4xf32>):
}

// -----

// CHECK: invalid tile.program: it needs three sizes for the grid
tile.program <kernel = "k", names = ["a"], grid = [4]> {
^bb0(%a: index):
}

// -----

// CHECK: invalid tile.block_id: the axis must be 0, 1 or 2
%w = tile.block_id <axis = 3> : index

// -----

// CHECK: invalid index formula: 'exit()' is not index arithmetic
%i = tile.index <"exit()"> : index

// -----

// CHECK: invalid tile.index: the formula names an operand that it lacks
%i = tile.index <"x0"> : index

// -----

// CHECK: invalid tile.index: the formula names an axis that the result lacks
%i = tile.index <"i1"> : !tile.tile<4xs32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.assume: its operand must be a condition
tile.assume(%x)

// -----

tile.program <kernel = "k", names = ["b", "n"]> {
^bb0(%b: !tile.buffer<f32>, %n: index):
  // CHECK: invalid tile.view: it needs a size and a stride for each axis
  %v = tile.view(%b, %n, %n) : !tile.strided<1, f32>
}

// -----

tile.program <kernel = "k", names = ["b", "n"]> {
^bb0(%b: !tile.buffer<f32>, %n: index):
  %v = tile.view(%b, %n, %n, %n) : !tile.strided<1, f32>
  // CHECK: invalid tile.read: the tile, the view and the corner must agree
  %x = tile.read(%v, %n) <bits = 0> : !tile.tile<4xf16>
}

// -----

tile.program <kernel = "k", names = ["b", "n"]> {
^bb0(%b: !tile.buffer<f32>, %n: index):
  %v = tile.view(%b, %n, %n, %n) : !tile.strided<1, f32>
  %x = tile.read(%v, %n) <bits = 0> : !tile.tile<4xf32>
  // CHECK: 'mul' is not a combiner
  tile.write(%x, %v, %n) <combiner = "mul">
}

// -----

tile.program <kernel = "k", names = ["b", "n"]> {
^bb0(%b: !tile.buffer<f32>, %n: index):
  %x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
  // CHECK: invalid tile.gather: the offsets must be integers
  %y = tile.gather(%b, %x) <bits = 0> : !tile.tile<4x8xf32>
}

// -----

tile.program <kernel = "k", names = ["b", "n"]> {
^bb0(%b: !tile.buffer<f32>, %n: index):
  %x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
  %i = tile.index <"i1"> : !tile.tile<1x8xs32>
  // CHECK: invalid tile.scatter: the mask must be predicates
  tile.scatter(%x, %b, %i, %i) <>
}

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.reshape: the result's shape does not follow
%y = tile.reshape(%x) : !tile.tile<31xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.permute: the result's shape does not follow
%y = tile.permute(%x) <axes = [1, 1]> : !tile.tile<8x8xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
%i = tile.index <"i1"> : !tile.tile<1x8xs32>
// CHECK: invalid tile.take: the indices must be integers with one axis
%y = tile.take(%x, %i) <axis = 1> : !tile.tile<4x8xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.concat: the operands must fill the result exactly
%y = tile.concat(%x, %x) <axis = 0> : !tile.tile<4x16xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.broadcast: it can only repeat a number, or axes of size one
%y = tile.broadcast(%x) : !tile.tile<8x8xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.map: its operands must be tiles that broadcast
%y = tile.map(%x) <"neg.f32(x0)"> : !tile.tile<8x4xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.map: its tiles cannot have a layout
%y = tile.map(%x) <"neg.f32(x0)"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.gemm: for this result, A must be 4x8, B 8x8 and C 4x8
%y = tile.gemm(%x, %x, %x) <instruction = "fma.rn.f32"> : !tile.tile<4x8xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.reduce: the order must take each of the 8 elements once
%y = tile.reduce(%x) <combiner = "add", axis = 1, order = [[4, 1], [2, 2]]> <"add.f32(x0, x1)">
    : !tile.tile<4x1xf32>

// -----

%x = tile.splat <bits = 0> : !tile.tile<4x8xf32>
// CHECK: invalid tile.reduce: the result must have its operands' shape
%y = tile.reduce(%x) <combiner = "add", axis = 1> <"add.f32(x0, x1)"> : !tile.tile<4xf32>
