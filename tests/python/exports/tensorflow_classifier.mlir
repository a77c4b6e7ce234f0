module {
  func.func @main(%arg0: tensor<?x6x6x2xf32>, %arg1: tensor<?xi32>) -> tensor<?x5xf32> {
    %cst = stablehlo.constant dense<9.000000e+00> : tensor<f32>
    %cst_0 = stablehlo.constant dense<-0.000000e+00> : tensor<f32>
    %cst_1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %vars.__sm_node1__filters = ml_program.global_load @vars.__sm_node1__filters : tensor<3x3x2x8xf32>
    %vars.__sm_node3__table = ml_program.global_load @vars.__sm_node3__table : tensor<9x5xf32>
    %vars.__sm_node2__weights = ml_program.global_load @vars.__sm_node2__weights : tensor<8x5xf32>
    %0 = "stablehlo.torch_index_select"(%vars.__sm_node3__table, %arg1) <{batch_dims = 0 : i64, dim = 0 : i64}> : (tensor<9x5xf32>, tensor<?xi32>) -> tensor<?x5xf32>
    %1 = stablehlo.convolution(%arg0, %vars.__sm_node1__filters) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], rhs_dilate = [1, 1]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<?x6x6x2xf32>, tensor<3x3x2x8xf32>) -> tensor<?x6x6x8xf32>
    %2 = shape.shape_of %1 : tensor<?x6x6x8xf32> -> tensor<4xindex>
    %3 = shape.shape_of %0 : tensor<?x5xf32> -> tensor<2xindex>
    %4 = stablehlo.dynamic_broadcast_in_dim %cst_2, %2, dims = [] : (tensor<f32>, tensor<4xindex>) -> tensor<?x6x6x8xf32>
    %5 = stablehlo.maximum %1, %4 : tensor<?x6x6x8xf32>
    %6 = "stablehlo.reduce_window"(%5, %cst_1) <{window_dimensions = array<i64: 1, 2, 2, 1>, window_strides = array<i64: 1, 2, 2, 1>}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %26 = stablehlo.maximum %arg2, %arg3 : tensor<f32>
      stablehlo.return %26 : tensor<f32>
    }) : (tensor<?x6x6x8xf32>, tensor<f32>) -> tensor<?x3x3x8xf32>
    %7 = stablehlo.reduce(%6 init: %cst_0) applies stablehlo.add across dimensions = [1, 2] : (tensor<?x3x3x8xf32>, tensor<f32>) -> tensor<?x8xf32>
    %8 = shape.shape_of %7 : tensor<?x8xf32> -> tensor<2xindex>
    %9 = stablehlo.dynamic_broadcast_in_dim %cst, %8, dims = [] : (tensor<f32>, tensor<2xindex>) -> tensor<?x8xf32>
    %10 = stablehlo.divide %7, %9 : tensor<?x8xf32>
    %11 = stablehlo.dot %10, %vars.__sm_node2__weights, precision = [DEFAULT, DEFAULT] : (tensor<?x8xf32>, tensor<8x5xf32>) -> tensor<?x5xf32>
    %12 = shape.shape_of %11 : tensor<?x5xf32> -> tensor<2xindex>
    %13 = shape.cstr_broadcastable %12, %3 : tensor<2xindex>, tensor<2xindex>
    %14 = shape.assuming %13 -> (tensor<?x5xf32>) {
      %26 = shape.shape_of %11 : tensor<?x5xf32> -> tensor<2xindex>
      %27 = shape.shape_of %0 : tensor<?x5xf32> -> tensor<2xindex>
      %28 = shape.broadcast %26, %27 : tensor<2xindex>, tensor<2xindex> -> tensor<2xindex>
      %29 = stablehlo.dynamic_broadcast_in_dim %11, %28, dims = [0, 1] : (tensor<?x5xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %30 = stablehlo.dynamic_broadcast_in_dim %0, %28, dims = [0, 1] : (tensor<?x5xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %31 = stablehlo.add %29, %30 : tensor<?x5xf32>
      shape.assuming_yield %31 : tensor<?x5xf32>
    }
    %15 = shape.shape_of %14 : tensor<?x5xf32> -> tensor<2xindex>
    %16 = stablehlo.reduce(%14 init: %cst_1) applies stablehlo.maximum across dimensions = [1] : (tensor<?x5xf32>, tensor<f32>) -> tensor<?xf32>
    %dim = tensor.dim %16, %c0 : tensor<?xf32>
    %from_elements = tensor.from_elements %dim, %c1 : tensor<2xindex>
    %17 = stablehlo.dynamic_reshape %16, %from_elements : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x1xf32>
    %18 = shape.cstr_broadcastable %15, %from_elements : tensor<2xindex>, tensor<2xindex>
    %19 = shape.assuming %18 -> (tensor<?x5xf32>) {
      %26 = shape.shape_of %14 : tensor<?x5xf32> -> tensor<2xindex>
      %27 = shape.broadcast %26, %from_elements : tensor<2xindex>, tensor<2xindex> -> tensor<2xindex>
      %28 = stablehlo.dynamic_broadcast_in_dim %14, %27, dims = [0, 1] : (tensor<?x5xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %29 = stablehlo.dynamic_broadcast_in_dim %17, %27, dims = [0, 1] : (tensor<?x1xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %30 = stablehlo.subtract %28, %29 : tensor<?x5xf32>
      shape.assuming_yield %30 : tensor<?x5xf32>
    }
    %20 = stablehlo.exponential %19 : tensor<?x5xf32>
    %21 = stablehlo.reduce(%20 init: %cst_0) applies stablehlo.add across dimensions = [1] : (tensor<?x5xf32>, tensor<f32>) -> tensor<?xf32>
    %dim_3 = tensor.dim %21, %c0 : tensor<?xf32>
    %from_elements_4 = tensor.from_elements %dim_3, %c1 : tensor<2xindex>
    %22 = stablehlo.dynamic_reshape %21, %from_elements_4 : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x1xf32>
    %23 = shape.shape_of %20 : tensor<?x5xf32> -> tensor<2xindex>
    %24 = shape.cstr_broadcastable %23, %from_elements_4 : tensor<2xindex>, tensor<2xindex>
    %25 = shape.assuming %24 -> (tensor<?x5xf32>) {
      %26 = shape.shape_of %20 : tensor<?x5xf32> -> tensor<2xindex>
      %27 = shape.broadcast %26, %from_elements_4 : tensor<2xindex>, tensor<2xindex> -> tensor<2xindex>
      %28 = stablehlo.dynamic_broadcast_in_dim %20, %27, dims = [0, 1] : (tensor<?x5xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %29 = stablehlo.dynamic_broadcast_in_dim %22, %27, dims = [0, 1] : (tensor<?x1xf32>, tensor<2xindex>) -> tensor<?x5xf32>
      %30 = stablehlo.divide %28, %29 : tensor<?x5xf32>
      shape.assuming_yield %30 : tensor<?x5xf32>
    }
    return %25 : tensor<?x5xf32>
  }
  ml_program.global public @vars.__sm_node1__filters(dense<"0x3997CE3E1AC51C3FD79593BE6130ABBDD331FABD66CAACBE3E49D13D4D6941BE63119C3E33A0A43EB40FD23D1002BB3EE0EBD9BEB3F5F93DE1AB32BD41E4B0BD513A5D3EA452263E2CE7983C175D14BE5D0329BE5A761E3F921ED0BE4209F7BD300B043E4935FFBDD9EF893C81B284BB3B3E523EDEDA3A3BDC51163E7B941DBFAA06B8BCB2796FBED85ABFBD8129E7BE958111BE650B253D1DCA2A3E90195A3E27FC373ECA1095BD92A41A3E5DD318BF2AC0B1BE4A85073D3DB31B3F8AE53EBE633CE0BD470DE13D4F220EBE9B5AEDBD0923B3BE5F3E46BEE970AE3E70973B3E99D010BE1EF5EC3C116C133EE485503DD2F2753E676554BE716B023F904F3D3EDC12913E8C7974BB02EBBE3DC73F9C3E18BC5BBE0CFBF33DDD4C693E842FAFBE344DB1BE78D9F2BE4145B83D781A653E80E5113D13FEEE3E5FDB853E1893D43C1E83B13EF3F2973DE95804BF8C9D4ABD5679953E538F923EEF4D24BE6F7FAFBE93C311BE9999DFBC43779F3E857029BDBF0DA5BDB834DABE1B5A07BFF43917BFBEB390BED1F4D13E3E5887BEE896753C22F6F53C6B33DA3CA0E9F53E868BC4BD8981853E168FE7BECE2E883EBF46AFBE5748FDBD1F4C2B3E007F8D3DBDC09FBEE9ECC73E473E993E786446BE215C843DBF8C1DBFC2D8CC3D3D7D013EFF056A3D4F6665BE69CB51BC0B7BBBBEAD0C113F02D0A0BEFDF5413EA11A84BD60329B3E537010BEF313A13E9DAA0D3E3254ED3C5217043E1EBA5E3DF3ADBA3D4904033DDD6604BBAB039F3D194FBFBDFDD523BEA9C37FBDA9DD023E4AAAFC3ECE4BC73E"> : tensor<3x3x2x8xf32>) : tensor<3x3x2x8xf32>
  ml_program.global public @vars.__sm_node3__table(dense<[[2.24849248, 0.902792751, 0.0197296012, 0.236342177, -1.06893814], [-1.58337224, -0.0597800426, -0.0695644394, -1.44213355, 1.24245894], [-1.45749497, 1.51711667, 0.694489479, 0.267740607, -1.15519285], [0.380425781, 1.2987982, -0.855423927, -1.44800043, -0.890786468], [1.01856267, 0.383304745, 0.889274597, -1.31609619, 2.17362332], [0.480883181, -0.901453912, 0.461557209, -0.0456159301, 1.21228361], [-2.15408397, -1.63284767, -0.0600044131, 1.52586651, 3.930860e-02], [-0.472660422, -0.294823915, 0.271580964, -1.39378238, 1.05658031], [0.175708696, 2.80135036, -3.21681309, 0.293394089, 0.533392668]]> : tensor<9x5xf32>) : tensor<9x5xf32>
  ml_program.global public @vars.__sm_node2__weights(dense<[[-1.1745497, -0.683057963, -0.22088325, 1.9310919, -0.511352897], [-0.557739139, -0.712474167, 0.261824518, 0.724062442, 1.56302774], [-1.12303114, 0.264444828, 1.82835162, -0.855597198, 2.39040589], [-1.62026668, -0.322123528, -1.17185783, 0.394665956, 0.150963649], [0.548358738, -0.367445767, -0.511679113, 0.162324965, -0.906402885], [0.194151089, -0.304671615, 0.211975187, -0.448969156, 1.17872751], [0.135295197, 0.872608602, -0.292501599, -0.796078145, -0.433448732], [-1.0307914, -0.00822584424, 0.810417711, -1.16747761, -0.829876601]]> : tensor<8x5xf32>) : tensor<8x5xf32>
}
