// The state of ops that draw random numbers without being given a key.
//
// Each has a mutable global of one i64 that counts its passes, and hashes that count. The runtime
// starts each count at a place of its own, which the session's seed decides. To the compiler it is
// state like any other.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On such a global.
constexpr llvm::StringLiteral kRandomStateAttr = "tg.random";

} // namespace tegula
