// RUN: split-file %s %t
// RUN: tegula compile %t/early.mlir --compile-to=planned | FileCheck %t/early.mlir
// RUN: tegula compile %t/late.mlir --compile-to=planned | FileCheck %t/late.mlir
// RUN: tegula compile %t/relay.mlir --compile-to=planned | FileCheck %t/relay.mlir
// RUN: tegula compile %t/ring.mlir --compile-to=planned | FileCheck %t/ring.mlir
// RUN: tegula compile %t/weights.mlir --compile-to=planned | FileCheck %t/weights.mlir
// RUN: tegula compile %t/weights.mlir --compile-to=planned --memory-budget=64MiB \
// RUN:   | FileCheck %t/weights.mlir --check-prefix=BUDGET
// RUN: not tegula compile %t/written.mlir --compile-from=planned -o %t/out 2>&1 | FileCheck %t/written.mlir

//--- early.mlir
// The sum comes last, as that of a gradient does, and starts as soon as its operand is made.
// CHECK-LABEL: @main
// CHECK: tg.launch @contraction
// CHECK: tg.start_exchange "gather"
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange
// CHECK: tg.launch @map
!m = tensor<64x64xf32>
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: !m, %w: !m) -> (!m, !m) {
    %first = stablehlo.dot %x, %w : (!m, !m) -> !m
    %second = stablehlo.dot %first, %w : (!m, !m) -> !m
    %sum = "stablehlo.all_reduce"(%first) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) : (!m) -> !m
    return %second, %sum : !m, !m
  }
}

//--- late.mlir
// The sum comes first, and its kernel waits behind the product.
// CHECK-LABEL: @main
// CHECK: tg.start_exchange "gather"
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange
// CHECK: tg.launch @map
!m = tensor<64x64xf32>
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: !m, %w: !m) -> (!m, !m) {
    %sum = "stablehlo.all_reduce"(%x) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) : (!m) -> !m
    %product = stablehlo.dot %x, %w : (!m, !m) -> !m
    return %sum, %product : !m, !m
  }
}

//--- relay.mlir
// A long sum among four is two exchanges, and each gets some of the work.
// CHECK-LABEL: @main
// CHECK: tg.start_exchange "all_to_all"
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange
// CHECK: tg.launch @map
// CHECK: tg.start_exchange "gather"
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange
!m = tensor<256x256xf32>
module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: !m, %w: !m) -> (!m, !m) {
    %first = stablehlo.dot %x, %w : (!m, !m) -> !m
    %second = stablehlo.dot %w, %first : (!m, !m) -> !m
    %sum = "stablehlo.all_reduce"(%x) <{replica_groups = dense<> : tensor<0x0xi64>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) : (!m) -> !m
    return %second, %sum : !m, !m
  }
}

//--- ring.mlir
// The next block travels while this one is multiplied.
// CHECK-LABEL: @main
// CHECK: scf.while
// CHECK: tg.start_exchange "permute"
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange
!m = tensor<64x64xf32>
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: !m, %w: !m) -> !m {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %turns = stablehlo.constant dense<20> : tensor<i32>
    %last:3 = stablehlo.while(%turn = %zero, %total = %x, %block = %w) : tensor<i32>, !m, !m
    cond {
      %more = stablehlo.compare LT, %turn, %turns : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %product = stablehlo.dot %total, %block : (!m, !m) -> !m
      %passed = "stablehlo.collective_permute"(%block)
          <{source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>}> : (!m) -> !m
      %next = stablehlo.add %turn, %one : tensor<i32>
      stablehlo.return %next, %product, %passed : tensor<i32>, !m, !m
    }
    return %last#1 : !m
  }
}

//--- weights.mlir
// Sharded weights are gathered one layer ahead, and not all at once. Under a budget, none is ahead.
// CHECK-LABEL: @main
// CHECK: tg.start_exchange "gather" %arg1
// CHECK: tg.start_exchange "gather" %arg2
// CHECK-NOT: tg.start_exchange
// CHECK: tg.launch @contraction
// CHECK: tg.start_exchange "gather" %arg3
// CHECK: tg.launch @contraction
// CHECK: tg.finish_exchange {{.*}} %arg3

// BUDGET-LABEL: @main
// BUDGET: tg.launch @contraction
// BUDGET: tg.start_exchange "gather" %arg2
// BUDGET: tg.launch @contraction
// BUDGET: tg.start_exchange "gather" %arg3
!x = tensor<64x1024xf32>
!shard = tensor<512x1024xf32>
!whole = tensor<1024x1024xf32>
#all = dense<[[0, 1]]> : tensor<1x2xi64>
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: !x, %a: !shard, %b: !shard, %c: !shard) -> !x {
    %0 = func.call @layer(%x, %a) : (!x, !shard) -> !x
    %1 = func.call @layer(%0, %b) : (!x, !shard) -> !x
    %2 = func.call @layer(%1, %c) : (!x, !shard) -> !x
    return %2 : !x
  }
  func.func private @layer(%x: !x, %shard: !shard) -> !x {
    %w = "stablehlo.all_gather"(%shard) <{all_gather_dim = 0 : i64, replica_groups = #all}> : (!shard) -> !whole
    %y = stablehlo.dot %x, %w : (!x, !whole) -> !x
    return %y : !x
  }
}

//--- written.mlir
// CHECK: error: {{.*}}uses a buffer of an exchange that is under way
func.func @main(%x: !tg.buffer {tg.type = tensor<16xf32>}) attributes {tg.processes = 2} {
  %size = arith.constant 64 : index
  %a = tg.transient 64 at 0
  %b = tg.transient 64 at 64
  %ticket = tg.start_exchange "permute" %a to %b bytes %size among [0, 1] by 2
  tg.fill %a bytes %size with 0 : i8
  tg.finish_exchange %ticket, %a to %b
  return
}
