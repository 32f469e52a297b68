// RUN: xdsl-opt %S/../program/Inputs/linear.mlir -p convert-tile-to-linalg | filecheck %s
// RUN: xdsl-opt %s -p convert-tile-to-linalg | filecheck %s --check-prefix=BYTES
// RUN: not xdsl-opt %s -p 'convert-tile-to-linalg{phases=1}' 2>&1 | filecheck %s --check-prefix=RANGE

// CHECK:      func.func @linear_block(%{{.*}}: memref<?xf16> {ptx.name = "x"}, {{.*}}: index {ptx.name = "block.z"})
// CHECK:        cf.assert
// CHECK:        scf.for {{.*}} -> (tensor<32x16xf32>)
// CHECK:          linalg.generic
// CHECK:            scf.if
// CHECK-NEXT:         memref.load
// CHECK:          linalg.transpose
// CHECK:          linalg.matmul
// CHECK:        math.exp2
// CHECK:        memref.store
// CHECK:      func.func @linear(
// CHECK:        scf.parallel
// CHECK:          func.call @linear_block
// CHECK-NOT:  tile.

// A buffer that is seen as two types is passed as bytes.
// BYTES:      func.func @bytes_block(%{{.*}}: memref<?xi8>
// BYTES:        memref.view {{.*}} to memref<?xf16>
// BYTES:        memref.view {{.*}} to memref<?xf32>
// BYTES:        memref.atomic_rmw
// RANGE: a block program is exported whole
tile.program <kernel = "bytes", names = ["x"]> {
^bb0(%x: !tile.buffer<f16>):
  %0 = tile.index <"i0"> : !tile.tile<8xs32>
  %1 = tile.gather(%x, %0) <bits = 0> : !tile.tile<8xf16>
  %2 = tile.map(%1) <"cvt.f32.f16(x0)"> : !tile.tile<8xf32>
  tile.scatter(%2, %x, %0) <combiner = "add">
}
