// Every target by its name, and the back end for each.
#pragma once

#include "compiler/backend/image.h"
#include "compiler/backend/target.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// `name` is "vulkan" or one of its two forms, "cuda:sm_NN", or what `cpuTarget` takes. Any other
/// is bad input.
mlir::FailureOr<Target> targetNamed(llvm::StringRef name, const Precision &precision,
                                    mlir::MLIRContext &context);

/// "vulkan" also stands for "vulkan:matrices", where a program has a use for that.
std::optional<Target> matrixTargetOf(const Target &target, mlir::MLIRContext &context);

/// Compiles the kernels of a module in the kernel form, which it leaves as it is.
mlir::FailureOr<Image> compileImage(mlir::ModuleOp module, const Target &target,
                                    const Listings &listings = {});

} // namespace tegula
