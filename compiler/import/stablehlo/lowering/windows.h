// Sliding windows, as pooling and convolution have them.
#pragma once

#include "compiler/import/stablehlo/lowering/attributes.h"
#include "compiler/import/stablehlo/lowering/padding.h"

namespace tegula::stablehlo {

/// A window along one dimension of a padded tensor. Its element k, at its place p, lies at
/// p * stride + k * dilation.
struct Window {
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Padding padding;

  /// How many places the window has along a dimension that is `length` long before padding.
  Index places(Index length) const;
};

using Windows = llvm::SmallVector<Window>;

/// Checks and joins lists that have an entry for each dimension, and two in `padding`.
Windows makeWindows(GraphBuilder &builder, const Indices &sizes, const Indices &strides,
                    const Indices &dilations, const Indices &padding, const Indices &steps);

} // namespace tegula::stablehlo
