// RUN: split-file %s %t
// RUN: not tegula opt %t/tensor.mlir --plan-memory 2>&1 | FileCheck %s --check-prefix=TENSOR
// RUN: not tegula opt %t/total.mlir --plan-memory 2>&1 | FileCheck %s --check-prefix=TOTAL
// RUN: not tegula opt %t/global.mlir --plan-memory 2>&1 | FileCheck %s --check-prefix=GLOBAL

//--- tensor.mlir
// TENSOR: expected a tensor of under 2^63 bytes, got {{.*}}4294967296x4294967296xf32
func.func @main(%x: tensor<4294967296x4294967296xf32>) {
  return
}

//--- total.mlir
// TOTAL: the tensors of main need 2^63 bytes or more at one time
!v = tensor<4611686018427387904xi8>
func.func private @map(%x: !v) -> !v attributes {tg.kernel = "map"} {
  return %x : !v
}
func.func @main(%x: !v) {
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %b = tg.dispatch @map(%a) : (!v) -> !v
  %c = tg.dispatch @map(%a) : (!v) -> !v
  return
}

//--- global.mlir
// GLOBAL: global cache: expected a static shape
ml_program.global private mutable @cache : tensor<?xf32>
func.func @main() {
  return
}
