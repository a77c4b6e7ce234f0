// Division and square roots that are correctly rounded on every device.
//
// Vulkan lets a quotient of f32 be 2.5 ULP off, a root more, and those of f64 be no better. So
// floor(6 / 3) could be 1. Here a float only guesses the next digits of the result. The remainder
// is kept exactly, in integers, and its sign decides the last bit.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::spirv {

/// Replaces each `arith.divf` and `math.sqrt` of a scalar f32 or f64.
void expandDivisionsAndRoots(mlir::func::FuncOp kernel);

} // namespace tegula::spirv
