// The greatest few elements along a dimension, without sorting all of them.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// Gives the `count` elements with the greatest keys, in that order, and their positions. Of equal
/// keys the earlier comes first. `keyOf` makes a boolean or an integer of an element.
Tensors topK(GraphBuilder &builder, const Tensor &tensor, int64_t dimension, Size count,
             mlir::Type positionType, llvm::function_ref<Scalar(Scalar)> keyOf);

} // namespace tegula::building
