// How a matrix product is cut up to fit the caches.
//
// A tile of the kernel is a block of the result, whose sums wait in scratch. Its depth is walked in
// blocks too. For each of those, one strip of the column matrix, as wide as the register tile,
// stays in the level 1 cache while all rows of the block stream past it from level 2.
//
//     for each block of depth
//       for each strip of columns          level 1: depth x register columns
//         for each register tile of rows   level 2: block rows x depth
//           for each step of depth         registers
//     the fused ops, on the block's sums
#pragma once

#include "compiler/ir/register_tile.h"
#include "compiler/ir/target.h"

#include <cstdint>
#include <optional>

namespace tegula {

/// A size is missing where it is dynamic.
struct ContractionShape {
  std::optional<int64_t> batch;
  std::optional<int64_t> rows;
  std::optional<int64_t> columns;
  /// The depth is `runs` runs of `runLength` steps.
  std::optional<int64_t> runs = 1;
  std::optional<int64_t> runLength = 1;
  int64_t sumBytes = 4;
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
};

ContractionSchedule scheduleContraction(const Target &target, const ContractionShape &shape);

/// The queries of one tile of attention, for scores of that shape.
int64_t attentionBlockRows(const Target &target, const ContractionShape &scores);

} // namespace tegula
