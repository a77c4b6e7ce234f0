// RUN: tegula opt %s --plan-memory | tegula opt - | FileCheck %s --implicit-check-not=tg.copy

!v = tensor<?x3xf32>

func.func private @map(%x: !v) -> !v attributes {tg.kernel = "map"} {
  return %x : !v
}

// CHECK-LABEL: func @released_after_the_last_use
// CHECK: %[[ROWS:.*]] = tg.argument_size %arg0, 0
// CHECK: %[[BYTES:.*]] = tg.size_product 12[%[[ROWS]]]
// CHECK: %[[A:.*]] = tg.allocate %[[BYTES]]
// CHECK: %[[RESULT:.*]] = tg.result 0[
// CHECK-NEXT: tg.launch @map(%[[A]], %[[RESULT]])
// CHECK-NEXT: tg.release %[[A]]
// CHECK-NOT: tg.release
// CHECK: return
func.func @released_after_the_last_use(%x: !v) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %rows = tensor.dim %x, %zero : !v
  %a = tg.dispatch @map(%x)[%rows] : (!v) -> !v
  %b = tg.dispatch @map(%a)[%rows] : (!v) -> !v
  %three = arith.constant 3 : index
  %count = arith.muli %rows, %three : index
  %flat = tg.reshape %b[%count] : !v to tensor<?xf32>
  return %flat : tensor<?xf32>
}

// The kernel would overrun the result before the check could fail.
// CHECK-LABEL: func @a_size_that_is_checked_late
// CHECK: tg.launch
// CHECK: tg.check
// CHECK: tg.result 0
// CHECK: tg.copy
func.func @a_size_that_is_checked_late(%x: !v) -> tensor<2x3xf32> {
  %zero = arith.constant 0 : index
  %two = arith.constant 2 : index
  %rows = tensor.dim %x, %zero : !v
  %a = tg.dispatch @map(%x)[%rows] : (!v) -> !v
  %fits = arith.cmpi eq, %rows, %two : index
  tg.check %fits, "expected 2 rows"
  %fixed = tg.reshape %a : !v to tensor<2x3xf32>
  return %fixed : tensor<2x3xf32>
}

// CHECK-LABEL: func @growing
// CHECK: tg.copy %arg0
// CHECK: scf.for {{.*}} iter_args(%[[OLD:[a-z0-9]*]] =
// CHECK: %[[NEW:.*]] = tg.allocate
// CHECK: tg.release %[[OLD]]
// CHECK: scf.yield %[[NEW]]
// CHECK: tg.copy %[[LAST:.*]] to
// CHECK: tg.release %[[LAST]]
func.func @growing(%x: !v) -> !v {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %zero : !v
  %r:2 = scf.for %i = %zero to %rows step %one iter_args(%a = %x, %size = %rows) -> (!v, index) {
    %tied = tg.reshape %a[%size] : !v to !v
    %larger = arith.addi %size, %one : index
    %b = tg.dispatch @map(%tied)[%larger] : (!v) -> !v
    scf.yield %b, %larger : !v, index
  }
  %last = tg.reshape %r#0[%r#1] : !v to !v
  return %last : !v
}
