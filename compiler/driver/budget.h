// Makes a program fit the memory that its user names.
//
// Only the finished plan knows how much memory a program needs, and only the graph form can be
// sliced. So this is a loop: compile a copy as far as the kernel form, read its timeline, slice the
// graph where too much is live, and try again. What comes out is an ordinary graph with more loops.
#pragma once

#include "compiler/driver/pipeline.h"

namespace tegula {

/// A number of bytes as users write it: 6GiB, 1.5GB, 4096.
mlir::FailureOr<int64_t> parseBudget(llvm::StringRef text, mlir::MLIRContext &context);

/// Afterwards no function of `module`, which is in the graph form, needs more than `budgetBytes`.
mlir::LogicalResult fitBudget(mlir::ModuleOp module, int64_t budgetBytes,
                              const Compilation &compilation);

} // namespace tegula
