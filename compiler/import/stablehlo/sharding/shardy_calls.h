// Until the middle of 2025, `jax.export` could hold no op of Shardy's. It wrote shardings as
// strings among the `mhlo.frontend_attributes`, and a manual computation as a call between two
// custom calls.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula::stablehlo {

/// Turns those back into Shardy's own attributes and ops.
mlir::LogicalResult restoreShardyOps(mlir::ModuleOp module);

/// The target of a custom call. Empty for any other op, and for null.
llvm::StringRef targetOf(mlir::Operation *op);

} // namespace tegula::stablehlo
