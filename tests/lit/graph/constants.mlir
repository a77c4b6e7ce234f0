// RUN: tegula opt %s --import-model --simplify-graph --hoist-constants | FileCheck %s --check-prefix=HOISTED
// RUN: tegula compile %s --compile-to=graph | FileCheck %s

// Each piece of work that shares no value with another gets a function of its own.
// HOISTED-LABEL: @folded
//       HOISTED: call @constants0(%{{.*}}) : (tensor<2x2xi32>) -> tensor<2x2xi32>
//       HOISTED: call @constants1(%{{.*}}) : (tensor<2x2xi32>) -> tensor<2xi32>
//  HOISTED-NEXT: return
//   CHECK-LABEL: @folded
//    CHECK-NEXT: arith.constant dense<{{\[}}[1, 4], [2, 5]]>
//    CHECK-NEXT: arith.constant dense<[3, 7]>
//    CHECK-NEXT: return
func.func @folded() -> (tensor<2x2xi32>, tensor<2xi32>) {
  %w = stablehlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
  %rows = stablehlo.iota dim = 1 : tensor<2x2xi32>
  %a = stablehlo.add %t, %rows : tensor<2x2xi32>
  %sums = stablehlo.reduce(%w init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2xi32>, tensor<i32>) -> tensor<2xi32>
  return %a, %sums : tensor<2x2xi32>, tensor<2xi32>
}

// The negation is stored, but neither its widening nor its broadcast.
// CHECK-LABEL: @nothing_grows
//       CHECK: arith.constant dense<[-1, -2, -3, -4]> : tensor<4xi8>
//       CHECK: arith.sitofp
//       CHECK: tensor.empty() : tensor<100x4xf32>
func.func @nothing_grows(%x: tensor<100x4xf32>) -> tensor<100x4xf32> {
  %w = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
  %negated = stablehlo.negate %w : tensor<4xi8>
  %wide = stablehlo.convert %negated : (tensor<4xi8>) -> tensor<4xf32>
  %all = stablehlo.broadcast_in_dim %wide, dims = [1] : (tensor<4xf32>) -> tensor<100x4xf32>
  %y = stablehlo.add %x, %all : tensor<100x4xf32>
  return %y : tensor<100x4xf32>
}

// CHECK-LABEL: @masks_are_computed_where_they_are_read
//   CHECK-NOT: arith.constant dense
//       CHECK: arith.cmpi
func.func @masks_are_computed_where_they_are_read() -> tensor<64x64xi1> {
  %rows = stablehlo.iota dim = 0 : tensor<64x64xi32>
  %columns = stablehlo.iota dim = 1 : tensor<64x64xi32>
  %mask = stablehlo.compare GE, %rows, %columns : (tensor<64x64xi32>, tensor<64x64xi32>) -> tensor<64x64xi1>
  return %mask : tensor<64x64xi1>
}

// CHECK-LABEL: @costly_tables_are_stored
//  CHECK-NEXT: arith.constant dense<[0.000000e+00, 0.8414{{.*}}, 0.9092{{.*}}]>
//  CHECK-NEXT: return
func.func @costly_tables_are_stored() -> tensor<3xf32> {
  %angles = stablehlo.iota dim = 0 : tensor<3xf32>
  %sines = stablehlo.sine %angles : tensor<3xf32>
  return %sines : tensor<3xf32>
}

// CHECK-LABEL: @endless_work_is_left_to_the_run
//       CHECK: iterator_types = ["reduction"]
func.func @endless_work_is_left_to_the_run() -> tensor<i64> {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %numbers = stablehlo.iota dim = 0 : tensor<1000000000000000xi64>
  %sum = stablehlo.reduce(%numbers init: %zero) applies stablehlo.xor across dimensions = [0] : (tensor<1000000000000000xi64>, tensor<i64>) -> tensor<i64>
  return %sum : tensor<i64>
}
