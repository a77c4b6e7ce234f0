// Look-ups in tables that fit a few registers, where the target can permute them by an index.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::cpu {

/// Rewrites two things in an emitted kernel:
///
/// - Each `float((bundle << left) >> 28)`. AVX-512's permutation reads only the low four bits of an
///   index, so two instructions do the work of three.
/// - Each gather by bytes from a whole buffer of 256 bytes.
void lookUpInRegisters(mlir::func::FuncOp kernel, const Machine &machine);

} // namespace tegula::cpu
