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

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid formula: 'max.f32' cannot take 1 arguments
%y = tile.map(%x) <"max.f32(x0)"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid formula: 'ld.global.f32' is not arithmetic
%y = tile.map(%x) <"ld.global.f32(x0)"> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%a = tile.splat <bits = 0> : !tile.tile<16x8xf16, "4c2 8r1 | 2c1 2r8">
%b = tile.splat <bits = 0> : !tile.tile<8x8xbf16, "4r2 8c1 | 2r1">
%c = tile.splat <bits = 0> : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">
// CHECK: invalid tile.gemm: A holds f16, not bf16
%d = tile.gemm(%a, %b, %c) <instruction = "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32">
    : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid tile.slice: it cannot move elements between lanes
%y = tile.slice(%x) <> : !tile.tile<8x8xf32, "8r1 4c2 | 2c1">

// -----

%x = tile.splat <bits = 0> : !tile.tile<16x1xf32, "8r1 4x | 2r8">
// CHECK: invalid tile.broadcast: it cannot move elements between lanes
%y = tile.broadcast(%x) : !tile.tile<16x8xf32, "4c2 8r1 | 2c1 2r8">

// -----

%x = tile.splat <bits = 0> : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
// CHECK: invalid tile.concat: the operands must fill the result exactly
%y = tile.concat(%x, %x) <axis = 0> : !tile.tile<8x16xf32, "4c2 8r1 | 2c1 2c8">

// -----

%p = ptx.undef : i64
// CHECK: invalid tile.load: 'st.global.v2.f32' is not a load
%x = tile.load(%p) <instruction = "st.global.v2.f32", offsets = [0], registers = 2>
    : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%p = ptx.undef : i64
// CHECK: invalid tile.load: 'ld.global.v4.f32' moves 4 registers
%x = tile.load(%p) <instruction = "ld.global.v4.f32", offsets = [0], registers = 2>
    : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%p = ptx.undef : i64
// CHECK: invalid tile.load: 'ld.global.f64' needs registers of 64 bits
%x = tile.load(%p) <instruction = "ld.global.f64", offsets = [0, 8]>
    : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">

// -----

%p = ptx.undef : i32
// CHECK: invalid tile.load: it needs an address
%x = tile.load(%p) <instruction = "ld.shared.f32", offsets = [0], swizzle = [0, 16]>
    : !tile.tile<8x8xf32, "4c2 8r1 | 2c1">
