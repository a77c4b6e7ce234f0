// The `ml_program` globals in which TensorFlow, older JAX and torch-mlir keep weights and state.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Turns each global that nothing stores to into constants where it is loaded, so that only state
/// is left. Fails for one that is loaded and has no value.
mlir::LogicalResult inlineConstantGlobals(mlir::ModuleOp module);

} // namespace tegula
