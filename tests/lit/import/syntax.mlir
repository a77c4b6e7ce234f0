// Custom syntax and old spellings are read as generic ops with builtin attributes, which read again.
// RUN: tegula opt %s | FileCheck %s
// RUN: tegula opt %s | tegula opt - | FileCheck %s

// CHECK-LABEL: @clauses
func.func @clauses(%x: tensor<2x3xf32>, %zero: tensor<f32>, %i: tensor<i32>) {
  // CHECK: "stablehlo.iota"() {iota_dimension = 1 : i64}
  %0 = stablehlo.iota dim = 1 : tensor<2x3xi32>
  // CHECK: edge_padding_high = array<i64: 0, -1>, edge_padding_low = array<i64: 1, 0>, interior_padding = array<i64: 0, 2>
  %1 = stablehlo.pad %x, %zero, low = [1, 0], high = [0, -1], interior = [0, 2] : (tensor<2x3xf32>, tensor<f32>) -> tensor<3x6xf32>
  // CHECK: limit_indices = array<i64: 2, 3>, start_indices = array<i64: 1, 0>, strides = array<i64: 1, 2>
  %2 = stablehlo.slice %x [1:2, 0:3:2] : (tensor<2x3xf32>) -> tensor<1x2xf32>
  // CHECK: "stablehlo.dynamic_slice"(%arg0, %arg2, %arg2) {slice_sizes = array<i64: 1, 2>}
  %3 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
  // CHECK: {compare_type = "TOTALORDER", comparison_direction = "GT"}
  %4 = stablehlo.compare GT, %x, %x, TOTALORDER : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
  // CHECK: {exponent_bits = 5 : i32, mantissa_bits = 10 : i32}
  %5 = stablehlo.reduce_precision %x, format = e5m10 : tensor<2x3xf32>
  // CHECK: lhs_batching_dimensions = array<i64: 0>, lhs_contracting_dimensions = array<i64: 1>
  // CHECK-SAME: precision_config = ["HIGH", "DEFAULT"]
  %6 = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [1] x [1], precision = [HIGH, DEFAULT] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2xf32>
  // CHECK: "chlo.top_k"(%arg0) {k = 2 : i64}
  %7:2 = chlo.top_k(%x, k = 2) : tensor<2x3xf32> -> (tensor<2x2xf32>, tensor<2x2xi32>)
  return
}

// CHECK-LABEL: @short_types
func.func @short_types(%x: tensor<2xf32>, %p: tensor<i1>) {
  // CHECK: (tensor<i1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %0 = stablehlo.select %p, %x, %x : tensor<i1>, tensor<2xf32>
  // CHECK: (tensor<2xf32>, tensor<2xf32>) -> tensor<2xcomplex<f32>>
  %1 = stablehlo.complex %x, %x : tensor<2xcomplex<f32>>
  // CHECK: (tensor<2xf32>, tensor<i1>) -> (tensor<2xf32>, tensor<i1>)
  %2:2 = stablehlo.optimization_barrier %x, %p : tensor<2xf32>, tensor<i1>
  return
}

// CHECK-LABEL: @convolution
// CHECK: input_batch_dimension = 0 : i64, input_feature_dimension = 1 : i64, input_spatial_dimensions = array<i64: 3, 2>
// CHECK-SAME: kernel_input_feature_dimension = 2 : i64, kernel_output_feature_dimension = 3 : i64
// CHECK-SAME{LITERAL}: padding = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>
// CHECK-SAME: window_reversal = array<i1: false, true>, window_strides = array<i64: 1, 2>
func.func @convolution(%x: tensor<1x1x4x4xf32>, %k: tensor<1x1x1x1xf32>) {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 1, 0]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 2], pad = [[0, 1], [2, 3]], reverse = [false, true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x4x4xf32>, tensor<1x1x1x1xf32>) -> tensor<1x5x5x1xf32>
  return
}

// CHECK-LABEL: @reducers
func.func @reducers(%x: tensor<3xf32>, %n: tensor<3xi32>, %a: tensor<f32>, %b: tensor<i32>) {
  // CHECK: ^bb0(%[[LEFT:.*]]: tensor<f32>, %[[RIGHT:.*]]: tensor<f32>):
  // CHECK-NEXT: %[[MAX:.*]] = "stablehlo.maximum"(%[[LEFT]], %[[RIGHT]])
  // CHECK-NEXT: "stablehlo.return"(%[[MAX]])
  %0 = stablehlo.reduce(%x init: %a) applies stablehlo.maximum across dimensions = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  // CHECK: "stablehlo.reduce"(%arg0, %arg1, %arg2, %arg3)
  // CHECK-NEXT: ^bb0(%[[X0:.*]]: tensor<f32>, %{{.*}}: tensor<i32>, %{{.*}}: tensor<f32>, %[[N1:.*]]: tensor<i32>):
  // CHECK-NEXT: "stablehlo.return"(%[[X0]], %[[N1]])
  %1:2 = stablehlo.reduce(%x init: %a), (%n init: %b) across dimensions = [0] : (tensor<3xf32>, tensor<3xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%x0: tensor<f32>, %x1: tensor<f32>) (%n0: tensor<i32>, %n1: tensor<i32>) {
    stablehlo.return %x0, %n1 : tensor<f32>, tensor<i32>
  }
  return
}

// CHECK-LABEL: @spellings_of_2023
func.func @spellings_of_2023(%x: tensor<2x3xf32>, %i: tensor<1x1xi32>) {
  // CHECK: {permutation = array<i64: 1, 0>}
  %0 = "stablehlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  // CHECK: dimension_numbers = {index_vector_dim = 1 : i64, offset_dims = array<i64: 1, 2>, start_index_map = array<i64: 0>}, slice_sizes = array<i64: 2, 2>
  %1 = "stablehlo.gather"(%x, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], start_index_map = [0], index_vector_dim = 1>, slice_sizes = dense<2> : tensor<2xi64>} : (tensor<2x3xf32>, tensor<1x1xi32>) -> tensor<1x2x2xf32>
  // CHECK: {comparison_direction = "EQ"}
  %2 = "stablehlo.compare"(%x, %x) {compare_type = #stablehlo<comparison_type NOTYPE>, comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
  return
}
