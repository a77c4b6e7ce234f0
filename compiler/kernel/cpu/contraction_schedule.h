// How a matrix product is cut up to fit the caches.
//
// A tile of the kernel is a block of the result, whose sums wait in scratch. Its depth is walked in
// blocks too, as deep as level 2 and the rounding of a running sum allow, because each block costs
// every register tile a start and an end. Level 2 feeds the multiply-adds fast enough, so nothing
// is sized for level 1.
//
//     for each block of depth              stays in level 2: block rows x depth
//       for each strip of columns          stays in level 2: depth x register columns
//         for each register tile of rows   prefetches its share of the next strip
//           for each step of depth         registers
//     the fused ops, on the block's sums
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/register_tile.h"

#include <cstdint>
#include <optional>

namespace tegula::cpu {

/// A size is missing where it is dynamic.
struct ContractionShape {
  std::optional<int64_t> batch;
  std::optional<int64_t> rows;
  std::optional<int64_t> columns;
  /// The depth is `runs` runs of `runLength` steps.
  std::optional<int64_t> runs = 1;
  std::optional<int64_t> runLength = 1;
  int64_t sumBytes = 4;
  /// Whether the column matrix is weights in panels, which need no copy and no decoding.
  bool isPacked = false;
  /// From one row of the left matrix to the next, where it is read in place.
  std::optional<int64_t> rowStrideBytes = std::nullopt;
};

struct ContractionSchedule {
  RegisterTile registers;
  int64_t blockRows = 1;
  /// A multiple of the register tile's columns.
  int64_t blockColumns = 1;
  int64_t blockRuns = 1;
  /// A multiple of the lanes, and of `stepUnroll` unless it covers a whole run.
  int64_t blockSteps = 1;
  /// It divides the length of a run.
  int64_t stepUnroll = 1;
  /// Whether neighbouring tiles have the same rows in different batches.
  bool isByRows = false;
};

ContractionSchedule scheduleContraction(const Machine &machine, const ContractionShape &shape);

/// The queries of one tile of attention, for scores of that shape.
int64_t attentionBlockRows(const Machine &machine, const ContractionShape &scores, bool isMasked);

} // namespace tegula::cpu
