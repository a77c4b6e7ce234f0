// Ways to see what a function computes on its way, one dispatch at a time.
//
// Both count a function's dispatches from 0, in the order of the text of the dispatched form. One
// in a loop counts once.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Has each dispatch print its inputs and outputs, under the name FUNCTION_dispatch_NUMBER.
void traceDispatches(mlir::ModuleOp module);

/// Ends a function after one of its dispatches, and has it return that dispatch's results. `place`
/// is FUNCTION:NUMBER, or a number alone for the only function or else `main`.
mlir::LogicalResult breakAtDispatch(mlir::ModuleOp module, llvm::StringRef place);

} // namespace tegula
