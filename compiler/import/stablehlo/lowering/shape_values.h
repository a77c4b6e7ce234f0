// Sizes that a program computes.
//
// StableHLO has no scalars, so a dynamic shape is a small tensor, concatenated from constants and
// from arithmetic on the sizes of other tensors. Looking through those ops finds the static sizes
// among them, and shows when two dynamic ones are the same.
#pragma once

#include "compiler/import/stablehlo/lowering/translator.h"

namespace tegula::stablehlo {

/// An element of a tensor of integers, by its row-major number. Sizes are taken not to wrap.
Size shapeValue(Translator &translator, mlir::Value source, int64_t number);

/// Checks a rank-0 boolean tensor, and tells the builder if it says that two sizes are equal.
void assertSizes(Translator &translator, mlir::Value condition, llvm::StringRef message,
                 llvm::ArrayRef<Size> values);

} // namespace tegula::stablehlo
