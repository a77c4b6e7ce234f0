// The way through LLVM, which the back ends for CPUs and for CUDA share.
//
// Each kernel and each routine is lowered, optimized and compiled on its own, so they compile in
// parallel and the bytes of one never depend on another.
#pragma once

#include "compiler/backend/image.h"

#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <functional>
#include <memory>
#include <vector>

namespace tegula {

/// Its functions are called from several threads at once.
struct LlvmBackEnd {
  /// Null after an error.
  std::function<std::unique_ptr<llvm::Module>(mlir::func::FuncOp, llvm::LLVMContext &)> lower;
  std::function<std::unique_ptr<llvm::TargetMachine>()> makeMachine;
  /// In the syntax of LLVM's `opt`.
  llvm::StringRef passes;
  llvm::CodeGenFileType product;
  /// If there is one, it runs after the passes.
  void (*finish)(llvm::Module &) = nullptr;
};

/// One object file or assembly text for each kernel, in the module's order, then for each routine.
mlir::FailureOr<std::vector<std::string>>
compileWithLlvm(mlir::ModuleOp module, const LlvmBackEnd &backEnd, const Listings &listings);

} // namespace tegula
