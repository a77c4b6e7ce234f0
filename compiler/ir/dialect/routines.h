// A routine is a private function of the kernel form that kernels and other routines call. It takes
// and gives scalars or vectors, and touches no memory. Only code for a CPU has any.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

constexpr llvm::StringLiteral kRoutineAttr = "tg.routine";
/// On a routine that is called for unusual values only, so that its callers need not plan for it.
constexpr llvm::StringLiteral kRareAttr = "tg.rare";

inline bool isRoutine(mlir::func::FuncOp function) {
  return function->hasAttr(kRoutineAttr);
}

inline llvm::SmallVector<mlir::func::FuncOp> routinesOf(mlir::ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<mlir::func::FuncOp>(), isRoutine);
}

} // namespace tegula
