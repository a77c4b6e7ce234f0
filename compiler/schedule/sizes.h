// Sizes as schedules know them.
#pragma once

#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <optional>

namespace tegula {

/// Nothing where the size is dynamic.
using StaticSize = std::optional<int64_t>;

/// Stands in for a dynamic size when work is estimated. A guess.
constexpr int64_t kAssumedSize = 256;

/// The terms that a product adds up before it banks their sum (kernel/sum_loop.h). They are more
/// than for other sums, because its banked parts do not stay in registers.
constexpr int64_t kProductBlockTerms = 512;

/// A launch with enough work has this many tiles for each core, so that all end at about one time.
constexpr int64_t kTilesPerCore = 4;
/// With this many, one more on some cores adds under a tenth to a launch.
constexpr int64_t kMostTilesPerCore = 12;

/// At least 1, so that it can be divided by.
inline int64_t estimate(StaticSize size) {
  return std::max<int64_t>(size.value_or(kAssumedSize), 1);
}

/// The least power of two that holds `count`, within the bounds. `most` if it is dynamic.
inline int64_t powerOfTwoFor(StaticSize count, int64_t least, int64_t most) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(std::clamp(count.value_or(most), least, most)));
}

} // namespace tegula
