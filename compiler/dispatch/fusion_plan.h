// The second half of fusion: which expressions share a kernel.
//
// A block is walked from its start. An expression joins the kernel of one that it reads, if each of
// its ops can be placed in that kernel's loops (see placement.h). That is how a bias and an
// activation follow a matmul, and how the reductions of a softmax come together. What no other
// kernel reads is then never stored. Last, the three kernels of an attention become one.
#pragma once

#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/dialect/kernels.h"

#include <llvm/ADT/SetVector.h>

#include <vector>

namespace tegula {

struct FusedKernel {
  KernelKind kind = KernelKind::Map;
  mlir::Operation *seed = nullptr;
  /// Views may be in several kernels.
  llvm::DenseSet<mlir::Operation *> ops;
  /// The values that are needed outside.
  llvm::SetVector<mlir::Value> results;
  /// The dispatch goes before this op.
  mlir::Operation *anchor = nullptr;
};

/// The kernels of `block`, in the order in which they run. Constants must be at its start.
std::vector<FusedKernel> planFusion(mlir::Block &block, const FusionOptions &options);

} // namespace tegula
