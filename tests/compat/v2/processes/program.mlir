!T = tensor<2x3xf32>
module attributes {mhlo.num_partitions = 2 : i32, tegula.partitioned} {
  func.func @main(%x: !T {mhlo.sharding = "{devices=[2,1]<=[2]}"}) -> (!T, !T {mhlo.sharding = "{devices=[2,1]<=[2]}"}, !T, !T {mhlo.sharding = "{devices=[2,1]<=[2]}"}) {
    %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids} : (!T) -> !T
    %mixed = "stablehlo.all_to_all"(%x) {split_dimension = 0, concat_dimension = 0,
      split_count = 2, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!T) -> !T
    %first = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!T) -> !T
    %moved = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!T) -> !T
    %id = stablehlo.partition_id : tensor<ui32>
    %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
    %ranks = stablehlo.broadcast_in_dim %rank, dims = [] : (tensor<f32>) -> !T
    %marked = stablehlo.add %moved, %ranks : !T
    return %sum, %mixed, %first, %marked : !T, !T, !T, !T
  }
}
