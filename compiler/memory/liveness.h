// Where the tensors of dispatched host code are used for the last time.
//
// A reshape is only another name for its source, so all questions are asked about the *root*: the
// tensor at the start of the chain of reshapes. They are asked for one block at a time. A use deep
// inside control flow counts, for each block around it, as a use by the op of that block.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

class TensorLiveness {
public:
  explicit TensorLiveness(mlir::func::FuncOp function);

  mlir::Value rootOf(mlir::Value tensor) const;

  /// The last op of `block` that uses the root, or null.
  mlir::Operation *lastUserIn(mlir::Block *block, mlir::Value root) const;

  /// The roots whose last user in its own block is `op`, in a fixed order.
  llvm::ArrayRef<mlir::Value> lastUsedBy(mlir::Operation *op) const;

private:
  llvm::DenseMap<mlir::Value, mlir::Value> roots_;
  llvm::MapVector<std::pair<mlir::Block *, mlir::Value>, mlir::Operation *> lastUsers_;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Value, 2>> lastUsed_;
};

} // namespace tegula
