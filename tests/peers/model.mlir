// The functions that compare_with_iree.py and test_iree_commands.py call.
func.func @forward(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = stablehlo.dot %x, %w : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = stablehlo.dot %0, %w : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0, %1 : tensor<2x2xf32>, tensor<2x2xf32>
}

func.func @constant() -> tensor<3xi32> {
  %0 = stablehlo.constant dense<[1, -2, 3]> : tensor<3xi32>
  %1 = stablehlo.multiply %0, %0 : tensor<3xi32>
  return %1 : tensor<3xi32>
}

func.func @negate(%x: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
  %0 = stablehlo.negate %x : tensor<?x?x?xf32>
  return %0 : tensor<?x?x?xf32>
}

func.func @types(%h: tensor<2xf16>, %b: tensor<2xbf16>, %u: tensor<ui8>)
    -> (tensor<2xf16>, tensor<2xbf16>, tensor<ui8>, tensor<2xi1>) {
  %0 = stablehlo.add %h, %h : tensor<2xf16>
  %1 = stablehlo.add %b, %b : tensor<2xbf16>
  %2 = stablehlo.add %u, %u : tensor<ui8>
  %3 = stablehlo.compare GT, %0, %h : (tensor<2xf16>, tensor<2xf16>) -> tensor<2xi1>
  return %0, %1, %2, %3 : tensor<2xf16>, tensor<2xbf16>, tensor<ui8>, tensor<2xi1>
}
