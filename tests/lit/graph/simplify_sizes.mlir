// RUN: tegula opt %s --simplify-graph | FileCheck %s

#same = affine_map<(i) -> (i)>
#negate = {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
#add = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}

// CHECK-LABEL: @constant_sizes_become_static
//  CHECK-SAME: -> (tensor<8xf32> {tg.type = tensor<8xf32>})
//   CHECK-NOT: ?
//       CHECK: tensor.extract_slice %arg0[2] [4] [1]
//   CHECK-NOT: ?
//       CHECK: tensor.insert_slice
//   CHECK-NOT: ?
//       CHECK: return
func.func @constant_sizes_become_static(%x: tensor<8xf32>) -> (tensor<?xf32> {tg.type = tensor<?xf32>}) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %loose = tg.reshape %x[%c8] : tensor<8xf32> to tensor<?xf32>
  %size = tensor.dim %loose, %c0 : tensor<?xf32>
  %half = arith.divui %size, %c2 : index
  %part = tensor.extract_slice %loose[%c2] [%half] [1] : tensor<?xf32> to tensor<?xf32>
  %empty = tensor.empty(%half) : tensor<?xf32>
  %negated = linalg.generic #negate ins(%part : tensor<?xf32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%a: f32, %out: f32):
    %b = arith.negf %a : f32
    linalg.yield %b : f32
  } -> tensor<?xf32>
  %y = tensor.insert_slice %negated into %loose[0] [%half] [1] : tensor<?xf32> into tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @checks_unify_sizes
//       CHECK: %[[FIRST:.*]] = tensor.dim %arg0
//       CHECK: tg.check %{{.*}}, "sizes differ"
//   CHECK-NOT: tg.check
//   CHECK-DAG: tensor.empty(%[[FIRST]])
//   CHECK-DAG: %[[TIED:.*]] = tg.reshape %arg1[%[[FIRST]]]
//       CHECK: ins(%arg0, %[[TIED]] :
func.func @checks_unify_sizes(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %first = tensor.dim %x, %c0 : tensor<?xf32>
  %second = tensor.dim %y, %c0 : tensor<?xf32>
  %equal = arith.cmpi eq, %second, %first : index
  tg.check %equal, "sizes differ"
  tg.check %equal, "sizes still differ"
  %empty = tensor.empty(%second) : tensor<?xf32>
  %sum = linalg.generic #add ins(%x, %y : tensor<?xf32>, tensor<?xf32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %c = arith.addf %a, %b : f32
    linalg.yield %c : f32
  } -> tensor<?xf32>
  return %sum : tensor<?xf32>
}

// CHECK-LABEL: @a_check_in_a_branch_proves_nothing_after_it
//       CHECK: scf.if
//       CHECK: tensor.empty(%arg2)
func.func @a_check_in_a_branch_proves_nothing_after_it(%flag: i1, %a: index, %b: index) -> tensor<?xf32> {
  scf.if %flag {
    %equal = arith.cmpi eq, %a, %b : index
    tg.check %equal, "sizes differ"
  }
  %empty = tensor.empty(%b) : tensor<?xf32>
  return %empty : tensor<?xf32>
}

// CHECK-LABEL: @sizes_leave_their_tensors
//   CHECK-NOT: linalg.generic
//       CHECK: %[[SIZE:.*]] = tensor.dim %arg0
//       CHECK: %[[FOUR:.*]] = arith.constant 4 : index
//       CHECK: %[[PRODUCT:.*]] = arith.muli %[[SIZE]], %[[FOUR]] : index
//       CHECK: tg.reshape %arg0[%[[PRODUCT]]]
func.func @sizes_leave_their_tensors(%x: tensor<?x4xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %factors = arith.constant dense<[7, 4]> : tensor<2xi32>
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %empty = tensor.empty() : tensor<2xi32>
  %products = linalg.generic #negate ins(%factors : tensor<2xi32>) outs(%empty : tensor<2xi32>) {
  ^bb0(%factor: i32, %out: i32):
    %narrow = arith.index_cast %rows : index to i32
    %product = arith.muli %narrow, %factor : i32
    linalg.yield %product : i32
  } -> tensor<2xi32>
  %last = tensor.extract_slice %products[1] [1] [1] : tensor<2xi32> to tensor<1xi32>
  %scalar = tg.reshape %last : tensor<1xi32> to tensor<i32>
  %count = tensor.extract %scalar[] : tensor<i32>
  %size = arith.index_cast %count : i32 to index
  %flat = tg.reshape %x[%size] : tensor<?x4xf32> to tensor<?xf32>
  return %flat : tensor<?xf32>
}

// An offset is data, whose arithmetic wraps.
// CHECK-LABEL: @offsets_are_not_widened
//       CHECK: arith.muli %{{.*}} : i32
func.func @offsets_are_not_widened(%x: tensor<8xf32>, %a: i32) -> tensor<1xf32> {
  %square = arith.muli %a, %a : i32
  %offset = arith.index_cast %square : i32 to index
  %y = tensor.extract_slice %x[%offset] [1] [1] : tensor<8xf32> to tensor<1xf32>
  return %y : tensor<1xf32>
}

// With a constant offset MLIR would refuse this slice, which is valid if it is empty.
// CHECK-LABEL: @slice_at_the_end
//       CHECK: tensor.extract_slice %arg0[%c8] [%arg1]
func.func @slice_at_the_end(%x: tensor<8xf32>, %size: index) -> tensor<?xf32> {
  %c8 = arith.constant 8 : index
  %y = tensor.extract_slice %x[%c8] [%size] [1] : tensor<8xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}
