// RUN: tegula compile %s --target=x86-64-v3 --compile-to=kernel -o - \
// RUN:   | FileCheck %s --implicit-check-not=vector.gather --implicit-check-not=vector.scatter

// Rows of three are walked as one run of 303 elements: whole vectors, then a masked tail.
// CHECK-LABEL: func.func private @map
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK: vector.maskedload
// CHECK: vector.maskedstore
func.func @short_rows(%x: tensor<101x3xf32>) -> tensor<101x3xf32> {
  %y = stablehlo.negate %x : tensor<101x3xf32>
  return %y : tensor<101x3xf32>
}

// A dynamic size gets the same vectors.
// CHECK-LABEL: func.func private @map
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK: vector.maskedload
func.func @dynamic(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = stablehlo.abs %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// A concatenation whose parts start within a vector still loads contiguously.
// CHECK-LABEL: func.func private @map
// CHECK: vector.maskedload
func.func @concatenate(%x: tensor<4x13xf32>, %y: tensor<4x19xf32>) -> tensor<4x32xf32> {
  %z = stablehlo.concatenate %x, %y, dim = 1 : (tensor<4x13xf32>, tensor<4x19xf32>) -> tensor<4x32xf32>
  return %z : tensor<4x32xf32>
}
