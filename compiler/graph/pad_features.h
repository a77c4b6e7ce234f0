// A dot-product instruction takes several features at once. An image with three gets a fourth,
// whose weights are zeros, as it is padded anyway. Its windows can then be read in place.
#pragma once

#include "compiler/ir/analysis/reductions.h"

namespace tegula {

/// Makes the innermost depth of a convolution a multiple of `steps`. Changes nothing unless the
/// rows come from a padding.
void padFeatures(mlir::linalg::GenericOp convolution, const Contraction &contraction,
                 int64_t steps);

} // namespace tegula
