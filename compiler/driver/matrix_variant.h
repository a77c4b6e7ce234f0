// The second variant of `--target vulkan`, for devices with cooperative matrices.
//
// A device without them refuses any kernel that names them, so those kernels need a variant of
// their own. It starts from the same planned form as the first, and so shares all its weights.
#pragma once

#include "compiler/driver/modules.h"
#include "compiler/driver/pipeline.h"

namespace tegula {

/// Takes a copy of the `planned` program to the kernel form, and adds it to `programs` if it has a
/// use for the matrices. `tune` is null unless schedules are to be timed.
mlir::LogicalResult
addMatrixVariant(mlir::ModuleOp planned, Compilation compilation,
                 llvm::function_ref<mlir::LogicalResult(const Compilation &)> tune,
                 std::vector<TargetedProgram> &programs);

} // namespace tegula
