// Turns a planned kernel into a function, and its ops into a dispatch.
#pragma once

#include "compiler/dispatch/fusion_plan.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Appends the kernel to `module`, and makes the users of its results use the dispatch. The
/// original ops stay, because later kernels may need copies of them.
void outlineKernel(const FusedKernel &fused, mlir::ModuleOp module, llvm::StringRef name);

} // namespace tegula
