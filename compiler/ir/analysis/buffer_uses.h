// What an op of the planned form does to buffers, and so which ops must keep their order.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/SymbolTable.h>

namespace tegula {

/// The type of the tensor or scalar that each argument of a launch stands for, and whether it is
/// written.
llvm::SmallVector<std::pair<mlir::Type, bool>> launchOperandsOf(mlir::func::FuncOp kernel);

/// Those of one or more ops, with all that they hold.
class BufferUses {
public:
  BufferUses(mlir::Operation *op, const mlir::SymbolTable &symbols);

  void add(const BufferUses &other);
  /// Whether either writes, releases or hands on a buffer that the other uses.
  bool conflictsWith(const BufferUses &other) const;

private:
  void note(mlir::Operation *op, const mlir::SymbolTable &symbols);

  /// Whether each buffer is written.
  llvm::SmallDenseMap<mlir::Value, bool, 8> isWritten_;
};

} // namespace tegula
