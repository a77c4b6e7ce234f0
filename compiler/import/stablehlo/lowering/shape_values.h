// Sizes that a program computes.
//
// StableHLO has no scalars, so a dynamic shape is a small tensor, concatenated from constants and
// from arithmetic on the sizes of other tensors. Looking through those ops finds the static sizes
// among them, and shows when two dynamic ones are the same.
#pragma once

#include "compiler/import/stablehlo/lowering/translator.h"

namespace tegula::stablehlo {

/// An element of a tensor of integers, by its row-major number. Sizes are taken not to wrap.
Index shapeValue(Translator &translator, mlir::Value source, int64_t number);

/// Tells the builder of the equal sizes that follow from a condition that has been checked.
void assumeTrue(Translator &translator, mlir::Value condition);

} // namespace tegula::stablehlo
