// The constants here are guesses.
#include "compiler/schedule/gpu/neighbours.h"

#include <algorithm>

namespace tegula::gpu {

int64_t mostNeighbours(const NeighbourFacts &facts) {
  constexpr int64_t kMostNeighbours = 8;
  constexpr int64_t kCostlyOpLength = 16;
  // Longer work hides its accesses anyway, and its copies would take long to compile.
  constexpr int64_t kLongestWork = 96;
  if (facts.branches || facts.ops + kCostlyOpLength * facts.costlyOps > kLongestWork)
    return 1;

  // Two accesses of a thread fill a sector of the memory. With more, each would touch many.
  return std::min(
      {kMostNeighbours, kAccessBytes / facts.narrowestBytes, 2 * kAccessBytes / facts.widestBytes});
}

} // namespace tegula::gpu
