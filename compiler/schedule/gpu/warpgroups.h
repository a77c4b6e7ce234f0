// The schedules of products and attention on Hopper's warpgroups (kernel/gpu/warpgroups/).
#pragma once

#include "compiler/schedule/gpu/attention.h"
#include "compiler/schedule/gpu/neighbours.h"

namespace tegula::gpu {

// These are the hardware's.
constexpr int64_t kWarpgroupThreads = 128;
/// One instruction has this many rows and this depth.
constexpr int64_t kWarpgroupRows = 64;
constexpr int64_t kWarpgroupDepth = 16;
constexpr int64_t kWarpRows = 16;
/// The factors in the 128 bytes that are swizzled together.
constexpr int64_t kRunFactors = 64;
constexpr int64_t kFactorBytes = 2;

/// `count`, padded to whole runs.
inline int64_t inRuns(int64_t count) {
  return llvm::divideCeilSigned(count, kRunFactors) * kRunFactors;
}

/// The columns of sums that pass through shared memory at a time, on their way to the epilogue.
constexpr int64_t kDealtColumns = 64;

/// Of the ops after a product, for one sum.
struct EpilogueFacts {
  NeighbourFacts work;
  /// What they load and store, beside what all rows share.
  int64_t bytes = 0;
};

struct WarpgroupSchedule {
  /// Of a block. Each 64 rows have a warpgroup.
  int64_t rows = 0;
  int64_t columns = 0;
  /// The slices of the depth that shared memory holds.
  int64_t stages = 0;
  /// Blocks are taken column by column within a band of this many rows of them.
  int64_t band = 0;
  /// A thread finishes this many runs together, each of so many neighbouring sums of a row.
  int64_t runs = 1;
  int64_t neighbours = 1;
  /// Of a thread that copies and of one that multiplies. Zero if all have enough as they start.
  int64_t producerRegisters = 0;
  int64_t consumerRegisters = 0;

  int64_t consumers() const { return rows / kWarpgroupRows; }
  int64_t stageBytes() const { return (rows + columns) * kRunFactors * kFactorBytes; }
  int64_t dealtBytes() const { return rows * kDealtColumns * int64_t{sizeof(float)}; }

  bool operator==(const WarpgroupSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("warpgroups");
    fields.number("rows", rows);
    fields.number("columns", columns);
    fields.number("stages", stages);
    fields.number("band", band);
    fields.numbers("epilogue", {&runs, &neighbours});
    fields.numbers("registers", {&producerRegisters, &consumerRegisters});
  }
};

WarpgroupSchedule scheduleWarpgroups(const Machine &machine, const BlockFacts &facts,
                                     const EpilogueFacts &epilogue, llvm::StringRef kernel);

constexpr int64_t kMostWarpgroupKeys = 128;

/// A walk by fragments, or nothing if warpgroups do not suit this attention.
std::optional<SoftmaxSchedule> scheduleWarpgroupWalk(const Machine &machine,
                                                     const SoftmaxFacts &facts);

} // namespace tegula::gpu
