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

/// Four bits each. The scale of a group is a whole multiple of one that holds along all of `depth`,
/// and is chosen to leave the least squared error. A code times that multiple fits a byte, so these
/// weights can go to an integer product too. `isForIntegers` writes the arithmetic that way.
mlir::Value quantizeToNibbles(Builder &builder, mlir::Value weights, unsigned depth,
                              bool isForIntegers);

/// Unsigned bytes that cover the range which the elements have in each call, and zero.
mlir::Value quantizeByRange(Builder &builder, mlir::Value activations,
                            llvm::ArrayRef<unsigned> dimensions);

} // namespace tegula::quantized
