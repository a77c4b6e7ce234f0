// The stage from the graph form to the dispatched form.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Makes control flow carry the dynamic sizes of its tensors as values of their own.
mlir::LogicalResult carrySizes(mlir::ModuleOp module);

struct FusionOptions {
  /// Otherwise an op shares its kernel only with the views that it reads through.
  bool fuses = true;
  /// Whether attention is fused as suits a GPU: with a softmax always, and else from a few queries
  /// on.
  bool sharesAnyKeys = false;
  /// Whether a chain of stages may be one kernel (ir/analysis/stages.h).
  bool joinsStages = false;
  /// Whether each reader computes a mask of indices and small tensors itself, as one of indices
  /// alone always does. Attention on a GPU can then tell what it hides by bounds.
  bool computesMasks = false;
};

/// Fuses tensor ops into kernels, and leaves a dispatch in the place of each.
mlir::LogicalResult formDispatches(mlir::ModuleOp module, const FusionOptions &options);

/// Notes the roundings that attention on a GPU leaves out.
mlir::LogicalResult loosenSoftmaxes(mlir::ModuleOp module, const Machine &machine);

/// Gives attention with few queries the memory in which tiles that share its keys can meet.
mlir::LogicalResult shareKeys(mlir::ModuleOp module, const Machine &machine);

/// Everything about a function but its name and its locations.
std::string fingerprint(mlir::func::FuncOp function);

/// Keeps one of each set of equal kernels.
mlir::LogicalResult deduplicateKernels(mlir::ModuleOp module);

} // namespace tegula
