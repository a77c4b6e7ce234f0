// A compile that keeps the program as it was after each step, and loads the module that it makes.
#pragma once

#include "compiler/driver/monitor.h"
#include "compiler/verify/reference/interpreter.h"
#include "compiler/verify/verify.h"
#include "runtime/api/session.h"
#include "runtime/io/tensor.h"

#include <mlir/IR/OwningOpRef.h>

namespace tegula::verify {

struct Snapshot {
  /// The step that made it. Empty for the source.
  std::string step;
  mlir::OwningOpRef<mlir::ModuleOp> program;

  mlir::func::FuncOp function(llvm::StringRef name) const {
    return program.get().lookupSymbol<mlir::func::FuncOp>(name);
  }
};

/// The module as one of its processes has loaded it.
struct Loaded {
  std::shared_ptr<const runtime::Executable> executable;
  /// The module that a user gets, if it has joined kernels. Null otherwise.
  std::shared_ptr<const runtime::Executable> joined;
  /// External parameters as their files have them, and the weights that the loader made of them.
  reference::Weights weights;
};

struct Build {
  /// From the source to the last form whose kernels work on tensors, which is the planned one.
  std::vector<Snapshot> snapshots;
  /// The kernel form, with no loop joined. Its host code is what each `executable` runs.
  Snapshot lowered;
  std::unique_ptr<std::string> moduleBytes;
  std::unique_ptr<std::string> joinedBytes;
  /// By rank. Most programs have one.
  std::vector<Loaded> processes;
};

/// `options` name one target. `source` stays as it is.
mlir::FailureOr<Build> build(mlir::ModuleOp source, const VerifyOptions &options, Monitor &monitor,
                             const StepHook &hook);

/// The same elements, which the result keeps alive.
reference::Tensor adoptTensor(runtime::Tensor tensor, mlir::Type elementType);

} // namespace tegula::verify
