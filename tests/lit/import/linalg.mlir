// Upstream's ops compute what upstream says, and what it leaves undefined is a failed check.
// RUN: tegula compile %s -o %t

// RUN: tegula run %t --function=named --input=2x2xf32=0,0,1,1 --expected-output=2xf32=1,1 --expected-output=2x2xf32=0.5,0.5,1.5,1.5
func.func @named(%x: tensor<2x2xf32>) -> (tensor<2xf32>, tensor<2x2xf32>) {
  %empty = tensor.empty() : tensor<2x2xf32>
  %soft = linalg.softmax dimension(1) ins(%x : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %sums = linalg.reduce { arith.addf } ins(%soft : tensor<2x2xf32>) outs(%zeros : tensor<2xf32>) dimensions = [1]
  %both = linalg.map { arith.addf } ins(%x, %soft : tensor<2x2xf32>, tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>)
  return %sums, %both : tensor<2xf32>, tensor<2x2xf32>
}

// RUN: tegula run %t --function=host_floats --input=3xf32=1,2,6 --input=f32=2 --input=i32=3 --expected-output=3xf32=5,7,15 --expected-output=f32=3 --expected-output=i32=9
// RUN: not tegula run %t --function=host_floats --input=3xf32 --input=f32=2 --input=i32=4 2>&1 | FileCheck %s --check-prefix=INDEX
// INDEX: index 3 is outside a dimension of size 3
func.func @host_floats(%x: tensor<3xf32>, %scale: f32, %count: i32) -> (tensor<3xf32>, f32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %end = arith.index_cast %count : i32 to index
  %sum = scf.for %i = %c0 to %end step %c1 iter_args(%running = %zero) -> f32 {
    %element = tensor.extract %x[%i] : tensor<3xf32>
    %next = arith.addf %running, %element : f32
    scf.yield %next : f32
  }
  %divisor = arith.sitofp %count : i32 to f32
  %mean = arith.divf %sum, %divisor : f32
  %scales = tensor.splat %scale : tensor<3xf32>
  %means = tensor.splat %mean : tensor<3xf32>
  %scaled = math.fma %x, %scales, %means : tensor<3xf32>
  %whole = arith.fptosi %sum : f32 to i32
  return %scaled, %mean, %whole : tensor<3xf32>, f32, i32
}

// RUN: tegula run %t --function=building --input=2x2xi32=1,2,3,4 --input=i32=1 --expected-output=6xi32=3,4,7,1,0,7 --expected-output=4xi32=7,3,4,7
// RUN: not tegula run %t --function=building --input=2x2xi32 --input=i32=2 2>&1 | FileCheck %s --check-prefix=SLICE
// SLICE: 1 elements from 2 on do not fit dimension 0, of size 2
func.func @building(%x: tensor<2x2xi32>, %number: i32) -> (tensor<6xi32>, tensor<?xi32>) {
  %seven = arith.constant 7 : i32
  %i = arith.index_cast %number : i32 to index
  %row = tensor.extract_slice %x[%i, 0] [1, 2] [1, 1] : tensor<2x2xi32> to tensor<2xi32>
  %pair = tensor.from_elements %seven, %number : tensor<2xi32>
  %counting = tensor.generate {
  ^bb0(%j: index):
    %element = arith.index_cast %j : index to i32
    tensor.yield %element : i32
  } : tensor<2xi32>
  %changed = tensor.insert %seven into %counting[%i] : tensor<2xi32>
  %joined = tensor.concat dim(0) %row, %pair, %changed : (tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<6xi32>
  %padded = tensor.pad %row low[%i] high[1] {
  ^bb0(%j: index):
    tensor.yield %seven : i32
  } : tensor<2xi32> to tensor<?xi32>
  return %joined, %padded : tensor<6xi32>, tensor<?xi32>
}

// RUN: tegula run %t --function=division --input=5xi32=7,-7,-8,5,-2147483648 --input=5xi32=2,2,-2,0,-1 --expected-output=5xi32=3,-4,4,5,-2147483648 --expected-output=5xi32=4,-3,4,5,-2147483648
// RUN: not tegula run %t --function=division --input=5xi32 --input=4xi32 2>&1 | FileCheck %s --check-prefix=SIZES
// SIZES: expected dimension 0 of operand 1 to be 5, got 4
func.func @division(%x: tensor<?xi32>, %y: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>) {
  %down = arith.floordivsi %x, %y : tensor<?xi32>
  %up = arith.ceildivsi %x, %y : tensor<?xi32>
  return %down, %up : tensor<?xi32>, tensor<?xi32>
}

// RUN: tegula run %t --function=window --input=4xf32=1,2,3,4 --input=2xf32=10,1 --input=3xf32 --expected-output=3xf32=12,23,34
// RUN: not tegula run %t --function=window --input=4xf32 --input=2xf32 --input=4xf32 2>&1 | FileCheck %s --check-prefix=WINDOW
// WINDOW: index 4 is outside an operand's dimension of size 4
func.func @window(%x: tensor<?xf32>, %filter: tensor<2xf32>, %start: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.conv_1d ins(%x, %filter : tensor<?xf32>, tensor<2xf32>) outs(%start : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// RUN: tegula run %t --function=lookup --input=2xf32=5,6 --input=3xi64=1,1000000000000,-1 --expected-output=3xf32=6,0,0
func.func @lookup(%table: tensor<?xf32>, %indices: tensor<3xi64>) -> tensor<3xf32> {
  %empty = tensor.empty() : tensor<3xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%indices : tensor<3xi64>) outs(%empty : tensor<3xf32>) {
  ^bb0(%index: i64, %unused: f32):
    %i = arith.index_cast %index : i64 to index
    %element = tensor.extract %table[%i] : tensor<?xf32>
    linalg.yield %element : f32
  } -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// RUN: tegula run %t --function=halves --input=4xf32=1,2,3,4 --expected-output=2x2xf32=1,2,3,4
// RUN: not tegula run %t --function=halves --input=5xf32 2>&1 | FileCheck %s --check-prefix=COUNT
// COUNT: expected the number of elements to be 5, got 4
func.func @halves(%x: tensor<?xf32>) -> tensor<2x?xf32> {
  %c0 = arith.constant 0 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %half = affine.apply affine_map<()[n] -> (n floordiv 2)>()[%size]
  %y = tensor.expand_shape %x [[0, 1]] output_shape [2, %half] : tensor<?xf32> into tensor<2x?xf32>
  return %y : tensor<2x?xf32>
}

// RUN: tegula run %t --function=state --input=2xf32=1,2 --expected-output=2xf32=11,22
ml_program.global private mutable @total(dense_resource<total> : tensor<2xf32>) : tensor<2xf32>
func.func @state(%x: tensor<2xf32>) -> tensor<2xf32> {
  %old = ml_program.global_load @total : tensor<2xf32>
  %new = arith.addf %old, %x : tensor<2xf32>
  ml_program.global_store @total = %new : tensor<2xf32>
  %again = ml_program.global_load @total : tensor<2xf32>
  return %again : tensor<2xf32>
}

{-# dialect_resources: { builtin: { total: "0x04000000000020410000A041" } } #-}
