// RUN: tegula compile %s --target=x86-64-v3 --compile-to=kernel -o - | FileCheck %s

// The magnitudes are computed once, as vectors. A merge only compares, selects and stores.
// CHECK-LABEL: func private @sort
// CHECK: arith.mulf {{.*}} : vector<8xf32>
// CHECK-NOT: arith.mulf
// CHECK: arith.cmpf olt, {{.*}} : f32
// CHECK-NOT: scf.if
// CHECK: return
func.func @by_magnitude(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %sorted = tg.sort (%x : tensor<4x64xf32>) along 1 {
  ^compare(%a: f32, %b: f32):
    %left = arith.mulf %a, %a : f32
    %right = arith.mulf %b, %b : f32
    %first = arith.cmpf olt, %left, %right : f32
    tg.yield %first : i1
  } -> tensor<4x64xf32>
  return %sorted : tensor<4x64xf32>
}

// CHECK-LABEL: func private @scan
// CHECK: scf.for {{.*}} -> (vector<8xf32>)
// CHECK: arith.addf {{.*}} : vector<8xf32>
func.func @down_the_columns(%x: tensor<10x64xf32>) -> tensor<10x64xf32> {
  %sums = tg.scan (%x : tensor<10x64xf32>) along 0 {
  ^combine(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    tg.yield %sum : f32
  } -> tensor<10x64xf32>
  return %sums : tensor<10x64xf32>
}

// Rows may collide, so they go one after another, each as whole vectors.
// CHECK-LABEL: func private @scatter
// CHECK-NOT: vector.{{gather|scatter}}
// CHECK: arith.addf {{.*}} : vector<8xf32>
// CHECK: vector.store
func.func @add_rows(%table: tensor<9x64xf32>, %rows: tensor<5xi32>, %updates: tensor<5x64xf32>)
    -> tensor<9x64xf32> {
  %sums = tg.scatter (%updates : tensor<5x64xf32>) into (%table : tensor<9x64xf32>) parallel [1]
  position {
  ^locate(%update: index, %column: index):
    %nine = arith.constant 9 : index
    %number = tensor.extract %rows[%update] : tensor<5xi32>
    %row = arith.index_cast %number : i32 to index
    %inside = arith.cmpi ult, %row, %nine : index
    tg.yield %inside, %row, %column : i1, index, index
  } combiner {
  ^combine(%old: f32, %new: f32):
    %sum = arith.addf %old, %new : f32
    tg.yield %sum : f32
  } -> tensor<9x64xf32>
  return %sums : tensor<9x64xf32>
}
