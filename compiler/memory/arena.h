// Packing transients into one arena.
//
// Think of each transient as a rectangle: its live range is its fixed place on the time axis, and
// its size is its height. Packing slides the rectangles along the address axis until none overlap.
// The lowest packing is NP-hard to find. Placing the largest first, each at the lowest address that
// is free for its whole life, comes close, because the small ones fill the gaps of the large.
//
// Where thousands of long lives cross at random, that search grows quadratic and is given up. A
// second packing, which goes through time as an allocator would, is always fast. The lower one
// wins.
#pragma once

#include <llvm/ADT/ArrayRef.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace tegula {

struct ArenaRequest {
  int64_t sizeBytes = 0;
  /// The first and the last step at which the memory is in use, both included.
  int64_t first = 0;
  int64_t last = 0;
};

struct ArenaPlan {
  /// One for each request, in their order.
  std::vector<int64_t> offsets;
  int64_t sizeBytes = 0;
};

/// Offsets and the total are multiples of `alignment`. Nothing if 63 bits do not hold the total.
std::optional<ArenaPlan> packArena(llvm::ArrayRef<ArenaRequest> requests, int64_t alignment);

} // namespace tegula
