// What `useIntegers` asks of a product of floats, besides that its factors are quantized.
#pragma once

#include "compiler/schedule/machine.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace tegula::quantized {

/// Whether bytes are multiplied faster than floats.
bool multipliesBytes(const Machine &machine);

/// Whether its sums start from zero, and are too short to overflow an i32.
bool canSumAsIntegers(mlir::linalg::GenericOp product);

} // namespace tegula::quantized
