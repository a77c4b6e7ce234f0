// What the verifiers of several forms share.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Whether `op` is `arith` on integers and indices, which host code can compute.
bool isHostArithmetic(mlir::Operation *op);

/// Whether `op` makes tensors out of others in a way that only a kernel can.
bool isTensorArithmetic(mlir::Operation *op);

/// Whether `value` is an argument of a function.
bool isFunctionArgument(mlir::Value value);

/// Checks the body of a kernel of the dispatched form or the planned form.
mlir::LogicalResult verifyDispatchedKernel(mlir::func::FuncOp kernel);

} // namespace tegula
