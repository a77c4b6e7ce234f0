// What the schedules of products and of attention share.
#pragma once

#include "compiler/schedule/sizes.h"

namespace tegula::cpu {

/// With fewer blocks than this, two cores no longer finish together.
constexpr int64_t kWantedBlocks = 16;

inline int64_t ceilDivide(int64_t dividend, int64_t divisor) {
  return llvm::divideCeilSigned(dividend, divisor);
}

/// A dynamic size is taken for that of a typical prompt.
inline int64_t sizeOrGuess(StaticSize size) {
  return std::max<int64_t>(size.value_or(512), 1);
}

/// The multiple of `step` that cuts `size` most evenly into blocks of about `limit` or less.
inline int64_t evenBlock(StaticSize size, int64_t limit, int64_t step) {
  limit = std::max(limit, step);
  if (!size)
    return limit / step * step;
  int64_t blocks = ceilDivide(sizeOrGuess(size), limit);
  return ceilDivide(ceilDivide(sizeOrGuess(size), blocks), step) * step;
}

} // namespace tegula::cpu
