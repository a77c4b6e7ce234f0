#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map4 = affine_map<(d0) -> (d0, 0)>
#map5 = affine_map<(d0) -> (d0)>
module {
  func.func @main(%arg0: tensor<3x7xf32>, %arg1: tensor<3x7xi64>, %arg2: tensor<2x2x3x4xf32>, %arg3: tensor<2x2x5x4xf32>, %arg4: tensor<2x2x3x5xf32>) -> (tensor<3x7xf32>, tensor<3x7xf32>, tensor<3x7xi64>, tensor<2x2x3xf32>, tensor<2x2x3xi64>, tensor<3x7xf32>, tensor<2x2x3x4xf32>, tensor<2x2x3x4xf32>) {
    %c0_i32 = arith.constant 0 : i32
    %c0_i64 = arith.constant 0 : i64
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %cst = arith.constant 0xFF800000 : f32
    %cst_0 = arith.constant 0x7F800000 : f32
    %cst_1 = arith.constant 0.000000e+00 : f32
    %c7 = arith.constant 7 : index
    %c3 = arith.constant 3 : index
    %cst_2 = arith.constant -1.000000e+00 : f32
    %0 = tensor.empty() : tensor<3x7xf32>
    %1 = linalg.fill ins(%cst_1 : f32) outs(%0 : tensor<3x7xf32>) -> tensor<3x7xf32>
    %2 = tensor.empty() : tensor<3xf32>
    %3 = linalg.fill ins(%cst_1 : f32) outs(%2 : tensor<3xf32>) -> tensor<3xf32>
    %4:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%arg0 : tensor<3x7xf32>) outs(%1, %3 : tensor<3x7xf32>, tensor<3xf32>) {
    ^bb0(%arg5: f32, %arg6: f32):
      %36 = arith.addf %arg5, %arg6 : f32
      tm_tensor.yield %36 : f32
    } -> tensor<3x7xf32>, tensor<3xf32>
    %5 = tensor.empty() : tensor<3x7xi64>
    %6 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel"]} outs(%5 : tensor<3x7xi64>) {
    ^bb0(%out: i64):
      %36 = linalg.index 1 : index
      %37 = arith.index_cast %36 : index to i64
      linalg.yield %37 : i64
    } -> tensor<3x7xi64>
    %7:2 = tm_tensor.sort dimension(1) outs(%arg0, %6 : tensor<3x7xf32>, tensor<3x7xi64>) {
    ^bb0(%arg5: f32, %arg6: f32, %arg7: i64, %arg8: i64):
      %36 = arith.cmpf oge, %arg5, %arg6 : f32
      tm_tensor.yield %36 : i1
    } -> tensor<3x7xf32>, tensor<3x7xi64>
    %8 = tensor.empty() : tensor<2x2x3x2xf32>
    %9 = linalg.fill ins(%cst_0 : f32) outs(%8 : tensor<2x2x3x2xf32>) -> tensor<2x2x3x2xf32>
    %10 = tensor.empty() : tensor<2x2x3x2xi32>
    %11 = linalg.fill ins(%c2147483647_i32 : i32) outs(%10 : tensor<2x2x3x2xi32>) -> tensor<2x2x3x2xi32>
    %12:2 = tm_tensor.topk dimension(3) ins(%arg2 : tensor<2x2x3x4xf32>) outs(%9, %11 : tensor<2x2x3x2xf32>, tensor<2x2x3x2xi32>) {
    ^bb0(%arg5: f32, %arg6: f32):
      %36 = arith.cmpf olt, %arg5, %arg6 : f32
      tm_tensor.yield %36 : i1
    } -> tensor<2x2x3x2xf32>, tensor<2x2x3x2xi32>
    %13 = tensor.empty() : tensor<2x2x3xf32>
    %14 = linalg.fill ins(%cst : f32) outs(%13 : tensor<2x2x3xf32>) -> tensor<2x2x3xf32>
    %15 = tensor.empty() : tensor<2x2x3xi64>
    %16 = linalg.fill ins(%c0_i64 : i64) outs(%15 : tensor<2x2x3xi64>) -> tensor<2x2x3xi64>
    %17:2 = linalg.generic {indexing_maps = [#map1, #map2, #map2], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%12#0 : tensor<2x2x3x2xf32>) outs(%14, %16 : tensor<2x2x3xf32>, tensor<2x2x3xi64>) {
    ^bb0(%in: f32, %out: f32, %out_8: i64):
      %36 = linalg.index 3 : index
      %37 = arith.index_cast %36 : index to i64
      %38 = arith.maximumf %in, %out : f32
      %39 = arith.cmpf ogt, %in, %out : f32
      %40 = arith.select %39, %37, %out_8 : i64
      linalg.yield %38, %40 : f32, i64
    } -> (tensor<2x2x3xf32>, tensor<2x2x3xi64>)
    %18 = tensor.empty() : tensor<2x2x3xi32>
    %19 = linalg.fill ins(%c0_i32 : i32) outs(%18 : tensor<2x2x3xi32>) -> tensor<2x2x3xi32>
    %20 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%17#1 : tensor<2x2x3xi64>) outs(%19 : tensor<2x2x3xi32>) {
    ^bb0(%in: i64, %out: i32):
      %36 = arith.index_cast %in : i64 to index
      %37 = linalg.index 0 : index
      %38 = linalg.index 1 : index
      %39 = linalg.index 2 : index
      %extracted = tensor.extract %12#1[%37, %38, %39, %36] : tensor<2x2x3x2xi32>
      linalg.yield %extracted : i32
    } -> tensor<2x2x3xi32>
    %21 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel"]} ins(%20 : tensor<2x2x3xi32>) outs(%16 : tensor<2x2x3xi64>) {
    ^bb0(%in: i32, %out: i64):
      %36 = arith.index_cast %in : i32 to index
      %37 = arith.index_cast %36 : index to i64
      linalg.yield %37 : i64
    } -> tensor<2x2x3xi64>
    %22 = tensor.empty() : tensor<21x1xi64>
    %23 = linalg.fill ins(%c0_i64 : i64) outs(%22 : tensor<21x1xi64>) -> tensor<21x1xi64>
    %24 = tensor.empty() : tensor<21xf32>
    %25 = linalg.fill ins(%cst_1 : f32) outs(%24 : tensor<21xf32>) -> tensor<21xf32>
    %26:3 = linalg.generic {indexing_maps = [#map4, #map4, #map5], iterator_types = ["parallel"]} outs(%23, %23, %25 : tensor<21x1xi64>, tensor<21x1xi64>, tensor<21xf32>) {
    ^bb0(%out: i64, %out_8: i64, %out_9: f32):
      %36 = linalg.index 0 : index
      %37 = arith.remsi %36, %c7 : index
      %38 = arith.divsi %36, %c7 : index
      %39 = arith.remsi %38, %c3 : index
      %extracted = tensor.extract %arg1[%39, %37] : tensor<3x7xi64>
      %extracted_10 = tensor.extract %arg0[%39, %37] : tensor<3x7xf32>
      %40 = arith.index_cast %39 : index to i64
      linalg.yield %40, %extracted, %extracted_10 : i64, i64, f32
    } -> (tensor<21x1xi64>, tensor<21x1xi64>, tensor<21xf32>)
    %27 = tensor.empty() : tensor<21x2xi64>
    %28 = linalg.fill ins(%c0_i64 : i64) outs(%27 : tensor<21x2xi64>) -> tensor<21x2xi64>
    %inserted_slice = tensor.insert_slice %26#0 into %28[0, 0] [21, 1] [1, 1] : tensor<21x1xi64> into tensor<21x2xi64>
    %inserted_slice_3 = tensor.insert_slice %26#1 into %inserted_slice[0, 1] [21, 1] [1, 1] : tensor<21x1xi64> into tensor<21x2xi64>
    %29 = tm_tensor.scatter {dimension_map = array<i64: 0, 1>} unique_indices(false) ins(%26#2, %inserted_slice_3 : tensor<21xf32>, tensor<21x2xi64>) outs(%arg0 : tensor<3x7xf32>) {
    ^bb0(%arg5: f32, %arg6: f32):
      %36 = arith.addf %arg6, %arg5 : f32
      tm_tensor.yield %36 : f32
    } -> tensor<3x7xf32>
    %collapsed = tensor.collapse_shape %arg2 [[0, 1], [2], [3]] : tensor<2x2x3x4xf32> into tensor<4x3x4xf32>
    %collapsed_4 = tensor.collapse_shape %arg3 [[0, 1], [2], [3]] : tensor<2x2x5x4xf32> into tensor<4x5x4xf32>
    %collapsed_5 = tensor.collapse_shape %arg4 [[0, 1], [2], [3]] : tensor<2x2x3x5xf32> into tensor<4x3x5xf32>
    %30 = tensor.empty() : tensor<4x3x4xf32>
    %31 = linalg.fill ins(%cst_1 : f32) outs(%30 : tensor<4x3x4xf32>) -> tensor<4x3x4xf32>
    %32 = tm_tensor.attention ins(%collapsed, %collapsed_4, %collapsed_4, %collapsed_5 : tensor<4x3x4xf32>, tensor<4x5x4xf32>, tensor<4x5x4xf32>, tensor<4x3x5xf32>) outs(%31 : tensor<4x3x4xf32>) -> tensor<4x3x4xf32>
    %expanded = tensor.expand_shape %32 [[0, 1], [2], [3]] output_shape [2, 2, 3, 4] : tensor<4x3x4xf32> into tensor<2x2x3x4xf32>
    %33 = tensor.empty() : tensor<2x2x3x5xi1>
    %34 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg4 : tensor<2x2x3x5xf32>) outs(%33 : tensor<2x2x3x5xi1>) {
    ^bb0(%in: f32, %out: i1):
      %36 = arith.cmpf ogt, %in, %cst_2 : f32
      linalg.yield %36 : i1
    } -> tensor<2x2x3x5xi1>
    %collapsed_6 = tensor.collapse_shape %34 [[0, 1], [2], [3]] : tensor<2x2x3x5xi1> into tensor<4x3x5xi1>
    %35 = tm_tensor.attention ins(%collapsed, %collapsed_4, %collapsed_4, %collapsed_6 : tensor<4x3x4xf32>, tensor<4x5x4xf32>, tensor<4x5x4xf32>, tensor<4x3x5xi1>) outs(%31 : tensor<4x3x4xf32>) -> tensor<4x3x4xf32>
    %expanded_7 = tensor.expand_shape %35 [[0, 1], [2], [3]] output_shape [2, 2, 3, 4] : tensor<4x3x4xf32> into tensor<2x2x3x4xf32>
    return %4#0, %7#0, %7#1, %17#0, %21, %29, %expanded, %expanded_7 : tensor<3x7xf32>, tensor<3x7xf32>, tensor<3x7xi64>, tensor<2x2x3xf32>, tensor<2x2x3xi64>, tensor<3x7xf32>, tensor<2x2x3x4xf32>, tensor<2x2x3x4xf32>
  }
}
