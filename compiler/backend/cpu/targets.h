// The CPUs that Tegula compiles for.
//
// A module lists the features that its code may use, and the loader refuses a CPU that lacks one.
// So the list is kept short: a feature that no kernel can use, such as AES, is left out of the
// Target, whoever asked for it.
#pragma once

#include "compiler/backend/target.h"

#include <mlir/IR/MLIRContext.h>

namespace tegula {

/// `name` is "vmvx", or else "host", "aarch64" or one of LLVM's CPUs, such as "x86-64-v3", and then
/// any number of LLVM's features, each after a plus. Any other name is bad input.
mlir::FailureOr<Target> cpuTarget(llvm::StringRef name, mlir::MLIRContext &context);

} // namespace tegula
