// RUN: tegula opt %s --import-model --simplify-graph --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @equal_ops_are_shared
//       CHECK: %[[SUM:.*]] = linalg.generic
//   CHECK-NOT: linalg.generic
//       CHECK: return %[[SUM]], %[[SUM]]
func.func @equal_ops_are_shared(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = stablehlo.add %x, %y : tensor<8xf32>
  %b = stablehlo.add %x, %y : tensor<8xf32>
  %unused = stablehlo.tanh %x : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @other_constants_are_not_shared
//       CHECK: arith.constant 1.0
//       CHECK: arith.constant 2.0
func.func @other_constants_are_not_shared(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<8xf32>
  %two = stablehlo.constant dense<2.0> : tensor<8xf32>
  %a = stablehlo.add %x, %one : tensor<8xf32>
  %b = stablehlo.add %x, %two : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @splats_fold_into_bodies
//   CHECK-NOT: arith.constant dense
//       CHECK: ins(%arg0 : tensor<4x8xf32>)
//       CHECK: %[[NINE:.*]] = arith.constant 9.0
//  CHECK-NEXT: arith.mulf %in, %[[NINE]]
func.func @splats_fold_into_bodies(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %three = stablehlo.constant dense<3.0> : tensor<f32>
  %nine = stablehlo.multiply %three, %three : tensor<f32>
  %flat = stablehlo.broadcast_in_dim %nine, dims = [] : (tensor<f32>) -> tensor<32xf32>
  %all = stablehlo.reshape %flat : (tensor<32xf32>) -> tensor<4x8xf32>
  %y = stablehlo.multiply %x, %all : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// Adding zero turns -0 into +0, and a product with zero may be NaN.
// CHECK-LABEL: @float_identities_are_exact
//       CHECK: arith.addf
//       CHECK: arith.mulf
func.func @float_identities_are_exact(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<8xf32>
  %a = stablehlo.add %x, %zero : tensor<8xf32>
  %b = stablehlo.multiply %x, %zero : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @copies_cancel
//  CHECK-NEXT: return %arg0
func.func @copies_cancel(%x: tensor<2x3x4xi32>) -> tensor<2x3x4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<2x3x4xi32>
  %a = stablehlo.transpose %x, dims = [1, 2, 0] : (tensor<2x3x4xi32>) -> tensor<3x4x2xi32>
  %b = stablehlo.transpose %a, dims = [2, 0, 1] : (tensor<3x4x2xi32>) -> tensor<2x3x4xi32>
  %c = stablehlo.reshape %b : (tensor<2x3x4xi32>) -> tensor<24xi32>
  %d = stablehlo.reshape %c : (tensor<24xi32>) -> tensor<2x3x4xi32>
  %e = stablehlo.add %d, %zero : tensor<2x3x4xi32>
  return %e : tensor<2x3x4xi32>
}

// CHECK-LABEL: @contractions_read_through_copies
//       CHECK: linalg.generic
//  CHECK-SAME: (d0, d1, d2, d3) -> (d2, d3)>
//  CHECK-SAME: ins(%arg0, %arg1 :
//   CHECK-NOT: linalg.generic
func.func @contractions_read_through_copies(%x: tensor<2x4x8xf32>, %w: tensor<16x8xf32>) -> tensor<2x4x16xf32> {
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<16x8xf32>) -> tensor<8x16xf32>
  %b = stablehlo.broadcast_in_dim %t, dims = [1, 2] : (tensor<8x16xf32>) -> tensor<2x8x16xf32>
  %y = stablehlo.dot_general %x, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x4x8xf32>, tensor<2x8x16xf32>) -> tensor<2x4x16xf32>
  return %y : tensor<2x4x16xf32>
}

// Nothing else says how long the reduction is.
// CHECK-LABEL: @a_loop_keeps_its_size
//       CHECK: %[[SIZES:.*]] = tensor.empty() : tensor<4x100xi32>
//       CHECK: ins(%[[SIZES]] :
func.func @a_loop_keeps_its_size() -> tensor<4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %threes = stablehlo.constant dense<3> : tensor<4x100xi32>
  %y = stablehlo.reduce(%threes init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x100xi32>, tensor<i32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
