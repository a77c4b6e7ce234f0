// Cuts a fault out of its model, into a program and inputs that show it on their own.
//
// A wrong kernel needs just that kernel. For any other fault, ops are dropped from both ends of the
// function for as long as the same culprit is still found. What the dropped ops computed becomes
// arguments. The ops that remain also tell where in the model the fault is.
#pragma once

#include "compiler/verify/build.h"
#include "compiler/verify/findings.h"

namespace tegula::verify {

/// A program of one function, and what to call that with.
struct Case {
  mlir::OwningOpRef<mlir::ModuleOp> program;
  Tensors arguments;
  /// For one target, and with the form that the program is in.
  VerifyOptions options;

  mlir::func::FuncOp function() const;
};

/// The whole function. External parameters become constants.
Case caseOfFunction(const Build &build, llvm::StringRef function, const Tensors &arguments,
                    const VerifyOptions &options);

/// Nothing if the kernel has a type that no argument can have.
std::optional<Case> caseOfKernel(const KernelCall &call, const VerifyOptions &options);

using ShowsFault = llvm::function_ref<bool(const Case &)>;

/// The smallest part of `whole` that was found to show the fault.
Case shrink(Case whole, ShowsFault showsFault);

/// The ops of the function that do any work on its arguments.
llvm::SmallVector<mlir::Operation *> workOf(mlir::func::FuncOp function);

/// Writes program.mlir and input_N.npy. Gives the arguments of `tegula` that show the fault there.
runtime::Result<std::string> writeReproducer(const Case &small, const Finding &finding,
                                             const std::string &folder);

} // namespace tegula::verify
