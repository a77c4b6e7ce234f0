// Sums of products: dots, and the core of convolutions.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// Sums the product of the first two inputs over the loops that are not `kept`, into a tensor of
/// type `element`. Narrow floats accumulate in f32.
Tensor contract(GraphBuilder &builder, llvm::ArrayRef<Size> loops, llvm::ArrayRef<Read> inputs,
                llvm::ArrayRef<int64_t> kept, mlir::Type element);

} // namespace tegula::building
