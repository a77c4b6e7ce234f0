// RUN: tegula compile %s --memory-budget=16MiB --compile-to=graph | FileCheck %s
// RUN: tegula compile %s --memory-budget=16MiB --compile-to=planned \
// RUN:   | FileCheck %s --check-prefix=PLAN --implicit-check-not=tg.copy

// The 64 MiB between the two products are made for 256 rows at a time. The weights stay whole.

// CHECK-LABEL: @main
// CHECK-SAME: tg.budget = 16777216
// CHECK: %[[RESULT:.+]] = scf.for
// CHECK: tensor.extract_slice %arg0{{.*}} to tensor<256x64xf32>
// CHECK: ins({{.*}}, %arg1 : tensor<256x64xf32>, tensor<64x8192xf32>)
// CHECK: ins({{.*}}, %arg2 : tensor<256x8192xf32>, tensor<8192x64xf32>)
// CHECK: tensor.insert_slice {{.*}} tensor<256x64xf32> into tensor<2048x64xf32>
// CHECK: return %[[RESULT]]

// PLAN: %[[RESULT:.+]] = tg.result 0
// PLAN: scf.for
// PLAN: tg.launch @update{{.*}}%[[RESULT]]
func.func @main(%x: tensor<2048x64xf32>, %up: tensor<64x8192xf32>, %down: tensor<8192x64xf32>)
    -> tensor<2048x64xf32> {
  %wide = stablehlo.dot_general %x, %up, contracting_dims = [1] x [0]
      : (tensor<2048x64xf32>, tensor<64x8192xf32>) -> tensor<2048x8192xf32>
  %hidden = stablehlo.tanh %wide : tensor<2048x8192xf32>
  %y = stablehlo.dot_general %hidden, %down, contracting_dims = [1] x [0]
      : (tensor<2048x8192xf32>, tensor<8192x64xf32>) -> tensor<2048x64xf32>
  return %y : tensor<2048x64xf32>
}
