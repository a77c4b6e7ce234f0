#same = affine_map<(i, j) -> (i, j)>
#turned = affine_map<(i, j) -> (j, i)>
func.func @main(%x: tensor<3x70xi32>) -> (tensor<3x70xi32>, tensor<70x3xi32>) {
  %wide = tensor.empty() : tensor<3x70xi32>
  %tall = tensor.empty() : tensor<70x3xi32>
  %r:2 = linalg.generic {indexing_maps = [#same, #same, #turned],
                         iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3x70xi32>) outs(%wide, %tall : tensor<3x70xi32>, tensor<70x3xi32>) {
  ^bb0(%a: i32, %b: i32, %c: i32):
    %low, %high = arith.mului_extended %a, %a : i32
    linalg.yield %high, %high : i32, i32
  } -> (tensor<3x70xi32>, tensor<70x3xi32>)
  return %r#0, %r#1 : tensor<3x70xi32>, tensor<70x3xi32>
}
