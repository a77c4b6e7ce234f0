// Where Winograd's method would be wrong, and the direct sums that stand in for it there.
//
// The method mixes all pixels of a patch, and the ones that an output does not read cancel only up
// to rounding. So a no-data mark of 1e9 would leave hundreds in the outputs beside it, and a NaN
// would spread. Each call therefore measures its pixels. A patch takes the direct sums if one of
// its pixels is far larger than all that some output reads, or large enough to overflow.
//
// The choice is made for each patch from its own pixels, so no other part of a batch changes a
// result.
#pragma once

#include "compiler/graph/winograd/convolution.h"

namespace tegula::winograd {

struct Fallback {
  /// Of i1: [images, patches down, patches across].
  mlir::Value isNeeded;
  /// [images, patches down, patches across, 4, 4, output features]. Defined where it is needed.
  mlir::Value outputs;
};

Fallback makeFallback(mlir::ImplicitLocOpBuilder &builder, const Convolution &convolution);

} // namespace tegula::winograd
