// The stage from the planned form to the kernel form.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Rewrites each kernel as loops over vectors, and gives each launch its tiles and scratch.
mlir::LogicalResult emitKernels(mlir::ModuleOp module, const Machine &machine);

} // namespace tegula
