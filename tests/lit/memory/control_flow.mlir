// RUN: tegula opt %s --plan-memory | tegula opt - | FileCheck %s --implicit-check-not=tg.copy

!v = tensor<64xf32>

// Planning looks at nothing but the signatures of kernels.
func.func private @map(%x: !v) -> !v attributes {tg.kernel = "map"} {
  return %x : !v
}
func.func private @update(%target: !v, %x: !v) -> (!v {tg.updates = 0}) attributes {tg.kernel = "update"} {
  return %target : !v
}

// CHECK-LABEL: func @updated_in_place_and_passed_through
// CHECK: %[[RESULT:.*]] = tg.result 0
// CHECK: tg.fill %[[RESULT]]
// CHECK: scf.for
// CHECK-NEXT: tg.launch @update(%[[RESULT]], %arg0)
// CHECK-NEXT: }
func.func @updated_in_place_and_passed_through(%x: !v) -> !v {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %ten = arith.constant 10 : index
  %zeros = arith.constant dense<0.0> : !v
  %r:2 = scf.for %i = %zero to %ten step %one iter_args(%a = %zeros, %weights = %x) -> (!v, !v) {
    %b = tg.dispatch @update(%a, %weights) : (!v, !v) -> !v
    scf.yield %b, %weights : !v, !v
  }
  return %r#0 : !v
}

// CHECK-LABEL: func @made_in_the_slot_once_that_is_free
// CHECK: %[[SLOT:.*]] = tg.result 0
// CHECK: scf.while
// CHECK: tg.launch @map(%[[SLOT]], %[[BETWEEN:.*]]) :
// CHECK-NEXT: tg.launch @map(%[[BETWEEN]], %[[SLOT]])
func.func @made_in_the_slot_once_that_is_free(%x: !v, %flag: tensor<i1>) -> !v {
  %go = tensor.extract %flag[] : tensor<i1>
  %start = tg.dispatch @map(%x) : (!v) -> !v
  %r = scf.while (%a = %start) : (!v) -> !v {
    scf.condition(%go) %a : !v
  } do {
  ^body(%a: !v):
    %b = tg.dispatch @map(%a) : (!v) -> !v
    %c = tg.dispatch @map(%b) : (!v) -> !v
    scf.yield %c : !v
  }
  return %r : !v
}

// CHECK-LABEL: func @swap
// CHECK: scf.while
// CHECK: tg.copy %[[A:.*]] to %[[SAVED:.*]] bytes
// CHECK: tg.copy %[[B:.*]] to %[[A]] bytes
// CHECK: tg.copy %[[SAVED]] to %[[B]] bytes
func.func @swap(%x: !v, %flag: tensor<i1>) -> (!v, !v) {
  %go = tensor.extract %flag[] : tensor<i1>
  %first = tg.dispatch @map(%x) : (!v) -> !v
  %second = tg.dispatch @map(%first) : (!v) -> !v
  %r:2 = scf.while (%a = %first, %b = %second) : (!v, !v) -> (!v, !v) {
    scf.condition(%go) %a, %b : !v, !v
  } do {
  ^body(%a: !v, %b: !v):
    scf.yield %b, %a : !v, !v
  }
  return %r#0, %r#1 : !v, !v
}

// CHECK-LABEL: func @conditional_update
// CHECK: %[[RESULT:.*]] = tg.result 0
// CHECK: scf.if
// CHECK-NEXT: } else {
// CHECK-NEXT: tg.launch @update(%[[RESULT]], %arg0)
func.func @conditional_update(%x: !v, %flag: tensor<i1>) -> !v {
  %skip = tensor.extract %flag[] : tensor<i1>
  %a = tg.dispatch @map(%x) : (!v) -> !v
  %r = scf.if %skip -> !v {
    scf.yield %a : !v
  } else {
    %b = tg.dispatch @update(%a, %x) : (!v, !v) -> !v
    scf.yield %b : !v
  }
  return %r : !v
}

// What a loop reads from outside must survive each iteration, also after its last use in the text.
// CHECK-LABEL: func @outer_tensors_survive
// CHECK: %[[OUTER:.*]] = tg.transient 256 at 0
// CHECK: scf.while
// CHECK: %[[INNER:.*]] = tg.transient 256 at 256
// CHECK: tg.copy %[[OUTER]] to %[[INNER]]
// CHECK: tg.transient 256 at 512
func.func @outer_tensors_survive(%x: !v, %flag: tensor<i1>) {
  %go = tensor.extract %flag[] : tensor<i1>
  %outer = tg.dispatch @map(%x) : (!v) -> !v
  scf.while : () -> () {
    scf.condition(%go)
  } do {
    %a = tg.dispatch @update(%outer, %x) : (!v, !v) -> !v
    %b = tg.dispatch @map(%a) : (!v) -> !v
    scf.yield
  }
  return
}
