// From the kernel form to machine code.
//
// LLVM makes an object of each kernel. These are then linked, in this process, into an image that
// has no imports and no relocations: to load it is to map it at a page and make it executable.
#pragma once

#include "compiler/backend/image.h"
#include "compiler/backend/target.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

mlir::FailureOr<Image> compileCpuImage(mlir::ModuleOp module, const Target &target,
                                       const Listings &listings = {});

} // namespace tegula
