// The back end for vmvx: from the kernel form to portable bytecode (format/vmvx.h).
//
// vmvx is a format of kernels, not a device. The emitters see a CPU with long vectors and few
// instructions, and the runtime launches its kernels on the same threads as machine code.
#pragma once

#include "compiler/backend/image.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Compiles the kernels of a module in the kernel form, which it leaves as it is.
mlir::FailureOr<Image> compileVmvxImage(mlir::ModuleOp module);

} // namespace tegula
