// Padding and concatenation: tensors whose elements come from one of several places.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// What becomes of one dimension: its elements are set `step` apart, then `low` are added before
/// them and `high` after. A negative number cuts elements off.
struct Padding {
  Size low = 0;
  Size high = 0;
  Size step = 1;

  bool isNone() const { return low.is(0) && high.is(0) && step.is(1); }
  /// May be negative.
  Size paddedSize(Size size) const;
};

/// Cutting off more than there is leaves nothing. `filler` is called inside the loop nest.
Tensor pad(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Padding> paddings,
           llvm::function_ref<Scalar()> filler);

/// The parts must agree in all other dimensions.
Tensor concatenate(GraphBuilder &builder, llvm::ArrayRef<Tensor> parts, int64_t dimension);

} // namespace tegula::building
