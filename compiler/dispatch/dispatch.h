// The stage from the graph form to the dispatched form.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Makes control flow carry the dynamic sizes of its tensors as values of their own.
mlir::LogicalResult carrySizes(mlir::ModuleOp module);

/// Fuses tensor ops into kernels, and leaves a dispatch in the place of each. Unless
/// `fuses`, an op shares its kernel only with the views that it reads through.
mlir::LogicalResult formDispatches(mlir::ModuleOp module, bool fuses = true);

/// Keeps one of each set of equal kernels.
mlir::LogicalResult deduplicateKernels(mlir::ModuleOp module);

} // namespace tegula
