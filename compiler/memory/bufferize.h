// Turns the tensors of a host function into buffers. block_planner.h tells how.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Rewrites `function` to the planned form, but for the offsets of its transients, which are zero.
mlir::LogicalResult bufferize(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);

} // namespace tegula
