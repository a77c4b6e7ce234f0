// The stage from the dispatched form to the planned form.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Gives every tensor of the host code a place in memory, and turns dispatches into launches.
mlir::LogicalResult planMemory(mlir::ModuleOp module);

} // namespace tegula
