// For the flags that demote 64-bit types.
func.func @main(%x: tensor<2xf64>, %n: tensor<2xi64>) -> (tensor<2xf64>, tensor<2xi64>) {
  %scale = stablehlo.constant dense<[0.5, 3.0]> : tensor<2xf64>
  %step = stablehlo.constant dense<[-7, 8]> : tensor<2xi64>
  %0 = stablehlo.multiply %x, %scale : tensor<2xf64>
  %1 = stablehlo.add %n, %step : tensor<2xi64>
  return %0, %1 : tensor<2xf64>, tensor<2xi64>
}
