!T = tensor<3xf32>
func.func @main(%x: !T {tf.aliasing_output = 0 : i32}) -> !T {
  %fractions = call @draw() : () -> !T
  %zeros = stablehlo.floor %fractions : !T
  %next = stablehlo.subtract %zeros, %x : !T
  return %next : !T
}
func.func @draw() -> !T {
  %low = stablehlo.constant dense<0.0> : tensor<f32>
  %high = stablehlo.constant dense<1.0> : tensor<f32>
  %shape = stablehlo.constant dense<3> : tensor<1xi64>
  %0 = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
    : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> !T
  return %0 : !T
}
