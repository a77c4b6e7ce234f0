// Inlines every call, so that later stages see each entry function whole.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Replaces calls and composites by the bodies that they name, and erases the private functions
/// that no custom call names. Refuses recursion, and a program that would grow beyond all use.
mlir::LogicalResult inlineCalls(mlir::ModuleOp module);

/// Replaces `op` by the ops of `body`, whose arguments become `arguments`. Fails, with an error,
/// where the types at either end do not fit.
mlir::LogicalResult replaceByBody(mlir::Operation *op, mlir::Block &body,
                                  mlir::ValueRange arguments);

} // namespace tegula
