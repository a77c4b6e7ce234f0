// A *ramp* is a constant of integers that grow in equal steps, as `np.arange` makes them. Masks are
// often made of those, and only as arithmetic on indices do they show what they hide.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// Gives each elementwise op that reads a long ramp a generic that computes it instead.
void computeRamps(mlir::ModuleOp module);

} // namespace tegula
