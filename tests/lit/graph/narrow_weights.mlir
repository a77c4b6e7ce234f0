// RUN: tegula opt %s --target=x86-64-v3 --import-model --simplify-graph --pack-weights | FileCheck %s

// One panel of 8 columns has two groups, and each of those one bundle and one scale. The product gets
// a loop for the steps of a group.
// CHECK-DAG: affine_map<(d0, d1, d2, d3) -> (d0, d2 * 8 + d3)>
// CHECK-DAG: outs({{.*}} : tensor<1x2x8xi32>) attrs = {tg.pack}
// CHECK-DAG: outs({{.*}} : tensor<1x2x8xf32>) attrs = {tg.pack}
// CHECK: ins({{.*}} : tensor<2x8xi32>, tensor<2x8xf32>) {{.*}} {tg.encoding = {code_bits = 4 : i64, codes_in_bundle = 8 : i64, group_dimensions = array<i64: 0, 1>, panel_columns = 8 : i64, scale_operand = 1 : i64, slots = 1 : i64}}
// CHECK: arith.shrsi
// CHECK-NEXT: arith.sitofp {{.*}} : i32 to f32
// CHECK-NEXT: arith.mulf
// CHECK: ["parallel", "parallel", "reduction", "reduction"]
func.func @main(%x: tensor<3x16xf32>) -> tensor<3x8xf32> {
  %numbers = stablehlo.iota dim = 1 : tensor<2x8x8xi32>
  %codes = stablehlo.convert %numbers : (tensor<2x8x8xi32>) -> tensor<2x8x8xi4>
  %scales = stablehlo.constant dense<[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0]]> : tensor<2x8xf32>
  %wide = stablehlo.convert %codes : (tensor<2x8x8xi4>) -> tensor<2x8x8xf32>
  %spread = stablehlo.broadcast_in_dim %scales, dims = [0, 2] : (tensor<2x8xf32>) -> tensor<2x8x8xf32>
  %scaled = stablehlo.multiply %wide, %spread : tensor<2x8x8xf32>
  %weights = stablehlo.reshape %scaled : (tensor<2x8x8xf32>) -> tensor<16x8xf32>
  %y = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0] : (tensor<3x16xf32>, tensor<16x8xf32>) -> tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}
