// Sliding windows, as pooling and convolution have them.
#pragma once

#include "compiler/import/builder/padding.h"

namespace tegula::building {

/// A window along one dimension of a padded tensor. Its element k, at its place p, lies at
/// p * stride + k * dilation.
struct Window {
  Size size = 1;
  Size stride = 1;
  Size dilation = 1;
  Padding padding;

  /// How many places the window has along a dimension that is `length` long before padding.
  Size places(Size length) const;
};

using Windows = llvm::SmallVector<Window>;

/// Checks and joins lists that have an entry for each dimension, and two in `padding`.
Windows makeWindows(GraphBuilder &builder, const Sizes &sizes, const Sizes &strides,
                    const Sizes &dilations, const Sizes &padding, const Sizes &steps);

/// The loops of a nest over windows: one for each dimension's places, then one for each dimension
/// in which a window has several elements.
struct WindowNest {
  WindowNest(const Windows &windows, const Shape &shape);

  Dimensions outer() const { return dimensionsBelow(std::ssize(places)); }
  Dimensions inner() const { return dimensionsBelow(std::ssize(loops), outer()); }

  bool isLinear() const;
  /// For a linear nest: the current element of a padded tensor.
  Read read(GraphBuilder &builder, const Tensor &padded) const;
  /// Inside the nest: the position of the current element of a padded tensor.
  Sizes position(GraphBuilder &builder) const;

  const Windows &windows;
  Shape places;
  Shape loops;
  Dimensions innerLoop;
};

} // namespace tegula::building
