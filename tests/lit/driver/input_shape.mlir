// RUN: tegula compile %s --input-shape 0=3x4 --input-shape 1=3x4 --compile-to=dispatched | FileCheck %s --implicit-check-not=?
// RUN: tegula compile %s --input-shape '0=?x4' --compile-to=graph | FileCheck %s --check-prefix=PARTLY
// RUN: not tegula compile %s --input-shape 0=3x4 --input-shape 1=5x4 -o %t 2>&1 | FileCheck %s --check-prefix=DIFFER
// RUN: not tegula compile %s --input-shape 0=3by4 -o %t 2>&1 | FileCheck %s --check-prefix=SYNTAX

//  CHECK: @main(%arg0: tensor<3x4xf32> {{.*}} -> (tensor<3x4xf32>
// PARTLY: @main(%arg0: tensor<?x4xf32> {{.*}} -> (tensor<?x4xf32>
// DIFFER: error: {{.*}} 3 and 5
// SYNTAX: error: --input-shape: expected an argument and its sizes, such as 0=1x128, got '0=3by4'
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %sum = stablehlo.add %x, %y : tensor<?x?xf32>
  return %sum : tensor<?x?xf32>
}
