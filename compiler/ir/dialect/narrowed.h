// How `verify` finds the layers that a flag of schedule/precision.h has changed.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// The one step that changes what a program means.
constexpr llvm::StringLiteral kNarrowingStep = "narrow-products";

/// After each generic that it changes, that step leaves a dead copy of it as it was, for `verify`
/// to compare with. The copy has this attribute, which says in words what was done.
constexpr llvm::StringLiteral kNarrowedAttr = "tg.narrowed";

} // namespace tegula
