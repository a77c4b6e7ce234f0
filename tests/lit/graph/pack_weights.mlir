// RUN: tegula compile %s --target=x86-64-v3 --compile-to=graph -o - | FileCheck %s

// 18 columns are two panels of 16. The gather reads the packed table too, so it is stored once.
// CHECK-NOT: arith.constant {{.*}} tensor<18x2xf32>
// CHECK: arith.constant {{.*}} tensor<2x2x16xf32>
// CHECK-NOT: arith.constant {{.*}} tensor<18x2xf32>
// CHECK: tg.encoding = {code_bits = 32 : i64, codes_in_bundle = 1 : i64, panel_columns = {{[0-9]+}} : i64, plain, slots = 1 : i64}
func.func @main(%ids: tensor<4x1xi32>) -> tensor<4x18xf32> {
  %table = stablehlo.constant dense<[[0.0, 1.0], [2.0, 3.0], [4.0, 5.0], [6.0, 7.0], [8.0, 9.0], [1.0, 1.0], [2.0, 2.0], [3.0, 3.0], [4.0, 4.0], [5.0, 5.0], [6.0, 6.0], [7.0, 7.0], [8.0, 8.0], [9.0, 9.0], [1.0, 0.0], [2.0, 0.0], [3.0, 0.0], [4.0, 0.0]]> : tensor<18x2xf32>
  %rows = "stablehlo.gather"(%table, %ids) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<18x2xf32>, tensor<4x1xi32>) -> tensor<4x2xf32>
  %y = stablehlo.dot_general %rows, %table, contracting_dims = [1] x [1] : (tensor<4x2xf32>, tensor<18x2xf32>) -> tensor<4x18xf32>
  return %y : tensor<4x18xf32>
}
