// How many neighbouring elements one thread takes, so that it moves them in one access.
#pragma once

#include <cstdint>

namespace tegula::gpu {

/// The most that a thread can load or store at once.
constexpr int64_t kAccessBytes = 16;

/// Of the work on one element.
struct NeighbourFacts {
  /// Among the elements that are loaded and stored.
  int64_t narrowestBytes = kAccessBytes;
  int64_t widestBytes = 1;
  /// Scalar ops, and the tensor ops among them that divide, gather or call a math function.
  int64_t ops = 0;
  int64_t costlyOps = 0;
  /// Whether it has a branch or a loop, which accesses are not moved across.
  bool branches = false;
};

/// A power of two. The work is written out for each of them.
int64_t mostNeighbours(const NeighbourFacts &facts);

} // namespace tegula::gpu
