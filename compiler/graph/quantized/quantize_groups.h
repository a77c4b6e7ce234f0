// The same as quantize.h, with a scale for each group of neighbours along the depth. These are the
// two factors of a grouped product (weights/grouped.h).
#pragma once

#include "compiler/graph/quantized/shared.h"

namespace tegula::quantized {

constexpr int64_t kWeightGroup = 32;

/// Codes of 4 or 6 `bits`. Each group along `depth` has a scale in bf16, the best of a few.
mlir::Value quantizeWeightGroups(Builder &builder, mlir::Value weights, unsigned depth,
                                 int64_t bits);

/// Signed codes of 8 or 16 `bits`, in groups along the last dimension, which is static.
mlir::Value quantizeActivationGroups(Builder &builder, mlir::Value activations, int64_t groupSteps,
                                     unsigned bits);

} // namespace tegula::quantized
