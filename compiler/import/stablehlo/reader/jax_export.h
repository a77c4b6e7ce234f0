// The container that `jax.export.Exported.serialize` writes: a FlatBuffer, with no identifier,
// around a portable artifact.
//
// The artifact's `main` is not quite the function that was exported. It lacks the arguments that
// the function does not use, and an export for several platforms takes the platform's number
// first. Only the container records either.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <optional>

namespace tegula::stablehlo {

class JaxExport {
public:
  /// Nothing unless `file` is a whole container. The result points into it.
  static std::optional<JaxExport> parse(llvm::StringRef file);

  llvm::StringRef bytecode() const { return bytecode_; }

  /// Gives `main`, as read from `bytecode`, the arguments of the function that was exported.
  mlir::LogicalResult restoreSignature(mlir::ModuleOp module) const;

  struct Argument {
    int8_t elementCode = 0;
    llvm::SmallVector<int64_t> shape;
  };

private:
  llvm::StringRef bytecode_;
  llvm::SmallVector<llvm::StringRef> platforms_;
  llvm::SmallVector<Argument> arguments_;
  llvm::SmallVector<uint16_t> keptArguments_;
};

} // namespace tegula::stablehlo
