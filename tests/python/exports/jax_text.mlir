module @jit_model attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<3x16xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<3x4xf32>, %arg3: tensor<4x5xi8>, %arg4: tensor<3x5xf32>, %arg5: tensor<4x5xi32>) -> (tensor<3x5xf32> {jax.result_info = "result[0]"}, tensor<3x3xf32> {jax.result_info = "result[1]"}, tensor<3x16xf32> {jax.result_info = "result[2]"}, tensor<3x16xf32> {jax.result_info = "result[3]"}, tensor<3x16xf32> {jax.result_info = "result[4]"}, tensor<3x16xf32> {jax.result_info = "result[5]"}, tensor<3x16xf32> {jax.result_info = "result[6]"}) {
    %0 = stablehlo.convert %arg0 : tensor<3x16xf32>
    %1 = stablehlo.convert %arg3 : (tensor<4x5xi8>) -> tensor<4x5xf32>
    %2 = stablehlo.dot_general %0, %1, [%arg1, %arg2, %arg4, %arg5], contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] {block_scaling_config = #stablehlo.block_scaling_config<lhs = <scale_idx = 2, zero_idx = 3, strides = [0, 4], steps = [0, 2]>, rhs = <scale_idx = 4, block_sizes = [3, 1]>>, sparsity_config = #stablehlo.sparsity_config<rhs = <num_non_zero = 1, block_size = 4, dimension = 0, stride = 2, idx = 5>>} : (tensor<3x16xf32>, tensor<4x5xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x5xf32>, tensor<4x5xi32>) -> tensor<3x5xf32>
    %3 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<3x16xf32>) -> tensor<16x3xf32>
    %4 = stablehlo.dot_general %arg0, %3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<3x16xf32>, tensor<16x3xf32>) -> tensor<3x3xf32>
    %5 = stablehlo.fma %arg0, %arg0, %arg0 : tensor<3x16xf32>
    %6 = stablehlo.exp2 %arg0 : tensor<3x16xf32>
    %7 = stablehlo.log2 %arg0 : tensor<3x16xf32>
    %8 = stablehlo.custom_call @cpu_lgamma_ffi(%arg0) {backend_config = "", mhlo.backend_config = {}, mhlo.frontend_attributes = {num_batch_dims = "2"}, operand_layouts = [dense<[1, 0]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : tensor<2xindex>], sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([i, j]) {i=3, j=16}, custom>} : (tensor<3x16xf32>) -> tensor<3x16xf32>
    %9 = stablehlo.custom_call @cpu_digamma_ffi(%arg0) {backend_config = "", mhlo.backend_config = {}, mhlo.frontend_attributes = {num_batch_dims = "2"}, operand_layouts = [dense<[1, 0]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : tensor<2xindex>], sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([i, j]) {i=3, j=16}, custom>} : (tensor<3x16xf32>) -> tensor<3x16xf32>
    return %2, %4, %5, %6, %7, %8, %9 : tensor<3x5xf32>, tensor<3x3xf32>, tensor<3x16xf32>, tensor<3x16xf32>, tensor<3x16xf32>, tensor<3x16xf32>, tensor<3x16xf32>
  }
}
