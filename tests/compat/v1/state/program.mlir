ml_program.global private mutable @total(dense<[1.0, 2.0, 3.0]> : tensor<3xf32>) : tensor<3xf32>
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %before = ml_program.global_load @total : tensor<3xf32>
  %after = stablehlo.add %before, %x : tensor<3xf32>
  ml_program.global_store @total = %after : tensor<3xf32>
  return %after : tensor<3xf32>
}
func.func @read() -> tensor<3xf32> {
  %total = ml_program.global_load @total : tensor<3xf32>
  return %total : tensor<3xf32>
}
