// RUN: xdsl-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

%r = ptx.undef : i32
// CHECK: :7: error: invalid tile.from_registers: the registers must hold exactly 4 whole elements
%t = tile.from_registers(%r) : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8"> at 7:1

// -----

// CHECK: the layout's shape is 8x8
%t = tile.splat <bits = 0> : !tile.tile<16x8xf16, "4c2 8r1 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf16, "4c2 8r1 | 2c1">
// CHECK: invalid tile.map: the formula's inputs must be operands of the right width
%y = tile.map(%x) <"ex2.approx.f32(x0)"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid tile.map: all tiles must have the result's layout
%y = tile.map(%x) <"neg.f32(x0)"> : !tile.tile<8x8xf32, "4r2 8c1 | 2r1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid formula: 'add.f32(x0, 1.0' is not one whole step
%y = tile.map(%x) <"add.f32(x0, 1.0"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid tile.slice: the source lacks elements of the result
%y = tile.slice(%x) <row = 8> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%a = tile.splat <bits = 0> : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
%b = tile.splat <bits = 0> : !tile.tile<8x8xf16, "4c2 8r1 | 2c1">
// CHECK: invalid tile.gemm: B must have the layout "4r2 8c1 | 2r1" in some order
%d = tile.gemm(%a, %b, %a) <instruction = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16">
    : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid formula: 'bits.b32' cannot take 2 arguments
%y = tile.map(%x) <"bits.b32(x0, 5)"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
