// Which emitter an op needs.
#pragma once

#include "compiler/ir/dialect/kernels.h"

#include <optional>

namespace tegula {

/// The kind of kernel that `op` would be the seed of, or nothing if it is host code.
std::optional<KernelKind> kindOfSeed(mlir::Operation *op);

/// The operands that `op` overwrites to make its results, one for each result or none.
llvm::MutableArrayRef<mlir::OpOperand> updatedOperands(mlir::Operation *op);

} // namespace tegula
