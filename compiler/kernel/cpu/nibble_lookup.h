// Turns integers of 4 bits into floats by a look-up in a register, where the target has one.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::cpu {

/// Rewrites each `float((bundle << left) >> 28)` of an emitted kernel. AVX-512's permutation reads
/// only the low four bits of an index, so two instructions do the work of three.
void lookUpNibbles(mlir::func::FuncOp kernel, const Machine &machine);

} // namespace tegula::cpu
