// The output of a command.
#pragma once

#include "compiler/driver/commands.h"
#include "runtime/base/output_file.h"

#include <llvm/Support/raw_ostream.h>
#include <mlir/IR/BuiltinOps.h>

#include <memory>

namespace tegula {

/// A stream into a file that is replaced whole, by `commit`, or not at all.
class Output : public llvm::raw_ostream {
public:
  /// Null after an error.
  static std::unique_ptr<Output> open(const std::string &path, mlir::MLIRContext &context);

  Output(runtime::OutputFile file, mlir::MLIRContext &context);
  ~Output() override;

  void printProgram(mlir::ModuleOp module, const PrintOptions &options);

  /// Reports the first failure of any write.
  mlir::LogicalResult commit();

private:
  void write_impl(const char *bytes, size_t size) override;
  uint64_t current_pos() const override { return position_; }

  runtime::OutputFile file_;
  mlir::MLIRContext &context_;
  runtime::Status status_;
  uint64_t position_ = 0;
};

} // namespace tegula
