// The schedules of a GPU's products and attention: the block of sums that a workgroup holds.
#pragma once

#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {

/// Blocks are laid out for this many threads.
constexpr int64_t kBlockThreads = 256;
/// Without tensor cores they form a square.
constexpr int64_t kThreadsAcross = 16;

/// The steps of a slice for cooperative matrices. With a block of 128 by 128, it takes 20 KiB.
constexpr int64_t kCooperativeSliceDepth = 32;

/// Plain multiply-adds, tensor cores on factors of 8 or 16 bits or TF32, or Vulkan's matrices.
enum class Multiplier : uint8_t { Scalar, Bytes, Half, Tf32, Cooperative };

inline void describeMultiplier(Fields &fields, Multiplier &multiplier) {
  fields.choice("multiplier", multiplier, {"scalar", "bytes", "half", "tf32", "cooperative"});
}

struct BlockFacts {
  StaticSize batches;
  StaticSize rows;
  StaticSize columns;
  int64_t sumBytes = 4;
  /// The fastest that the types allow.
  Multiplier multiplier = Multiplier::Scalar;
  StaticSize depth = {};
  /// The most neighbouring sums of a row that the ops after the product can take at once.
  int64_t neighbours = 1;
  bool areFactorsF16 = false;
};

struct BlockSchedule {
  int64_t rows = 0;
  int64_t columns = 0;
  Multiplier multiplier = Multiplier::Scalar;
  /// Whether the steps of a slice of the depth are written out.
  bool isUnrolled = false;
  /// The neighbouring sums of a row that a thread is handed together.
  int64_t neighbours = 1;
  /// On tensor cores: the slices that shared memory holds at once, and how deep a line of one is.
  int64_t slices = 3;
  int64_t sliceBytes = 64;

  /// Whether its slices are copied to shared memory ahead of time, for NVIDIA's tensor cores.
  bool isStaged() const {
    return multiplier == Multiplier::Bytes || multiplier == Multiplier::Half ||
           multiplier == Multiplier::Tf32;
  }

  bool operator==(const BlockSchedule &) const = default;
  void describe(Fields &fields, llvm::StringRef heading = "block") {
    fields.heading(heading);
    fields.number("rows", rows);
    fields.number("columns", columns);
    describeMultiplier(fields, multiplier);
    fields.flag("unrolled", isUnrolled);
  }
};

/// The block that holds the matrix, or as much of it as those limits allow.
BlockSchedule blockWithin(const Machine &machine, const BlockFacts &facts, int64_t mostRows,
                          int64_t mostColumns);

} // namespace tegula::gpu
