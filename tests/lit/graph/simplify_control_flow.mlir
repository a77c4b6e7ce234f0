// RUN: tegula opt %s --import-model --simplify-graph | FileCheck %s

// The counter is a host scalar, and the bound and the factor are not carried at all.
// CHECK-LABEL: @counted_loop
//       CHECK: scf.while {{.*}} : (i32, tensor<8xf32>) -> (i32, tensor<8xf32>)
//  CHECK-NEXT:   %[[BOUND:.*]] = tensor.extract %arg2[]
//  CHECK-NEXT:   arith.cmpi slt, %{{.*}}, %[[BOUND]] : i32
//  CHECK-NEXT:   scf.condition
//       CHECK:   linalg.generic {{.*}} ins(%{{.*}}, %arg1 :
//   CHECK-NOT:   linalg.generic
//       CHECK:   arith.addi
func.func @counted_loop(%x: tensor<8xf32>, %factor: tensor<8xf32>, %count: tensor<i32>) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %results:4 = stablehlo.while(%i = %zero, %n = %count, %f = %factor, %y = %x) : tensor<i32>, tensor<i32>, tensor<8xf32>, tensor<8xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %product = stablehlo.multiply %y, %f : tensor<8xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %n, %f, %product : tensor<i32>, tensor<i32>, tensor<8xf32>, tensor<8xf32>
  }
  return %results#3 : tensor<8xf32>
}

// CHECK-LABEL: @swapped_values_are_not_invariant
//       CHECK: scf.while {{.*}} : (i1, tensor<8xf32>, tensor<8xf32>) ->
func.func @swapped_values_are_not_invariant(%go: tensor<i1>, %x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %results:3 = stablehlo.while(%more = %go, %a = %x, %b = %y) : tensor<i1>, tensor<8xf32>, tensor<8xf32>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %stop = stablehlo.constant dense<false> : tensor<i1>
    stablehlo.return %stop, %b, %a : tensor<i1>, tensor<8xf32>, tensor<8xf32>
  }
  return %results#1 : tensor<8xf32>
}

// CHECK-LABEL: @constant_branch
//  CHECK-NEXT: return %arg1
func.func @constant_branch(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %less = stablehlo.compare LT, %one, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %chosen = "stablehlo.if"(%less) ({
    stablehlo.return %x : tensor<8xf32>
  }, {
    stablehlo.return %y : tensor<8xf32>
  }) : (tensor<i1>) -> tensor<8xf32>
  return %chosen : tensor<8xf32>
}

// CHECK-LABEL: @loop_that_keeps_its_shape
//       CHECK: scf.for {{.*}} -> (tensor<8xf32>)
func.func @loop_that_keeps_its_shape(%x: tensor<8xf32>, %update: tensor<1xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %loose = tg.reshape %x[%c8] : tensor<8xf32> to tensor<?xf32>
  %y = scf.for %i = %c0 to %c8 step %c2 iter_args(%carried = %loose) -> tensor<?xf32> {
    %next = tensor.insert_slice %update into %carried[%i] [1] [1] : tensor<1xf32> into tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @loop_that_shrinks
//       CHECK: scf.for {{.*}} -> (tensor<?xf32>)
func.func @loop_that_shrinks(%x: tensor<8xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %loose = tg.reshape %x[%c8] : tensor<8xf32> to tensor<?xf32>
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%carried = %loose) -> tensor<?xf32> {
    %size = tensor.dim %carried, %c0 : tensor<?xf32>
    %less = arith.subi %size, %c1 : index
    %next = tensor.extract_slice %carried[1] [%less] [1] : tensor<?xf32> to tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}
