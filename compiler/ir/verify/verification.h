// What the verifiers of several forms share.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Whether `op` is `arith` on integers and indices, which host code can compute.
bool isHostArithmetic(mlir::Operation *op);

/// Whether `op` makes tensors out of others in a way that only a kernel can.
bool isTensorArithmetic(mlir::Operation *op);

/// Whether `op` is one that host code may hold in both the graph form and the dispatched form.
bool isHostOp(mlir::Operation *op);

/// Checks that the op's results and the arguments of its blocks are signless scalars, ranked
/// tensors of them, or buffers.
mlir::LogicalResult verifyTypes(mlir::Operation *op);

/// Checks an op for which `isTensorArithmetic` holds, and the scalar code in its regions.
mlir::LogicalResult verifyTensorArithmetic(mlir::Operation *op);

/// Checks the body of a kernel of the dispatched form or the planned form.
mlir::LogicalResult verifyDispatchedKernel(mlir::func::FuncOp kernel);

/// Checks that the module holds only globals and functions of one block, and runs `verifyOp` on the
/// host code. It is not run on the ops inside tensor arithmetic.
mlir::LogicalResult
verifyHostCode(mlir::ModuleOp module,
               llvm::function_ref<mlir::LogicalResult(mlir::Operation *)> verifyOp);

} // namespace tegula
