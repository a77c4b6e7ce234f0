// The shapes of code that the later stages make fast.
// RUN: tegula compile %s --compile-to=imported -o - | tegula opt - --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @unsigned_types_choose_the_ops(
// CHECK-SAME: tensor<4xi8> {tg.type = tensor<4xui8>}
// CHECK: arith.maxui
// CHECK: arith.uitofp
func.func @unsigned_types_choose_the_ops(%a: tensor<4xui8>, %b: tensor<4xui8>) -> tensor<4xf32> {
  %0 = stablehlo.maximum %a, %b : tensor<4xui8>
  %1 = stablehlo.convert %0 : (tensor<4xui8>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @narrow_dot_accumulates_in_f32(
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]
// CHECK: arith.extf
// CHECK-NEXT: arith.extf
// CHECK-NEXT: arith.mulf {{.*}} : f32
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK: linalg.generic
// CHECK: arith.truncf {{.*}} : f32 to bf16
func.func @narrow_dot_accumulates_in_f32(%a: tensor<2x3xbf16>, %b: tensor<3x4xbf16>) -> tensor<2x4xbf16> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<2x3xbf16>, tensor<3x4xbf16>) -> tensor<2x4xbf16>
  return %0 : tensor<2x4xbf16>
}

// CHECK-LABEL: @convolution_pads_then_contracts(
// CHECK: scf.if
// CHECK-NEXT: tensor.extract
// CHECK: (d0, d1, d2, d3, d4) -> (d0, d1 * 2 + d3, d4)
// CHECK-SAME: tensor<1x10x3xf32>
func.func @convolution_pads_then_contracts(%x: tensor<1x8x3xf32>, %w: tensor<3x3x5xf32>) -> tensor<1x4x5xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
    window = {stride = [2], pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x8x3xf32>, tensor<3x3x5xf32>) -> tensor<1x4x5xf32>
  return %0 : tensor<1x4x5xf32>
}

// CHECK-LABEL: @cumulative_window_is_a_scan(
// CHECK: tg.scan{{.*}} along 1 reverse
// CHECK-NOT: "reduction"
// CHECK: return
func.func @cumulative_window_is_a_scan(%x: tensor<2x9xf32>, %zero: tensor<f32>) -> tensor<2x9xf32> {
  %0 = "stablehlo.reduce_window"(%x, %zero) <{padding = dense<[[0, 0], [0, 8]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 9>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<2x9xf32>, tensor<f32>) -> tensor<2x9xf32>
  return %0 : tensor<2x9xf32>
}

// CHECK-LABEL: @scatter_of_rows_is_parallel_in_columns(
// CHECK: tg.scatter{{.*}} parallel [1]
func.func @scatter_of_rows_is_parallel_in_columns(%x: tensor<8x4xf32>, %i: tensor<3x1xi32>, %u: tensor<3x4xf32>) -> tensor<8x4xf32> {
  %0 = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) : (tensor<8x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// CHECK-LABEL: @update_clamps_on_the_host(
// CHECK: tensor.extract
// CHECK: arith.maxsi
// CHECK: %[[START:.*]] = arith.minsi
// CHECK: tensor.insert_slice {{.*}}[%[[START]], 0] [1, 4]
func.func @update_clamps_on_the_host(%x: tensor<8x4xf32>, %row: tensor<1x4xf32>, %i: tensor<i32>) -> tensor<8x4xf32> {
  %0 = stablehlo.dynamic_update_slice %x, %row, %i, %i : (tensor<8x4xf32>, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// Two sizes are checked once. After that the broadcast is known to repeat only the new dimension.
// CHECK-LABEL: @checked_sizes_are_one(
// CHECK: tg.check {{.*}}"stablehlo.add: dimension 0 of the operands must agree, got {0} and {1}"
// CHECK-NOT: must agree
// CHECK-NOT: tensor.extract
// CHECK: (d0, d1) -> (d0)
func.func @checked_sizes_are_one(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?x3xf32> {
  %0 = stablehlo.add %a, %b : tensor<?xf32>
  %1 = stablehlo.multiply %b, %0 : tensor<?xf32>
  %size = stablehlo.get_dimension_size %b, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %rows = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %columns = stablehlo.constant dense<3> : tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %columns, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %2 = stablehlo.dynamic_broadcast_in_dim %1, %shape, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x3xf32>
  return %2 : tensor<?x3xf32>
}
