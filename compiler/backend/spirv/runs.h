// Finds the accesses of neighbouring elements that can be one access of up to 16 bytes.
//
// A kernel is scalar, and puts such accesses side by side (kernel/gpu/neighbours.h). A driver need
// not merge them, least of all those of elements that are narrower than a register.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::spirv {

/// Where a load or a store starts.
struct Access {
  mlir::Value buffer;
  mlir::Value offset;
  uint64_t alignmentBytes = 1;

  int64_t elementBytes() const;
};

std::optional<Access> accessOf(mlir::Operation *op);

/// Loads, or stores, of elements that follow each other from a multiple of their number.
using Run = llvm::SmallVector<mlir::Operation *>;

/// By its members. A run of loads can be done at the first of them to come, and one of stores at
/// the last. Views are left alone.
llvm::DenseMap<mlir::Operation *, Run> findRuns(mlir::func::FuncOp kernel);

} // namespace tegula::spirv
