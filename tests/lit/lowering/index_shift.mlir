// Tensors of sizes may be of type index.
// RUN: tegula run %s --input=2xi64=1,70 --expected-output=2xi64=2,0

func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> {
  %sizes = arith.index_cast %x : tensor<2xi64> to tensor<2xindex>
  %shifted = stablehlo.shift_left %sizes, %sizes : tensor<2xindex>
  %result = arith.index_cast %shifted : tensor<2xindex> to tensor<2xi64>
  return %result : tensor<2xi64>
}
