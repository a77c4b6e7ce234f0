// RUN: split-file %s %t
// RUN: tegula compile %t/epilogue.mlir --compile-to=dispatched -o - | FileCheck %t/epilogue.mlir
// RUN: tegula compile %t/softmax.mlir --compile-to=dispatched -o - | FileCheck %t/softmax.mlir
// RUN: tegula compile %t/heads.mlir --compile-to=dispatched -o - | FileCheck %t/heads.mlir
// RUN: tegula compile %t/outer.mlir --compile-to=dispatched -o - | FileCheck %t/outer.mlir
// RUN: tegula compile %t/layers.mlir --compile-to=dispatched -o - | FileCheck %t/layers.mlir

//--- epilogue.mlir
// A bias and an activation that uses its input twice follow the product, which is never stored.
// CHECK: tg.dispatch @contraction{{.*}} -> tensor<8x32xf32>
// CHECK-NOT: tg.dispatch
func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x32xf32>, %b: tensor<32xf32>) -> tensor<8x32xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x16xf32>, tensor<16x32xf32>) -> tensor<8x32xf32>
  %bias = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<32xf32>) -> tensor<8x32xf32>
  %sum = stablehlo.add %product, %bias : tensor<8x32xf32>
  %gate = stablehlo.tanh %sum : tensor<8x32xf32>
  %y = stablehlo.multiply %sum, %gate : tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}

//--- softmax.mlir
// CHECK: tg.dispatch @row{{.*}} -> tensor<4x100xf32>
// CHECK-NOT: tg.dispatch
func.func @main(%x: tensor<4x100xf32>) -> tensor<4x100xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %max = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<4x100xf32>, tensor<f32>) -> tensor<4xf32>
  %maxes = stablehlo.broadcast_in_dim %max, dims = [0] : (tensor<4xf32>) -> tensor<4x100xf32>
  %shifted = stablehlo.subtract %x, %maxes : tensor<4x100xf32>
  %exp = stablehlo.exponential %shifted : tensor<4x100xf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x100xf32>, tensor<f32>) -> tensor<4xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<4xf32>) -> tensor<4x100xf32>
  %y = stablehlo.divide %exp, %sums : tensor<4x100xf32>
  return %y : tensor<4x100xf32>
}

//--- heads.mlir
// The product is written through the reshape and the transpose, in its final layout.
// CHECK: tg.dispatch @contraction{{.*}} -> tensor<4x8x16xf32>
// CHECK-NOT: tg.dispatch
func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x64xf32>) -> tensor<4x8x16xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x16xf32>, tensor<16x64xf32>) -> tensor<8x64xf32>
  %heads = stablehlo.reshape %product : (tensor<8x64xf32>) -> tensor<8x4x16xf32>
  %y = stablehlo.transpose %heads, dims = [1, 0, 2] : (tensor<8x4x16xf32>) -> tensor<4x8x16xf32>
  return %y : tensor<4x8x16xf32>
}

//--- outer.mlir
// An op that needs the sums of two different rows has no place in a row's loops.
// CHECK: tg.dispatch @row
// CHECK: tg.dispatch @map
// CHECK-NOT: tg.dispatch
func.func @main(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<16x16xf32>, tensor<f32>) -> tensor<16xf32>
  %down = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<16xf32>) -> tensor<16x16xf32>
  %across = stablehlo.broadcast_in_dim %sum, dims = [1] : (tensor<16xf32>) -> tensor<16x16xf32>
  %y = stablehlo.multiply %down, %across : tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}

//--- layers.mlir
// Layers that differ only in their weights share one kernel.
// CHECK: tg.dispatch [[KERNEL:@[a-z_0-9]+]](
// CHECK: tg.dispatch [[KERNEL]](
// CHECK: func.func private [[KERNEL]](
// CHECK-NOT: func.func
func.func @main(%x: tensor<8x16xf32>, %v: tensor<16x16xf32>, %w: tensor<16x16xf32>) -> tensor<8x16xf32> {
  %0 = stablehlo.dot_general %x, %v, contracting_dims = [1] x [0] : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
  %1 = stablehlo.tanh %0 : tensor<8x16xf32>
  %2 = stablehlo.dot_general %1, %w, contracting_dims = [1] x [0] : (tensor<8x16xf32>, tensor<16x16xf32>) -> tensor<8x16xf32>
  %3 = stablehlo.tanh %2 : tensor<8x16xf32>
  return %3 : tensor<8x16xf32>
}
