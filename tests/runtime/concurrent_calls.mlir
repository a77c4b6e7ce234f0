// For concurrent_calls.cpp: weights, state, a loop, and buffers whose sizes are dynamic.
ml_program.global private mutable @calls(dense<0> : tensor<i32>) : tensor<i32>

func.func @main(%x: tensor<?x64xf32>) -> (tensor<?x64xf32>, tensor<i32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %counting = stablehlo.iota dim = 0 : tensor<4096xf32>
  %sines = stablehlo.sine %counting : tensor<4096xf32>
  %weights = stablehlo.reshape %sines : (tensor<4096xf32>) -> tensor<64x64xf32>

  %loop:2 = stablehlo.while(%round = %zero, %y = %x) : tensor<i32>, tensor<?x64xf32>
  cond {
    %more = stablehlo.compare LT, %round, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %product = stablehlo.dot_general %y, %weights, contracting_dims = [1] x [0] : (tensor<?x64xf32>, tensor<64x64xf32>) -> tensor<?x64xf32>
    %squashed = stablehlo.tanh %product : tensor<?x64xf32>
    %next = stablehlo.add %round, %one : tensor<i32>
    stablehlo.return %next, %squashed : tensor<i32>, tensor<?x64xf32>
  }

  %before = ml_program.global_load @calls : tensor<i32>
  %calls = stablehlo.add %before, %one : tensor<i32>
  ml_program.global_store @calls = %calls : tensor<i32>
  return %loop#1, %calls : tensor<?x64xf32>, tensor<i32>
}
