// Softmax and the norms. Each is a few passes over rows, which the dispatch stage makes one kernel.
//
// Like every layer they trust the ranks and axes that they are given, and check the sizes. A tensor
// with a null value is absent.
#pragma once

#include "compiler/import/builder/operations.h"

namespace tegula::layers {

using namespace building;

/// With `allowsEmptyRows`, a row of -inf gives zeros instead of NaNs. Narrow floats are rounded
/// after each step, as in ONNX's definition. Only the sum is in f32.
Tensor softmax(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> axes,
               bool allowsEmptyRows = false);
Tensor logSoftmax(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> axes);

struct Norm {
  double epsilon = 0;
  /// Applied to the normalized tensor, to whose shape they are broadcast. Either may be absent.
  Tensor scale = {};
  Tensor shift = {};
  /// False for an RMS norm, which has no mean.
  bool centers = true;
};

/// All are at least f32. The statistics can be broadcast to what they were taken of.
struct Normalized {
  Tensor tensor;
  Tensor mean;
  Tensor variance;
  Tensor inverseDeviation;
};

/// To a mean square of 1 along the axes.
Normalized normalize(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<int64_t> axes,
                     const Norm &norm);
/// Each group of the channels along axis 1, with all later axes. The scale and the shift are
/// vectors over the channels.
Normalized normalizeGroups(GraphBuilder &builder, const Tensor &tensor, int64_t groups,
                           const Norm &norm);
/// Each channel along `axis`, by the given statistics or else by its own. They, the scale and the
/// shift are vectors over the channels.
Normalized normalizeBatch(GraphBuilder &builder, const Tensor &tensor, int64_t axis,
                          const Norm &norm, const Tensor &mean = {}, const Tensor &variance = {});

} // namespace tegula::layers
