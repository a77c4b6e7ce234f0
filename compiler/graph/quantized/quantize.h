// Rounds tensors to integers. Each function writes the ops that do it, and gives the tensor of f32
// that the integers stand for. So weights are quantized when constants are evaluated, which for
// external parameters is when the module is loaded.
//
// `dimensions` are those along which one scale holds. A NaN or an infinity makes its scale one too.
#pragma once

#include "compiler/graph/quantized/shared.h"

namespace tegula::quantized {

/// The weights along the depth that share a scale in `quantizeToNibbles`.
constexpr int64_t kNibbleGroup = 32;

/// Signed bytes, with the scale that leaves the least squared error.
mlir::Value quantizeToBytes(Builder &builder, mlir::Value weights,
                            llvm::ArrayRef<unsigned> dimensions);

/// Four bits each, which name one of 16 levels. Each group along `depth` has a scale in bf16, the
/// best of a few.
mlir::Value quantizeToNibbles(Builder &builder, mlir::Value weights, unsigned depth);

/// Unsigned bytes that cover the range which the elements have in each call, and zero.
mlir::Value quantizeByRange(Builder &builder, mlir::Value activations,
                            llvm::ArrayRef<unsigned> dimensions);

/// Signed codes of 8 or 16 `bits`, with a scale for each group along the last dimension, which is
/// static. This is the form that a grouped product takes.
mlir::Value quantizeByGroups(Builder &builder, mlir::Value activations, int64_t groupSteps,
                             unsigned bits);

} // namespace tegula::quantized
