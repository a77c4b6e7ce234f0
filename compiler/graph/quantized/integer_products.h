// Parts of `useIntegers`: what it asks of a product of floats besides that its factors are
// quantized, and what it does for a pooling.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace tegula::quantized {

/// Whether bytes are multiplied faster than floats.
bool multipliesBytes(const Machine &machine);

/// Whether its sums start from zero, and are too short to overflow an i32.
bool canSumAsIntegers(mlir::linalg::GenericOp product);

/// Gives the readers of a maximum over dequantized numbers one that is taken of their codes. Leaves
/// any other generic alone.
void poolCodes(mlir::linalg::GenericOp pooling);

} // namespace tegula::quantized
