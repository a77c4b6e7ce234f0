// What the graph knows of a conversion, and a kernel can use.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On an `arith.fptosi` of a `math.roundeven` of an f32: the lowest and the highest result, as an
/// array of i64. Both fit in 16 bits.
constexpr llvm::StringLiteral kBoundsAttr = "tg.bounds";

} // namespace tegula
