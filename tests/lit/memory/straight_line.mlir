// RUN: tegula opt %s --plan-memory | tegula opt - | FileCheck %s --implicit-check-not=tg.copy

!v = tensor<64xf32>

// Planning looks at nothing but the signatures of kernels.
func.func private @map(%x: !v) -> !v attributes {tg.kernel = "map"} {
  return %x : !v
}
func.func private @update(%target: !v, %x: !v) -> (!v {tg.updates = 0}) attributes {tg.kernel = "update"} {
  return %target : !v
}

// CHECK-LABEL: func @chain
// CHECK-SAME: (%[[X:.*]]: !tg.buffer {tg.type = tensor<64xf32>}) -> (!tg.buffer {tg.type = tensor<8x8xf32>})
// CHECK: %[[A:.*]] = tg.transient 256 at 0
// CHECK: tg.launch @map(%[[X]], %[[A]])
// CHECK: tg.transient 256 at 256
// CHECK: %[[C:.*]] = tg.transient 256 at 0
// CHECK: %[[RESULT:.*]] = tg.result 0
// CHECK: tg.launch @map(%[[C]], %[[RESULT]])
// CHECK: return %[[RESULT]]
func.func @chain(%x: !v) -> tensor<8x8xf32> {
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %b = tg.dispatch @map(%a) : (!v) -> !v
  %c = tg.dispatch @map(%b) : (!v) -> !v
  %d = tg.dispatch @map(%c) : (!v) -> !v
  %square = tg.reshape %d : !v to tensor<8x8xf32>
  return %square : tensor<8x8xf32>
}

// CHECK-LABEL: func @results_that_are_not_new
// CHECK-DAG: %[[FIRST:.*]] = tg.result 0
// CHECK-DAG: tg.launch @map(%arg0, %[[FIRST]])
// CHECK: tg.copy %[[FIRST]] to
// CHECK: tg.copy %arg0 to
// CHECK: tg.fill {{.*}} with 1065353216 : i32
func.func @results_that_are_not_new(%x: !v) -> (!v, !v, !v, !v) {
  %ones = arith.constant dense<1.0> : !v
  %a = tg.dispatch @map(%x) : (!v) -> !v
  return %a, %a, %x, %ones : !v, !v, !v, !v
}

// CHECK-LABEL: func @an_argument_is_copied_once
// CHECK: %[[RESULT:.*]] = tg.result 0
// CHECK: tg.copy %arg0 to %[[RESULT]]
// CHECK-COUNT-2: tg.launch @update(%[[RESULT]], %arg0)
func.func @an_argument_is_copied_once(%x: !v) -> !v {
  %a = tg.dispatch @update(%x, %x) : (!v, !v) -> !v
  %b = tg.dispatch @update(%a, %x) : (!v, !v) -> !v
  return %b : !v
}

// CHECK-LABEL: func @the_old_value_is_needed_later
// CHECK: tg.launch @map(%arg0, %[[OLD:.*]]) :
// CHECK: tg.copy %[[OLD]] to %[[NEW:.*]] bytes
// CHECK: tg.launch @update(%[[NEW]], %arg0)
func.func @the_old_value_is_needed_later(%x: !v) -> (!v, tensor<8x8xf32>) {
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %alias = tg.reshape %a : !v to tensor<8x8xf32>
  %b = tg.dispatch @update(%a, %x) : (!v, !v) -> !v
  return %b, %alias : !v, tensor<8x8xf32>
}

// CHECK-LABEL: func @the_update_waits_for_a_reader
// CHECK: tg.launch @map(%arg0, %[[OLD:.*]]) :
// CHECK: tg.launch @map(%[[OLD]],
// CHECK: tg.launch @update(%[[OLD]], %arg0)
func.func @the_update_waits_for_a_reader(%x: !v) -> (!v, !v) {
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %b = tg.dispatch @update(%a, %x) : (!v, !v) -> !v
  %c = tg.dispatch @map(%a) : (!v) -> !v
  return %b, %c : !v, !v
}

// CHECK-LABEL: func @the_kernel_reads_the_old_value
// CHECK: tg.copy %[[OLD:.*]] to %[[NEW:.*]] bytes
// CHECK: tg.launch @update(%[[NEW]], %[[OLD]])
func.func @the_kernel_reads_the_old_value(%x: !v) -> !v {
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %b = tg.dispatch @update(%a, %a) : (!v, !v) -> !v
  return %b : !v
}

// CHECK-LABEL: func @undefined_content_is_not_copied
// CHECK-COUNT-2: tg.launch @update
func.func @undefined_content_is_not_copied(%x: !v) -> (!v, !v) {
  %empty = tensor.empty() : !v
  %a = tg.dispatch @update(%empty, %x) : (!v, !v) -> !v
  %b = tg.dispatch @update(%empty, %a) : (!v, !v) -> !v
  return %a, %b : !v, !v
}

// CHECK-LABEL: func @extract
// CHECK: %[[OFFSET:.*]] = arith.constant 14 : index
// CHECK: tg.load %arg0[%[[OFFSET]]] : i16
func.func @extract(%x: tensor<2x5xi16>) {
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %element = tensor.extract %x[%one, %two] : tensor<2x5xi16>
  %bit = arith.trunci %element : i16 to i1
  tg.check %bit, "even"
  return
}

ml_program.global private mutable @cache(dense<0.0> : !v) : !v

// CHECK-LABEL: func @state_is_updated_where_it_is
// CHECK: %[[STATE:.*]] = tg.state @cache
// CHECK: tg.launch @update(%[[STATE]], %arg0)
// CHECK: tg.launch @map(%[[STATE]],
func.func @state_is_updated_where_it_is(%x: !v) -> !v {
  %old = ml_program.global_load @cache : !v
  %new = tg.dispatch @update(%old, %x) : (!v, !v) -> !v
  ml_program.global_store @cache = %new : !v
  %again = ml_program.global_load @cache : !v
  %y = tg.dispatch @map(%again) : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: func @old_state_outlives_the_store
// CHECK: %[[STATE:.*]] = tg.state @cache
// CHECK: tg.copy %[[STATE]] to
// CHECK: tg.copy %arg0 to %[[STATE]]
func.func @old_state_outlives_the_store(%x: !v) -> !v {
  %old = ml_program.global_load @cache : !v
  ml_program.global_store @cache = %x : !v
  return %old : !v
}
