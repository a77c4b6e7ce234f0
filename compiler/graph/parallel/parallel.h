// The steps that leave no thread of a GPU to do a long reduction, scan, sort or scatter alone.
//
// They are written with the ops that the graph form already has, so `verify` checks them, and CUDA
// and Vulkan share them. None needs an atomic, and each fixes its order by the shapes alone. For a
// CPU they do nothing.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// For a CPU, in the place of `regroupSteps`: gives up the freedom that the model has left.
mlir::LogicalResult keepOrder(mlir::ModuleOp module);

/// Finds the combiners that are associative. It marks their scans and scatters, and makes scans of
/// their reductions. It needs the inputs as they were imported, and the totals not yet widened.
mlir::LogicalResult regroupSteps(mlir::ModuleOp module, const Machine &machine);

/// Sorts the updates of a scatter by where they go, so that each element's are one thread's.
mlir::LogicalResult sortUpdates(mlir::ModuleOp module, const Machine &machine);

/// These cut long lines into parts for many workgroups, and put the parts together. They also spare
/// a kernel the results that nobody reads, which any simplifying afterwards would undo.
mlir::LogicalResult splitSorts(mlir::ModuleOp module, const Machine &machine);
mlir::LogicalResult splitScans(mlir::ModuleOp module, const Machine &machine);

} // namespace tegula
