// Convolution: a contraction of the kernel with the windows of a padded input.
//
// The loops follow the result's own layout, and the sums run in the kernel's. Groups split one
// dimension of each tensor in two, which adds a loop that all three follow.
#pragma once

#include "compiler/import/builder/windows.h"

namespace tegula::building {

/// Which dimension of a tensor is which. A kernel's `batch` is its output features.
struct Layout {
  int64_t batch;
  int64_t feature;
  Dimensions spatial;
};

struct Convolution {
  Tensor input;
  Tensor kernel;
  Layout inputLayout;
  Layout kernelLayout;
  Layout outputLayout;
  /// One for each spatial dimension, with a constant stride and dilation.
  Windows windows = {};
  /// Both are positive, and one of them is 1.
  int64_t featureGroups = 1;
  int64_t batchGroups = 1;
};

/// Checks the features and the groups. The layouts must fit the tensors' ranks.
Tensor convolve(GraphBuilder &builder, const Convolution &convolution, mlir::Type element);

} // namespace tegula::building
