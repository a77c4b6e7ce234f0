// Each form prints, parses again and compiles to the same module.
// RUN: tegula compile %s -o %t.tgm
// RUN: tegula run %t.tgm --input=2x2xf32=1,2,3,4 | FileCheck %s

// RUN: tegula compile %s --compile-to=imported --mlir-print-debuginfo -o %t.imported
// RUN: tegula compile %t.imported --compile-from=imported --compile-to=graph --mlir-print-debuginfo -o %t.graph
// RUN: tegula compile %t.graph --compile-from=graph --compile-to=dispatched --mlir-print-debuginfo -o %t.dispatched
// RUN: tegula compile %t.dispatched --compile-from=dispatched --compile-to=planned --mlir-print-debuginfo -o %t.planned
// RUN: tegula compile %t.planned --compile-from=planned --compile-to=kernel --mlir-print-debuginfo -o %t.kernel
// RUN: tegula compile - --compile-from=kernel -o - < %t.kernel > %t.resumed.tgm
// RUN: cmp %t.tgm %t.resumed.tgm

// `opt` runs the same steps.
// RUN: tegula opt %t.dispatched --plan-memory --describe-kernels --emit-kernels --mlir-print-debuginfo | diff - %t.kernel

// RUN: not tegula compile %t.graph --compile-from=planned -o %t.none 2>&1 | FileCheck %s --check-prefix=WRONG
// RUN: tegula compile %s -o %t.tgm --print-times 2>&1 | FileCheck %s --check-prefix=TIMES
// RUN: tegula compile %s -o %t.tgm --print-after-all 2>&1 | FileCheck %s --check-prefix=DUMPS

// CHECK: 2x2xf32=[5 11][11 25]

//     WRONG: forms.mlir:{{[0-9]+}}:{{[0-9]+}}: error:
// WRONG-NOT: bug

// TIMES: s {{ *}}read-model
// TIMES: s {{ *}}form-dispatches
// TIMES: s {{ *}}write-module

// DUMPS: // After import-model:
// DUMPS: // After emit-kernels:
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %y = stablehlo.dot_general %x, %t, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
