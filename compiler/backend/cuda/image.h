// The back end for CUDA: from the kernel form to PTX (format/gpu_abi.h), through LLVM's NVPTX.
//
// The driver compiles PTX for the GPU at hand when it loads it, so no toolkit is needed.
#pragma once

#include "compiler/backend/image.h"
#include "compiler/backend/target.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

mlir::FailureOr<Image> compileCudaImage(mlir::ModuleOp module, const Target &target,
                                        const Listings &listings);

} // namespace tegula
