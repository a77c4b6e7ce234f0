module {
  func.func @main(%arg0: tensor<3xf32>, %arg1: tensor<i32>) -> tensor<3xf32> {
    %cst = stablehlo.constant dense<2.000000e+00> : tensor<3xf32>
    %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<3xf32>
    %c = stablehlo.constant dense<1> : tensor<i32>
    %c_1 = stablehlo.constant dense<0> : tensor<i32>
    %0:3 = stablehlo.while(%iterArg = %c_1, %iterArg_3 = %c_1, %iterArg_4 = %arg0) : tensor<i32>, tensor<i32>, tensor<3xf32>
    cond {
      %3 = stablehlo.compare LT, %iterArg_3, %arg1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %3 : tensor<i1>
    } do {
      %3 = stablehlo.add %iterArg_3, %c : tensor<i32>
      %4 = stablehlo.tanh %iterArg_4 : tensor<3xf32>
      %5 = stablehlo.add %4, %cst_0 : tensor<3xf32>
      %6 = stablehlo.add %iterArg, %c : tensor<i32>
      stablehlo.return %6, %3, %5 : tensor<i32>, tensor<i32>, tensor<3xf32>
    }
    %vars.__sm_node1__total = ml_program.global_load @vars.__sm_node1__total : tensor<3xf32>
    %1 = stablehlo.add %vars.__sm_node1__total, %0#2 : tensor<3xf32>
    ml_program.global_store @vars.__sm_node1__total = %1 : tensor<3xf32>
    %vars.__sm_node1__total_2 = ml_program.global_load @vars.__sm_node1__total : tensor<3xf32>
    %2 = stablehlo.multiply %vars.__sm_node1__total_2, %cst : tensor<3xf32>
    return %2 : tensor<3xf32>
  }
  ml_program.global public mutable @vars.__sm_node1__total(dense<[1.000000e+00, 2.000000e+00, 3.000000e+00]> : tensor<3xf32>) : tensor<3xf32>
}
