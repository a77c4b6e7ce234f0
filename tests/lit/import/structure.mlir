// Calls, composites, tuples, sharding, tokens and constant globals leave nothing but their values.
// RUN: tegula opt %s --import-model | FileCheck %s --check-prefix=FORM
// RUN: tegula run %s --function=tuples --input=f32=2 --input=i32=3 --expected-output=f32=16 --expected-output=i32=0
// RUN: tegula run %s --function=wrapped --input=2xf32=1,2 --expected-output=2xf32=22,44
// RUN: tegula run %s --function=recognized --input=3xf32=1,3,2 --expected-output=1xf32=3

// FORM-NOT: ml_program
// FORM-NOT: private
ml_program.global private mutable @never_stored(dense<[10.0, 20.0]> : tensor<2xf32>) : tensor<2xf32>
sdy.mesh @mesh = <["x"=1]>

!pair = tuple<tensor<f32>, tuple<tensor<i32>>>

// FORM: @tuples(%arg0: tensor<f32> {tg.type = tensor<f32>}, %arg1: tensor<i32> {tg.type = tensor<i32>})
func.func @tuples(%start: !pair) -> !pair {
  %end = stablehlo.while(%pair = %start) : !pair
  cond {
    %inner = stablehlo.get_tuple_element %pair[1] : (!pair) -> tuple<tensor<i32>>
    %count = stablehlo.get_tuple_element %inner[0] : (tuple<tensor<i32>>) -> tensor<i32>
    %more = stablehlo.convert %count : (tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = func.call @step(%pair) : (!pair) -> !pair
    stablehlo.return %next : !pair
  }
  return %end : !pair
}

func.func private @step(%pair: !pair) -> !pair {
  %x = stablehlo.get_tuple_element %pair[0] : (!pair) -> tensor<f32>
  %inner = stablehlo.get_tuple_element %pair[1] : (!pair) -> tuple<tensor<i32>>
  %count = stablehlo.get_tuple_element %inner[0] : (tuple<tensor<i32>>) -> tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %twice = stablehlo.add %x, %x : tensor<f32>
  %fewer = stablehlo.subtract %count, %one : tensor<i32>
  %boxed = stablehlo.tuple %fewer : tuple<tensor<i32>>
  %next = stablehlo.tuple %twice, %boxed : !pair
  return %next : !pair
}

// FORM: @wrapped(%arg0: tensor<2xf32> {tg.donated_to = 0 : i64, tg.name = "x", tg.type = tensor<2xf32>})
// FORM-SAME: -> (tensor<2xf32> {tg.name = "result", tg.type = tensor<2xf32>})
// FORM-NOT: private
func.func @wrapped(%x: tensor<2xf32> {tf.aliasing_output = 0 : i32, sdy.sharding = #sdy.sharding<@mesh, [{}]>} loc("x"))
    -> (tensor<2xf32> {jax.result_info = "result"}) {
  %token = stablehlo.create_token : !stablehlo.token
  %later = stablehlo.after_all %token : !stablehlo.token
  %0 = sdy.sharding_constraint %x <@mesh, [{"x", ?}p0]> : tensor<2xf32>
  %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (tensor<2xf32>) -> tensor<2xf32>
  %2 = sdy.manual_computation(%1) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%local: tensor<2xf32>) {
    %bias = ml_program.global_load @never_stored : tensor<2xf32>
    %sum = stablehlo.add %local, %bias : tensor<2xf32>
    sdy.return %sum : tensor<2xf32>
  } : (tensor<2xf32>) -> tensor<2xf32>
  %3 = stablehlo.composite "acme.twice" %2 {decomposition = @twice} : (tensor<2xf32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.add %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// A composite that is a chlo op does not need its decomposition.
func.func @recognized(%x: tensor<3xf32>) -> tensor<1xf32> {
  %0:2 = stablehlo.composite "chlo.top_k" %x {composite_attributes = {k = 1 : i64}, decomposition = @no_body} : (tensor<3xf32>) -> (tensor<1xf32>, tensor<1xi32>)
  return %0#0 : tensor<1xf32>
}

func.func private @no_body(tensor<3xf32>) -> (tensor<1xf32>, tensor<1xi32>)
