// Lets a kernel write a result over one of its arguments.
//
// That is safe where each element of the argument is needed only for the same element of the
// result, as in an activation or in the addition of a residual. The dispatch then calls a copy of
// the kernel that is marked as an update in place, and the planner treats it like any other update.
#pragma once

#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

class Overwriter {
public:
  explicit Overwriter(mlir::SymbolTable &symbols) : symbols_(symbols) {}

  /// Does nothing, and returns false, unless it is provably safe within the kernel.
  bool tryToOverwrite(tg::DispatchOp dispatch, unsigned argument, unsigned result);

  /// Erases the kernels that only their copies are left of.
  void finish();

private:
  mlir::SymbolTable &symbols_;
  /// The copies, by the kernel that each copies, its result and its argument.
  llvm::DenseMap<std::tuple<mlir::Operation *, unsigned, unsigned>, mlir::func::FuncOp> updaters_;
};

/// Has dispatches overwrite the large transients that they are the last to read.
void reuseDyingOperands(mlir::func::FuncOp function, mlir::SymbolTable &symbols);

} // namespace tegula
