#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map3 = affine_map<(d0, d1, d2) -> (d2)>
#map4 = affine_map<()[s0] -> (s0 * 8)>
#map5 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map6 = affine_map<()[s0] -> (s0 * 2)>
#map7 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map8 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
#map9 = affine_map<(d0, d1, d2, d3) -> ()>
#map10 = affine_map<()[s0] -> (s0 * 5)>
#map11 = affine_map<(d0, d1) -> (d0, d1)>
#map12 = affine_map<(d0, d1) -> (d1)>
#map13 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
module {
  func.func @main(%arg0: tensor<?x5xi64>) -> tensor<?x5x11xf32> {
    %c0_i64 = arith.constant 0 : i64
    %c1 = arith.constant 1 : index
    %c0 = arith.constant 0 : index
    %c5 = arith.constant 5 : index
    %c11 = arith.constant 11 : index
    %c2 = arith.constant 2 : index
    %cst = arith.constant 0.000000e+00 : f32
    %c4 = arith.constant 4 : index
    %cst_0 = arith.constant 0xFF800000 : f32
    %true = arith.constant true
    %cst_1 = arith.constant 0.000000e+00 : f64
    %cst_2 = arith.constant 1.000000e+00 : f32
    %cst_3 = arith.constant 5.000000e-01 : f32
    %cst_4 = arith.constant dense<0.000000e+00> : tensor<f32>
    %cst_5 = arith.constant dense_resource<torch_tensor_11_torch.float32> : tensor<11xf32>
    %cst_6 = arith.constant dense_resource<torch_tensor_11_8_torch.float32_1> : tensor<11x8xf32>
    %cst_7 = arith.constant dense_resource<torch_tensor_8_torch.float32_5> : tensor<8xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_8_torch.float32_4> : tensor<8xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_8_torch.float32_3> : tensor<8xf32>
    %cst_10 = arith.constant dense_resource<torch_tensor_8_16_torch.float32> : tensor<8x16xf32>
    %cst_11 = arith.constant dense_resource<torch_tensor_16_torch.float32> : tensor<16xf32>
    %cst_12 = arith.constant dense_resource<torch_tensor_16_8_torch.float32> : tensor<16x8xf32>
    %cst_13 = arith.constant dense_resource<torch_tensor_8_torch.float32_2> : tensor<8xf32>
    %cst_14 = arith.constant dense_resource<torch_tensor_8_torch.float32_1> : tensor<8xf32>
    %cst_15 = arith.constant 1.000000e-05 : f64
    %cst_16 = arith.constant dense_resource<torch_tensor_8_torch.float32> : tensor<8xf32>
    %cst_17 = arith.constant dense_resource<torch_tensor_8_8_torch.float32> : tensor<8x8xf32>
    %cst_18 = arith.constant 0xFFF0000000000000 : f64
    %cst_19 = arith.constant 0.70710678118654757 : f64
    %cst_20 = arith.constant dense_resource<torch_tensor_24_torch.float32> : tensor<24xf32>
    %cst_21 = arith.constant dense_resource<torch_tensor_24_8_torch.float32> : tensor<24x8xf32>
    %cst_22 = arith.constant dense_resource<torch_tensor_11_8_torch.float32> : tensor<11x8xf32>
    %cst_23 = arith.constant 8.000000e+00 : f64
    %cst_24 = arith.constant 8.000000e+00 : f32
    %cst_25 = arith.constant 1.41421354 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x5xi64>
    %0 = arith.index_cast %dim : index to i64
    %1 = tensor.empty(%dim) : tensor<?x5x8xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<?x5xi64>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: i64, %out: f32):
      %131 = arith.index_cast %in : i64 to index
      %132 = linalg.index 2 : index
      %133 = arith.cmpi slt, %131, %c11 : index
      cf.assert %133, "index must be smaller than dim size"
      %134 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %134, "index must be larger or equal to 0"
      %extracted = tensor.extract %cst_22[%131, %132] : tensor<11x8xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x5x8xf32>
    %3 = tensor.empty(%dim) : tensor<5x?x8xf32>
    %transposed = linalg.transpose ins(%2 : tensor<?x5x8xf32>) outs(%3 : tensor<5x?x8xf32>) permutation = [1, 0, 2] 
    %4 = tensor.empty() : tensor<8x24xf32>
    %transposed_26 = linalg.transpose ins(%cst_21 : tensor<24x8xf32>) outs(%4 : tensor<8x24xf32>) permutation = [1, 0] 
    %5 = arith.cmpi sge, %0, %c0_i64 : i64
    cf.assert %5, "unimplemented: dynamic negative broadcast sizes"
    %6 = tensor.empty(%dim) : tensor<5x?x8xf32>
    %7 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel", "parallel", "parallel"]} outs(%6 : tensor<5x?x8xf32>) {
    ^bb0(%out: f32):
      %131 = linalg.index 0 : index
      %132 = linalg.index 1 : index
      %133 = linalg.index 2 : index
      %134 = arith.cmpi eq, %dim, %c1 : index
      %135 = arith.select %134, %c0, %132 : index
      %extracted = tensor.extract %transposed[%131, %135, %133] : tensor<5x?x8xf32>
      linalg.yield %extracted : f32
    } -> tensor<5x?x8xf32>
    %8 = tensor.empty() : tensor<5x8x24xf32>
    %9 = linalg.generic {indexing_maps = [#map2, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%transposed_26 : tensor<8x24xf32>) outs(%8 : tensor<5x8x24xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<5x8x24xf32>
    %10 = tensor.empty(%dim) : tensor<5x?x24xf32>
    %11 = linalg.fill ins(%cst : f32) outs(%10 : tensor<5x?x24xf32>) -> tensor<5x?x24xf32>
    %12 = linalg.batch_matmul ins(%7, %9 : tensor<5x?x8xf32>, tensor<5x8x24xf32>) outs(%11 : tensor<5x?x24xf32>) -> tensor<5x?x24xf32>
    %13 = linalg.generic {indexing_maps = [#map1, #map3, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%12, %cst_20 : tensor<5x?x24xf32>, tensor<24xf32>) outs(%10 : tensor<5x?x24xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<5x?x24xf32>
    %expanded = tensor.expand_shape %13 [[0, 1], [2], [3, 4]] output_shape [1, 5, %dim, 3, 8] : tensor<5x?x24xf32> into tensor<1x5x?x3x8xf32>
    %14 = tensor.empty(%dim) : tensor<3x5x?x1x8xf32>
    %transposed_27 = linalg.transpose ins(%expanded : tensor<1x5x?x3x8xf32>) outs(%14 : tensor<3x5x?x1x8xf32>) permutation = [3, 1, 2, 0, 4] 
    %collapsed = tensor.collapse_shape %transposed_27 [[0], [1], [2, 3], [4]] : tensor<3x5x?x1x8xf32> into tensor<3x5x?x8xf32>
    %extracted_slice = tensor.extract_slice %collapsed[0, 0, 0, 0] [1, 5, %dim, 8] [1, 1, 1, 1] : tensor<3x5x?x8xf32> to tensor<1x5x?x8xf32>
    %extracted_slice_28 = tensor.extract_slice %collapsed[1, 0, 0, 0] [1, 5, %dim, 8] [1, 1, 1, 1] : tensor<3x5x?x8xf32> to tensor<1x5x?x8xf32>
    %extracted_slice_29 = tensor.extract_slice %collapsed[2, 0, 0, 0] [1, 5, %dim, 8] [1, 1, 1, 1] : tensor<3x5x?x8xf32> to tensor<1x5x?x8xf32>
    %collapsed_30 = tensor.collapse_shape %extracted_slice [[0, 1], [2, 3]] : tensor<1x5x?x8xf32> into tensor<5x?xf32>
    %15 = affine.apply #map4()[%dim]
    %16 = arith.divsi %15, %c4 : index
    %expanded_31 = tensor.expand_shape %collapsed_30 [[0], [1, 2]] output_shape [5, %16, 4] : tensor<5x?xf32> into tensor<5x?x4xf32>
    %17 = tensor.empty(%16) : tensor<?x5x4xf32>
    %transposed_32 = linalg.transpose ins(%expanded_31 : tensor<5x?x4xf32>) outs(%17 : tensor<?x5x4xf32>) permutation = [1, 0, 2] 
    %collapsed_33 = tensor.collapse_shape %extracted_slice_28 [[0, 1], [2, 3]] : tensor<1x5x?x8xf32> into tensor<5x?xf32>
    %expanded_34 = tensor.expand_shape %collapsed_33 [[0], [1, 2]] output_shape [5, %16, 4] : tensor<5x?xf32> into tensor<5x?x4xf32>
    %transposed_35 = linalg.transpose ins(%expanded_34 : tensor<5x?x4xf32>) outs(%17 : tensor<?x5x4xf32>) permutation = [1, 0, 2] 
    %collapsed_36 = tensor.collapse_shape %extracted_slice_29 [[0, 1], [2, 3]] : tensor<1x5x?x8xf32> into tensor<5x?xf32>
    %expanded_37 = tensor.expand_shape %collapsed_36 [[0], [1, 2]] output_shape [5, %16, 4] : tensor<5x?xf32> into tensor<5x?x4xf32>
    %transposed_38 = linalg.transpose ins(%expanded_37 : tensor<5x?x4xf32>) outs(%17 : tensor<?x5x4xf32>) permutation = [1, 0, 2] 
    %18 = arith.divsi %16, %c2 : index
    %expanded_39 = tensor.expand_shape %transposed_32 [[0, 1], [2], [3]] output_shape [%18, 2, 5, 4] : tensor<?x5x4xf32> into tensor<?x2x5x4xf32>
    %expanded_40 = tensor.expand_shape %transposed_35 [[0, 1], [2], [3]] output_shape [%18, 2, 5, 4] : tensor<?x5x4xf32> into tensor<?x2x5x4xf32>
    %expanded_41 = tensor.expand_shape %transposed_38 [[0, 1], [2], [3]] output_shape [%18, 2, 5, 4] : tensor<?x5x4xf32> into tensor<?x2x5x4xf32>
    %19 = tensor.empty(%18) : tensor<?x2x5x4xf32>
    %20 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_39 : tensor<?x2x5x4xf32>) outs(%19 : tensor<?x2x5x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.truncf %cst_19 : f64 to f32
      %132 = arith.mulf %in, %131 : f32
      linalg.yield %132 : f32
    } -> tensor<?x2x5x4xf32>
    %21 = tensor.empty(%18) : tensor<?x2x4x5xf32>
    %transposed_42 = linalg.transpose ins(%expanded_40 : tensor<?x2x5x4xf32>) outs(%21 : tensor<?x2x4x5xf32>) permutation = [0, 1, 3, 2] 
    %22 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_42 : tensor<?x2x4x5xf32>) outs(%21 : tensor<?x2x4x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.truncf %cst_19 : f64 to f32
      %132 = arith.mulf %in, %131 : f32
      linalg.yield %132 : f32
    } -> tensor<?x2x4x5xf32>
    cf.assert %5, "unimplemented: dynamic negative broadcast sizes"
    %23 = tensor.empty(%dim) : tensor<?x2x5x4xf32>
    %24 = linalg.generic {indexing_maps = [#map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%23 : tensor<?x2x5x4xf32>) {
    ^bb0(%out: f32):
      %131 = linalg.index 0 : index
      %132 = linalg.index 1 : index
      %133 = linalg.index 2 : index
      %134 = linalg.index 3 : index
      %135 = arith.cmpi eq, %18, %c1 : index
      %136 = arith.select %135, %c0, %131 : index
      %extracted = tensor.extract %20[%136, %132, %133, %134] : tensor<?x2x5x4xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x2x5x4xf32>
    %collapsed_43 = tensor.collapse_shape %24 [[0, 1], [2], [3]] : tensor<?x2x5x4xf32> into tensor<?x5x4xf32>
    cf.assert %5, "unimplemented: dynamic negative broadcast sizes"
    %25 = tensor.empty(%dim) : tensor<?x2x4x5xf32>
    %26 = linalg.generic {indexing_maps = [#map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%25 : tensor<?x2x4x5xf32>) {
    ^bb0(%out: f32):
      %131 = linalg.index 0 : index
      %132 = linalg.index 1 : index
      %133 = linalg.index 2 : index
      %134 = linalg.index 3 : index
      %135 = arith.cmpi eq, %18, %c1 : index
      %136 = arith.select %135, %c0, %131 : index
      %extracted = tensor.extract %22[%136, %132, %133, %134] : tensor<?x2x4x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x2x4x5xf32>
    %collapsed_44 = tensor.collapse_shape %26 [[0, 1], [2], [3]] : tensor<?x2x4x5xf32> into tensor<?x4x5xf32>
    %27 = affine.apply #map6()[%dim]
    %28 = tensor.empty(%27) : tensor<?x5x5xf32>
    %29 = linalg.fill ins(%cst : f32) outs(%28 : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
    %30 = linalg.batch_matmul ins(%collapsed_43, %collapsed_44 : tensor<?x5x4xf32>, tensor<?x4x5xf32>) outs(%29 : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
    %31 = arith.divsi %27, %c2 : index
    %expanded_45 = tensor.expand_shape %30 [[0, 1], [2], [3]] output_shape [%31, 2, 5, 5] : tensor<?x5x5xf32> into tensor<?x2x5x5xf32>
    %32 = tensor.empty(%31) : tensor<?x2x5xi64>
    %33 = linalg.fill ins(%c0_i64 : i64) outs(%32 : tensor<?x2x5xi64>) -> tensor<?x2x5xi64>
    %34 = tensor.empty(%31) : tensor<?x2x5xf32>
    %35 = linalg.fill ins(%cst_0 : f32) outs(%34 : tensor<?x2x5xf32>) -> tensor<?x2x5xf32>
    %36:2 = linalg.generic {indexing_maps = [#map5, #map7, #map7], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%expanded_45 : tensor<?x2x5x5xf32>) outs(%35, %33 : tensor<?x2x5xf32>, tensor<?x2x5xi64>) {
    ^bb0(%in: f32, %out: f32, %out_64: i64):
      %131 = linalg.index 3 : index
      %132 = arith.index_cast %131 : index to i64
      %133 = arith.maximumf %in, %out : f32
      %134 = arith.cmpf ogt, %in, %out : f32
      %135 = arith.select %134, %132, %out_64 : i64
      linalg.yield %133, %135 : f32, i64
    } -> (tensor<?x2x5xf32>, tensor<?x2x5xi64>)
    %expanded_46 = tensor.expand_shape %36#0 [[0], [1], [2, 3]] output_shape [%31, 2, 5, 1] : tensor<?x2x5xf32> into tensor<?x2x5x1xf32>
    %37 = tensor.empty(%31) : tensor<?x2x5x5xf32>
    %38 = linalg.generic {indexing_maps = [#map5, #map8, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_45, %expanded_46 : tensor<?x2x5x5xf32>, tensor<?x2x5x1xf32>) outs(%37 : tensor<?x2x5x5xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.subf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x2x5x5xf32>
    %39 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%38 : tensor<?x2x5x5xf32>) outs(%37 : tensor<?x2x5x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = math.exp %in : f32
      linalg.yield %131 : f32
    } -> tensor<?x2x5x5xf32>
    %40 = tensor.empty(%31) : tensor<?x2x5x1xf32>
    %41 = linalg.fill ins(%cst : f32) outs(%40 : tensor<?x2x5x1xf32>) -> tensor<?x2x5x1xf32>
    %42 = linalg.generic {indexing_maps = [#map5, #map8], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%39 : tensor<?x2x5x5xf32>) outs(%41 : tensor<?x2x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.addf %in, %out : f32
      linalg.yield %131 : f32
    } -> tensor<?x2x5x1xf32>
    %43 = linalg.generic {indexing_maps = [#map5, #map8, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%39, %42 : tensor<?x2x5x5xf32>, tensor<?x2x5x1xf32>) outs(%37 : tensor<?x2x5x5xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.divf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x2x5x5xf32>
    %44 = tensor.empty(%31) : tensor<?x2x5x5xi1>
    %45 = linalg.generic {indexing_maps = [#map5, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_45 : tensor<?x2x5x5xf32>) outs(%44 : tensor<?x2x5x5xi1>) {
    ^bb0(%in: f32, %out: i1):
      %131 = arith.extf %in : f32 to f64
      %132 = arith.cmpf oeq, %131, %cst_18 : f64
      linalg.yield %132 : i1
    } -> tensor<?x2x5x5xi1>
    %46 = tensor.empty(%31) : tensor<?x2x5x1xi1>
    %47 = linalg.fill ins(%true : i1) outs(%46 : tensor<?x2x5x1xi1>) -> tensor<?x2x5x1xi1>
    %48 = linalg.generic {indexing_maps = [#map5, #map8], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%45 : tensor<?x2x5x5xi1>) outs(%47 : tensor<?x2x5x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %131 = arith.andi %in, %out : i1
      linalg.yield %131 : i1
    } -> tensor<?x2x5x1xi1>
    %49 = arith.index_cast %31 : index to i64
    %50 = arith.cmpi sge, %49, %c0_i64 : i64
    cf.assert %50, "negative values not allowed in new dimensions"
    %51 = tensor.empty(%31) : tensor<?x2x5x5xf32>
    %52 = linalg.generic {indexing_maps = [#map9, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%cst_4 : tensor<f32>) outs(%51 : tensor<?x2x5x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<?x2x5x5xf32>
    cf.assert %true, "mismatched size for broadcast"
    %53 = linalg.generic {indexing_maps = [#map8, #map5, #map5, #map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%48, %52, %43 : tensor<?x2x5x1xi1>, tensor<?x2x5x5xf32>, tensor<?x2x5x5xf32>) outs(%37 : tensor<?x2x5x5xf32>) {
    ^bb0(%in: i1, %in_64: f32, %in_65: f32, %out: f32):
      %131 = arith.select %in, %in_64, %in_65 : f32
      linalg.yield %131 : f32
    } -> tensor<?x2x5x5xf32>
    cf.assert %5, "unimplemented: dynamic negative broadcast sizes"
    %54 = tensor.empty(%dim) : tensor<?x2x5x5xf32>
    %55 = linalg.generic {indexing_maps = [#map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%54 : tensor<?x2x5x5xf32>) {
    ^bb0(%out: f32):
      %131 = linalg.index 0 : index
      %132 = linalg.index 1 : index
      %133 = linalg.index 2 : index
      %134 = linalg.index 3 : index
      %135 = arith.cmpi eq, %31, %c1 : index
      %136 = arith.select %135, %c0, %131 : index
      %extracted = tensor.extract %53[%136, %132, %133, %134] : tensor<?x2x5x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x2x5x5xf32>
    %collapsed_47 = tensor.collapse_shape %55 [[0, 1], [2], [3]] : tensor<?x2x5x5xf32> into tensor<?x5x5xf32>
    cf.assert %5, "unimplemented: dynamic negative broadcast sizes"
    %56 = linalg.generic {indexing_maps = [#map5], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%23 : tensor<?x2x5x4xf32>) {
    ^bb0(%out: f32):
      %131 = linalg.index 0 : index
      %132 = linalg.index 1 : index
      %133 = linalg.index 2 : index
      %134 = linalg.index 3 : index
      %135 = arith.cmpi eq, %18, %c1 : index
      %136 = arith.select %135, %c0, %131 : index
      %extracted = tensor.extract %expanded_41[%136, %132, %133, %134] : tensor<?x2x5x4xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x2x5x4xf32>
    %collapsed_48 = tensor.collapse_shape %56 [[0, 1], [2], [3]] : tensor<?x2x5x4xf32> into tensor<?x5x4xf32>
    %57 = tensor.empty(%27) : tensor<?x5x4xf32>
    %58 = linalg.fill ins(%cst : f32) outs(%57 : tensor<?x5x4xf32>) -> tensor<?x5x4xf32>
    %59 = linalg.batch_matmul ins(%collapsed_47, %collapsed_48 : tensor<?x5x5xf32>, tensor<?x5x4xf32>) outs(%58 : tensor<?x5x4xf32>) -> tensor<?x5x4xf32>
    %expanded_49 = tensor.expand_shape %59 [[0, 1], [2], [3]] output_shape [%31, 2, 5, 4] : tensor<?x5x4xf32> into tensor<?x2x5x4xf32>
    %60 = tensor.empty(%31) : tensor<5x?x2x4xf32>
    %transposed_50 = linalg.transpose ins(%expanded_49 : tensor<?x2x5x4xf32>) outs(%60 : tensor<5x?x2x4xf32>) permutation = [2, 0, 1, 3] 
    %collapsed_51 = tensor.collapse_shape %transposed_50 [[0, 1], [2, 3]] : tensor<5x?x2x4xf32> into tensor<?x8xf32>
    %61 = tensor.empty() : tensor<8x8xf32>
    %transposed_52 = linalg.transpose ins(%cst_17 : tensor<8x8xf32>) outs(%61 : tensor<8x8xf32>) permutation = [1, 0] 
    %62 = affine.apply #map10()[%31]
    %63 = tensor.empty(%62) : tensor<?x8xf32>
    %64 = linalg.fill ins(%cst : f32) outs(%63 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %65 = linalg.matmul ins(%collapsed_51, %transposed_52 : tensor<?x8xf32>, tensor<8x8xf32>) outs(%64 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %66 = linalg.generic {indexing_maps = [#map11, #map12, #map11], iterator_types = ["parallel", "parallel"]} ins(%65, %cst_16 : tensor<?x8xf32>, tensor<8xf32>) outs(%63 : tensor<?x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x8xf32>
    %67 = arith.divsi %62, %c5 : index
    %expanded_53 = tensor.expand_shape %66 [[0, 1], [2]] output_shape [5, %67, 8] : tensor<?x8xf32> into tensor<5x?x8xf32>
    %68 = tensor.empty(%67) : tensor<?x5x8xf32>
    %transposed_54 = linalg.transpose ins(%expanded_53 : tensor<5x?x8xf32>) outs(%68 : tensor<?x5x8xf32>) permutation = [1, 0, 2] 
    %69 = arith.cmpi eq, %dim, %67 : index
    cf.assert %69, "mismatched size for broadcast"
    %70 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%2, %transposed_54 : tensor<?x5x8xf32>, tensor<?x5x8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %71 = tensor.empty(%dim) : tensor<?x5x8xf64>
    %72 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%70 : tensor<?x5x8xf32>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f32, %out: f64):
      %131 = arith.extf %in : f32 to f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %73 = tensor.empty(%dim) : tensor<?x5x1xf64>
    %74 = linalg.fill ins(%cst_1 : f64) outs(%73 : tensor<?x5x1xf64>) -> tensor<?x5x1xf64>
    %75 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%72 : tensor<?x5x8xf64>) outs(%74 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.addf %in, %out : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %76 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%75 : tensor<?x5x1xf64>) outs(%73 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.divf %in, %cst_23 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %77 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%72, %76 : tensor<?x5x8xf64>, tensor<?x5x1xf64>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_64: f64, %out: f64):
      %131 = arith.subf %in, %in_64 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %78 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%77, %77 : tensor<?x5x8xf64>, tensor<?x5x8xf64>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_64: f64, %out: f64):
      %131 = arith.mulf %in, %in_64 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %79 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%78 : tensor<?x5x8xf64>) outs(%74 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.addf %in, %out : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %80 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%79 : tensor<?x5x1xf64>) outs(%73 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.divf %in, %cst_23 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %81 = tensor.empty(%dim) : tensor<?x5x1xf32>
    %82 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%80 : tensor<?x5x1xf64>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %131 = arith.truncf %in : f64 to f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %83 = linalg.fill ins(%cst : f32) outs(%81 : tensor<?x5x1xf32>) -> tensor<?x5x1xf32>
    %84 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%70 : tensor<?x5x8xf32>) outs(%83 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.addf %in, %out : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %85 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%84 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.divf %in, %cst_24 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %86 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%82 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.truncf %cst_15 : f64 to f32
      %132 = arith.addf %in, %131 : f32
      linalg.yield %132 : f32
    } -> tensor<?x5x1xf32>
    %87 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%86 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = math.rsqrt %in : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %88 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%70, %85 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.subf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %89 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%88, %87 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.mulf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %90 = linalg.generic {indexing_maps = [#map1, #map3, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%89, %cst_14 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.mulf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %91 = linalg.generic {indexing_maps = [#map1, #map3, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%90, %cst_13 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %collapsed_55 = tensor.collapse_shape %91 [[0, 1], [2]] : tensor<?x5x8xf32> into tensor<?x8xf32>
    %92 = tensor.empty() : tensor<8x16xf32>
    %transposed_56 = linalg.transpose ins(%cst_12 : tensor<16x8xf32>) outs(%92 : tensor<8x16xf32>) permutation = [1, 0] 
    %93 = affine.apply #map10()[%dim]
    %94 = tensor.empty(%93) : tensor<?x16xf32>
    %95 = linalg.fill ins(%cst : f32) outs(%94 : tensor<?x16xf32>) -> tensor<?x16xf32>
    %96 = linalg.matmul ins(%collapsed_55, %transposed_56 : tensor<?x8xf32>, tensor<8x16xf32>) outs(%95 : tensor<?x16xf32>) -> tensor<?x16xf32>
    %97 = linalg.generic {indexing_maps = [#map11, #map12, #map11], iterator_types = ["parallel", "parallel"]} ins(%96, %cst_11 : tensor<?x16xf32>, tensor<16xf32>) outs(%94 : tensor<?x16xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x16xf32>
    %98 = arith.divsi %93, %c5 : index
    %expanded_57 = tensor.expand_shape %97 [[0, 1], [2]] output_shape [%98, 5, 16] : tensor<?x16xf32> into tensor<?x5x16xf32>
    %99 = tensor.empty(%98) : tensor<?x5x16xf32>
    %100 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_57 : tensor<?x5x16xf32>) outs(%99 : tensor<?x5x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.divf %in, %cst_25 : f32
      %132 = math.erf %131 : f32
      %133 = arith.addf %132, %cst_2 : f32
      %134 = arith.mulf %133, %cst_3 : f32
      %135 = arith.mulf %in, %134 : f32
      linalg.yield %135 : f32
    } -> tensor<?x5x16xf32>
    %collapsed_58 = tensor.collapse_shape %100 [[0, 1], [2]] : tensor<?x5x16xf32> into tensor<?x16xf32>
    %101 = tensor.empty() : tensor<16x8xf32>
    %transposed_59 = linalg.transpose ins(%cst_10 : tensor<8x16xf32>) outs(%101 : tensor<16x8xf32>) permutation = [1, 0] 
    %102 = affine.apply #map10()[%98]
    %103 = tensor.empty(%102) : tensor<?x8xf32>
    %104 = linalg.fill ins(%cst : f32) outs(%103 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %105 = linalg.matmul ins(%collapsed_58, %transposed_59 : tensor<?x16xf32>, tensor<16x8xf32>) outs(%104 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %106 = linalg.generic {indexing_maps = [#map11, #map12, #map11], iterator_types = ["parallel", "parallel"]} ins(%105, %cst_9 : tensor<?x8xf32>, tensor<8xf32>) outs(%103 : tensor<?x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x8xf32>
    %107 = arith.divsi %102, %c5 : index
    %expanded_60 = tensor.expand_shape %106 [[0, 1], [2]] output_shape [%107, 5, 8] : tensor<?x8xf32> into tensor<?x5x8xf32>
    %108 = arith.cmpi eq, %dim, %107 : index
    cf.assert %108, "mismatched size for broadcast"
    %109 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%91, %expanded_60 : tensor<?x5x8xf32>, tensor<?x5x8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %110 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%109 : tensor<?x5x8xf32>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f32, %out: f64):
      %131 = arith.extf %in : f32 to f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %111 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%110 : tensor<?x5x8xf64>) outs(%74 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.addf %in, %out : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %112 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%111 : tensor<?x5x1xf64>) outs(%73 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.divf %in, %cst_23 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %113 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%110, %112 : tensor<?x5x8xf64>, tensor<?x5x1xf64>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_64: f64, %out: f64):
      %131 = arith.subf %in, %in_64 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %114 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%113, %113 : tensor<?x5x8xf64>, tensor<?x5x8xf64>) outs(%71 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_64: f64, %out: f64):
      %131 = arith.mulf %in, %in_64 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x8xf64>
    %115 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%114 : tensor<?x5x8xf64>) outs(%74 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.addf %in, %out : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %116 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%115 : tensor<?x5x1xf64>) outs(%73 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %131 = arith.divf %in, %cst_23 : f64
      linalg.yield %131 : f64
    } -> tensor<?x5x1xf64>
    %117 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%116 : tensor<?x5x1xf64>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %131 = arith.truncf %in : f64 to f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %118 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%109 : tensor<?x5x8xf32>) outs(%83 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.addf %in, %out : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %119 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%118 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.divf %in, %cst_24 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %120 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%117 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = arith.truncf %cst_15 : f64 to f32
      %132 = arith.addf %in, %131 : f32
      linalg.yield %132 : f32
    } -> tensor<?x5x1xf32>
    %121 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%120 : tensor<?x5x1xf32>) outs(%81 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %131 = math.rsqrt %in : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x1xf32>
    %122 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%109, %119 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.subf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %123 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%122, %121 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.mulf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %124 = linalg.generic {indexing_maps = [#map1, #map3, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%123, %cst_8 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.mulf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %125 = linalg.generic {indexing_maps = [#map1, #map3, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%124, %cst_7 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x5x8xf32>
    %collapsed_61 = tensor.collapse_shape %125 [[0, 1], [2]] : tensor<?x5x8xf32> into tensor<?x8xf32>
    %126 = tensor.empty() : tensor<8x11xf32>
    %transposed_62 = linalg.transpose ins(%cst_6 : tensor<11x8xf32>) outs(%126 : tensor<8x11xf32>) permutation = [1, 0] 
    %127 = tensor.empty(%93) : tensor<?x11xf32>
    %128 = linalg.fill ins(%cst : f32) outs(%127 : tensor<?x11xf32>) -> tensor<?x11xf32>
    %129 = linalg.matmul ins(%collapsed_61, %transposed_62 : tensor<?x8xf32>, tensor<8x11xf32>) outs(%128 : tensor<?x11xf32>) -> tensor<?x11xf32>
    %130 = linalg.generic {indexing_maps = [#map11, #map12, #map11], iterator_types = ["parallel", "parallel"]} ins(%129, %cst_5 : tensor<?x11xf32>, tensor<11xf32>) outs(%127 : tensor<?x11xf32>) {
    ^bb0(%in: f32, %in_64: f32, %out: f32):
      %131 = arith.addf %in, %in_64 : f32
      linalg.yield %131 : f32
    } -> tensor<?x11xf32>
    %expanded_63 = tensor.expand_shape %130 [[0, 1], [2]] output_shape [%98, 5, 11] : tensor<?x11xf32> into tensor<?x5x11xf32>
    return %expanded_63 : tensor<?x5x11xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_11_torch.float32: "0x040000000EB6D3BD4A57B0BE7584963C3D0F803DFAEE9CB998D3E93DA8C2AB3E4785C03D498804BEEEFE14BE65A267BE",
      torch_tensor_11_8_torch.float32_1: "0x04000000F771A63D5171523D847229BEDA1EFC3DDCE8A1BE5DEAA43DC78365BE23981CBD44463A3DEA379A3E6ABC2CBE5EEF673EF2F637BD35F12BBEAFA19DBEAC16A6BE11C9B03EA595B4BDCEAA903C694EC43DDF16763ECD7E9A3E4ECF923E3A1D86BECB0468BD5E3B56BEF7D94EBE9AC1AB3DD7E9A93EEB0391BE801B5B3E7BB43BBE19088DBD19B08F3EC9C3A3BDE1DC033DAA137DBE4F179A3EE5333BBD546584BE6F04D43D38B580BEE2A38FBED570B03C20858F3EFEE6CCBD4D662A3EC38D9B3E4820703E50E93DBE1BBF1EBD2FDBE3BDD28F91BE502D19398E34883EF982983E251D073D6374A43D00BC1CBE1DA4883EBAA516BEBD7D7BBEA3015F3D2D00593E9C34A3BEB6A2A33E8F3C023E1FA67DBEC0F89BBD7A0C9D3E62E28ABE9DA1D3BDAC7BED3D9D969EBE0D78463E58753C3ED389603E14D166BEA24BB43E439A56BE0CB8B43EF7B8ADBE6548A1BEE15C5E3ED459173D0A16A73C617B48BEC8DD17BE",
      torch_tensor_8_torch.float32_5: "0x040000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_8_torch.float32_4: "0x040000000000803F0000803F0000803F0000803F0000803F0000803F0000803F0000803F",
      torch_tensor_8_torch.float32_3: "0x0400000088ABCD3D0AEB1DBEAEC2243EC078723E30B5B13CCC1D6FBE9CB5333EC0CF3DBE",
      torch_tensor_8_16_torch.float32: "0x040000007C8AAEBDCAD2003E8EAA25BE2E63713E281364BD18DF37BD4297483EE6AA003E6A1E593EEE14143E34519BBD54D929BEA06098BC0EE0533E5CD6ABBD1E686DBE24E2D13D6C35793E00C291BD5AF953BE103568BE904E803DF0129BBCD84601BEA8FB4E3DC06FC23D069A4B3EFCC0463EB04619BD7EBB61BED85367BE48066F3E1055E23D402FDF3D207F5DBE5E0F6D3E1485723EDA21673E30F557BE8830C1BD4A1130BE566C723E04FFDBBD84C1E9BD281F063EE8D8ECBDDC2BFCBD4024B3BC50DAC4BC226B47BE466B553EB4DAE1BD309DB53D24AA5E3EE21A013E50FA103DC4D1593E08A7093D54E1ECBD062D723E605C723D38C679BE18C391BDFE602EBEE272603E001C29BDB25969BE80BE80BC74C5203E9004853D8CE5A13D5034BE3C18E2BE3DE87F79BD78ACCBBD0E496FBEB0DA40BEF0E6DD3DBE9417BEE0E8123D106DA33DA001913C40FA25BEF0D1743E26DD14BE668F523E6EA64BBE585276BD8A410B3E7C31D1BD0E0D573E062B30BE44FB56BEE0DEE6BDB087253DA8B66B3EE46DF4BD0C1BB73DAC5C80BD28115EBDD83C3C3E7A6546BE6086D93CA8BE703EC8B50CBDA6C4463E84AC9DBD00124E3EF6A277BE289513BDA8DC33BD78EEA53D24DFC83DA68F443EC88F18BD606D22BCCA4F2F3E90888ABD106B603EAA722ABE209DDDBC00005CBCA075E43D66052F3ED04E22BD4E1754BE28B1FD3DCC27993D",
      torch_tensor_16_torch.float32: "0x040000004FC474BE077D863C188205BEABA2B13E97BEABBE4589ADBEAC5FB23EE80E65BE91D28A3D1AF8F9BC2E8898BD98B8A1BDD70D663E4F6F8A3C393EB0BEB3BB55BE",
      torch_tensor_16_8_torch.float32: "0x04000000DC960A3D7B69A73EC5119B3C83895FBEBF72943CC8972D3EF395333EC770A5BE739181BD068686BE077A1ABEAD70023E1C8C80BE5A94063E2FA5993ED3F6BD3C584B71BE88B601BECD1C9E3D8AFE89BE53DD333E8A57A4BE3F03AEBEADE3AFBE85E392BD5C72733EBC54ABBE0076963EE1D210BE1C12D43D8514843C853AA3BEE51F963EF6EF423EB4EEB33E06E8363E72F86EBE6713973E17A99B3C48AF2B3E862591BE8B43D0BD23BDB1BEE8020DBEBE349C3D24218EBE58CFE63D4658423ECCBD493DEA3B72BE0D598CBED063DFBD7AEB1E3E8C8EB23EC82E503E5D1323BD99DFFD3D6397B1BEDD9B9ABE1CEE283E6F104DBEDC2C2E3E22937FBE5B5233BE881A95BE30ED3C3E538F13BD0C508B3E3F0E603ED754483EA1443A3C68DEDFBDF56F9DBDEB75403D4D77333E00A47DBEEFEC973E3D751DBD32AF97BE44E243BE4B2BA03E0F8CA53EAEACA7BE63587F3E6370353E214C563EF83C993EF01E43BE64A5E43D8328143EC6F5D5BD9450F23DA653D0BDA2D55F3E0AE6C8BD6AF706BE2849B63DAE69003EBFE130BEB403003D79D0513E2E1610BD7E5CDC3D55A3AEBDF1C9FD3D1D2183BEA0E354BE74C437BED65BA63E73D6C2BD4B0E7DBAF7672FBEB6B5B43ED2CBB03EB98588BE36BF92BE1D3689BE6C7DDFBAF591B8BD89F86CBE6ADA01BEF1CC883D6F293DBE6171A03DDD0AA6BD406E2FBE97F4463D3AD8943E",
      torch_tensor_8_torch.float32_2: "0x040000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_8_torch.float32_1: "0x040000000000803F0000803F0000803F0000803F0000803F0000803F0000803F0000803F",
      torch_tensor_8_torch.float32: "0x040000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_8_8_torch.float32: "0x04000000A4BB433EB094AEBE4ED5613E3BA68DBED01399BDF9CB12BEE6778BBDD42A8EBD0C70A2BE884C9CBE439B62BD88D2953B0F7724BE3361083E8FEDA2BEC476C3BC22319F3E34AC13BE0576A33E191D033EE55CA3BE970F653EEA1B27BDD59D21BEB1C0903EE64792BEE6641B3D619997BDA844813E4A1FCA3D26F62D3EE2B6FF3D4E1FAEBD044798BDB72C95BE252B443EB3B98F3E42B7773ECD5F7FBED22C813CA2367FBEEB4B47BE40F652BE2773F73D5DBE57BEEDC1FCBB42AF733CE360693E0ED688BE428B78BED03852BE28677D3EE62302BE11B0983E79EA023EC25F373D487B2CBB01238FBDD6B1353DD656A5BD4ACE22BB43C6383D21988DBE7FC13DBE",
      torch_tensor_24_torch.float32: "0x04000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_24_8_torch.float32: "0x0400000018EA9DBED1BBFBBD06C514BE4C5383BDF2339B3BA5DCB63EA96A5D3DCC93C63E419E873ED5298CBE74DE463E7BB89CBE1BED3BBE5C6A023EA968123ED353A63E36BD0EBE6BB7353A7D46643E2168D6BE5F49A03EAD54B7BE328FC33BC7C596BD888769BED36B6A3D7754B73EAE9D01BE9B9F83BE07FD23BE75BDDBBE7D26483E8AF354BE75F393BE3D727FBE3AF07E3ECCD06A3E5929AA3E4FD5203E541414BE42D1F7BDC0FE023E453FB63EE11DF13D86CB51BE466F50BEE39CD1BEF197BF3DC5D478BE22AAC5BEDC67C23EE1F98FBE0EC549BDBA10FE3DAC04623CF82D95BEFA34B3BE15B7B03E3068903D0AEEB73EB9A514BE7B9B023ED7CACABDF4BF9DBCD10687BEC1F5153E86300C3E575912BC0B72C7BDFEA988BE3451993E6A0AA5BED1A5353EB41815BEC1ED55BEA04F9F3D6F5466BE4953CC3D0B27AE3D9D9CA4BE0FA7933DF0DB3C3E71832F3ECF425FBDBCBFB5BE93B488BD7AFF193ED0C921BEE34E283E44A5933E4E8667BED7ED8B3BF758373E34030B3D3427143DBB765D3D794AAEBEBC620B3DB585993E78C7C73E4C4E823EA4AB6D3D91134F3E1FB557BEE8B8B7BE8BA5BEBE2E2CDD3E01BC8C3E8D3F99BE9B7A2D3E2C6CA73EFB9DDD3E04DBC13ECEC3AB3E354FCBBDFA9B1BBE5107B63EA279783E796A85BE7A50C73E253C563E3FB7713E38F58ABEF56CFE3DEF701BBE8C3AAD3EB7929FBD849F2C3E4F849D3D9CA73C3E65AE16BE0B31583E4EDA9ABE5C4AC83D8A0096BEC5B7DABE1B0AB2BE0A07AF3EDEE56F3E3901D03E4F9CB13E8BFDC5BEF34B97BE064B8FBD13FB8FBE0EF3993EDB9BA7BE835658BE542FD6BEC1BD7BBE6658B63E6A85B53EF9B39E3EBB2EAB3E8722C53E4714E3BD6019433E8185C53ECBAF123E78A1DD3E4DFA653E2CD2893E33301BBE07C2543EF1CC4B3D1DC9D3BDA7F379BE49CD78BE8898AABEEBD5943E7F9D9D3E47DC49BDCF4B80BEE65AAB3EBBC68D3E1FD7033DDF5851BE55C1CB3E8B53353EEF4DA8BE0B30D43EE65AA83EF89D21BE1B43793E17F07BBED0F98ABD733FBC3EA291923CC3CA9CBE573314BE64B8F0BD5817ABBD",
      torch_tensor_11_8_torch.float32: "0x04000000F415873FAA1C363E10DD6BBE0894C8BE5D150B3F1752CABE5275523E9F91E6BE75AFC23FAD455A40D9FDC3BF23F89DBFC2ECE83FFC300DBF48A4A9BF3014413E392F8E3F981AA53FCE34BDBF8B4D2440C23CF2BE4FCDAB3EE82AC13FC23E0540D6ACF5BE42D6FFBED09288BF57B68E3F2C0C10BEDE454E3F10BDA73EB5BD42BFD69B56BF25C9693A5F86573F47D1CCBE170D853FD85FB73ECA8558BB1BD108BF31DBF0BF90AE4BBDDCC185BF3DDD74BFB458093D3CC8353F4A84C4BFAE4AD3BEE16AB03E0D16053FAD4027C01326D9BF37B869BE43568F3E0602963D38818E3F190FAD3E59A7E83E0FF4E93EFA885DBFCC03483F12426DBFCC5E533EAEB9AABE555495BD55350BBD9967763F2EC6B23EEFE46BBF812C66BD0D9733BF27B2843FEDD33A3F6A33ECBF9EF6CCBCE047AF3FAB0C2A40C9307C3FBDEF84BEB25AF23D8B4692BF25F3193DCB8F2C40812D9E3FE5F60A3F2889063FD4CF443E13AC45BF"
    }
  }
#-}
