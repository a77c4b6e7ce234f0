// Rewrites of dispatched host code that leave less for memory planning to copy.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

/// Where a loop carries a value that it never changes, makes all readers use the initial value.
void bypassUnchangedCarries(mlir::func::FuncOp function);

/// Moves each update in place after the last reader of the old value, unless that needs the new
/// one.
void delayUpdates(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);

/// How a function uses the globals that it stores to.
struct StoredGlobals {
  /// Those that are never touched under control flow. Each is left with at most one load, of its
  /// value on entry, and no store: its last value is an extra operand of the function's return.
  llvm::SetVector<mlir::StringAttr> returned;
  /// The others, which keep their loads and stores.
  llvm::DenseSet<mlir::StringAttr> immediate;
};

StoredGlobals deferGlobalStores(mlir::func::FuncOp function);

} // namespace tegula
