// RUN: split-file %s %t
// RUN: not tegula compile %t/overlap.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/overlap.mlir
// RUN: not tegula compile %t/loop.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/loop.mlir
// RUN: not tegula compile %t/alignment.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/alignment.mlir
// RUN: not tegula compile %t/argument.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/argument.mlir
// RUN: not tegula compile %t/release.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/release.mlir
// RUN: not tegula compile %t/tensor.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/tensor.mlir
// RUN: not tegula compile %t/twice.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/twice.mlir

//--- overlap.mlir
// CHECK: error: {{.*}}overlaps the 128 bytes at 0 while both are live
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %size = arith.constant 64 : index
  %a = tg.transient 128 at 0
  %b = tg.transient 64 at 64
  tg.fill %a bytes %size with 0 : i8
  tg.copy %a to %b bytes %size
  return
}

//--- loop.mlir
// CHECK: error: {{.*}}overlaps the 64 bytes at 0 while both are live
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %size = arith.constant 64 : index
  %a = tg.transient 64 at 0
  tg.fill %a bytes %size with 0 : i8
  scf.for %i = %size to %size step %size {
    %b = tg.transient 64 at 64
    tg.copy %a to %b bytes %size
    %c = tg.transient 64 at 0
    tg.copy %b to %c bytes %size
  }
  return
}

//--- alignment.mlir
// CHECK: error: {{.*}}is not aligned to 64 bytes
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %a = tg.transient 64 at 32
  return
}

//--- argument.mlir
// CHECK: error: {{.*}}writes to an argument or a constant
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %size = arith.constant 64 : index
  tg.fill %x bytes %size with 0 : i8
  return
}

//--- release.mlir
// CHECK: error: {{.*}}takes a buffer that is not an allocation
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  tg.release %x
  return
}

//--- tensor.mlir
// CHECK: error: {{.*}}gives a tensor
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %a = tensor.empty() : tensor<4xf32>
  return
}

//--- twice.mlir
// CHECK: error: {{.*}}writes to a buffer that it is given twice
func.func private @map(%x: tensor<16xf32>) -> tensor<16xf32> attributes {tg.kernel = "map"} {
  return %x : tensor<16xf32>
}
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) {
  %a = tg.transient 64 at 0
  tg.launch @map(%a, %a) : (!tg.buffer, !tg.buffer)
  return
}
