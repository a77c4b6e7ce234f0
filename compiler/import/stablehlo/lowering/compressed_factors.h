// The factors of a `dot_general` may be stored as codes with a scale for each block, or as the one
// element of each group that is not zero. Further operands hold the scales and the positions.
#pragma once

#include "compiler/import/stablehlo/lowering/rules.h"

namespace tegula::stablehlo {

/// The numbers that operand 0 or 1 of a `dot_general` stands for.
Tensor expandedFactor(const SourceOp &op, unsigned number);

} // namespace tegula::stablehlo
