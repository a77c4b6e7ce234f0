// The schedule of a matmul or a convolution on a GPU.
//
// A large block reads least for each multiplication, but a narrow product has too few of them for
// the multiprocessors. So each block that fits the registers is given a time by a rough model, and
// the best is taken. The same model tells when the depth is better cut into parts as well.
#pragma once

#include "compiler/schedule/gpu/blocks.h"

namespace tegula::gpu {

struct ContractionSchedule {
  BlockSchedule block;
  /// Tiles go down a band of so many blocks before they go across. Those that run at one time then
  /// make a square, and find most of their factors in the level 2 cache.
  int64_t bandRows = 1;

  bool operator==(const ContractionSchedule &) const = default;
  void describe(Fields &fields) {
    block.describe(fields);
    fields.number("neighbours", block.neighbours);
    if (block.isStaged())
      fields.numbers("slices", {&block.slices, &block.sliceBytes});
    fields.number("band", bandRows);
  }
};

/// False if each result is better a reduction of its own.
bool fillsBlocks(const BlockFacts &facts);

/// The rules' own schedule, unless the machine's tuning has another for this product.
ContractionSchedule scheduleContraction(const Machine &machine, const BlockFacts &facts,
                                        llvm::StringRef kernel = "");

/// The parts to cut the depth into, whose sums a second kernel adds up. 1 if it is better whole.
int64_t partsOfDepth(const Machine &machine, const BlockFacts &facts);

} // namespace tegula::gpu
