// A `math.fma` may round twice on a target that has no such instruction, unless it says otherwise.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On a `math.fma` that the program itself wrote, and whose product must therefore not be rounded.
constexpr llvm::StringLiteral kRoundsOnceAttr = "tg.rounds_once";

} // namespace tegula
