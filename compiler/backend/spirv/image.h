// The back end for Vulkan: from the kernel form to SPIR-V (format/gpu_abi.h).
//
// The kernel form is structured and in SSA, as SPIR-V is, so it is encoded op by op, and the driver
// optimizes. MLIR's own SPIR-V dialect binds buffers through descriptors, whose size is limited.
#pragma once

#include "compiler/backend/image.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

mlir::FailureOr<Image> compileSpirvImage(mlir::ModuleOp module);

/// Of a kernel or a module, in the kernel form.
bool usesCooperativeMatrices(mlir::Operation *op);

} // namespace tegula
