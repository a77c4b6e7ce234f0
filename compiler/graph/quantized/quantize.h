// Rounds tensors to integers. Each function writes the ops that do it, and gives the tensor of f32
// that the integers stand for. So weights are quantized when constants are evaluated, which for
// external parameters is when the module is loaded.
//
// `dimensions` are those along which one scale holds. A NaN or an infinity makes its scale one too.
#pragma once

#include "compiler/graph/quantized/shared.h"

namespace tegula::quantized {

/// Its inverse is finite.
constexpr double kSmallestScale = std::numeric_limits<float>::min();

Term asFloat(Term x);
/// The nearest whole number in a range. A NaN gives the lowest.
Term nearestWithin(Term x, double lowest, double highest);
Term toCode(Term whole, unsigned bits);

/// Signed bytes, with the scale that leaves the least squared error.
mlir::Value quantizeToBytes(Builder &builder, mlir::Value weights,
                            llvm::ArrayRef<unsigned> dimensions);

/// Unsigned bytes that cover the range which the elements have in each call, and zero.
mlir::Value quantizeByRange(Builder &builder, mlir::Value activations,
                            llvm::ArrayRef<unsigned> dimensions);

} // namespace tegula::quantized
