// From a kernel in the kernel form to LLVM IR with the calling convention of format/.
#pragma once

#include <llvm/IR/Module.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <memory>

namespace tegula {

/// Loads what `lowerToLlvm` needs. Dialects cannot be loaded while several threads use the context.
void prepareForLlvm(mlir::MLIRContext &context);

/// A module whose one external function has the kernel's name. Null after an error.
std::unique_ptr<llvm::Module> lowerToLlvm(mlir::func::FuncOp kernel, llvm::LLVMContext &context);

} // namespace tegula
