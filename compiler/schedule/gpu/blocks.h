// The schedules of a GPU's products and attention: the block of sums that a workgroup holds.
#pragma once

#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {

/// Blocks are laid out for this many threads.
constexpr int64_t kBlockThreads = 256;

/// Plain multiply-adds, or tensor cores on factors of 16 bits or of TF32.
enum class Multiplier : uint8_t { Scalar, Half, Tf32 };

struct BlockFacts {
  StaticSize batches;
  StaticSize rows;
  StaticSize columns;
  int64_t sumBytes = 4;
  /// The fastest that the types allow.
  Multiplier multiplier = Multiplier::Scalar;
};

struct BlockSchedule {
  int64_t rows = 0;
  int64_t columns = 0;
  Multiplier multiplier = Multiplier::Scalar;
  /// Whether the steps of a slice of the depth are written out.
  bool isUnrolled = false;

  bool operator==(const BlockSchedule &) const = default;
  void describe(Fields &fields, llvm::StringRef heading = "block") {
    fields.heading(heading);
    fields.number("rows", rows);
    fields.number("columns", columns);
    fields.choice("multiplier", multiplier, {"scalar", "half", "tf32"});
    fields.flag("unrolled", isUnrolled);
  }
};

/// Nothing if each result is better a reduction of its own.
std::optional<BlockSchedule> scheduleContraction(const Machine &machine, const BlockFacts &facts);

struct AttentionSchedule {
  BlockSchedule scoring;
  BlockSchedule mixing;
  /// One team for each query of the tile.
  TeamSchedule rows;

  bool operator==(const AttentionSchedule &) const = default;
  void describe(Fields &fields) {
    scoring.describe(fields, "scoring");
    mixing.describe(fields, "mixing");
    rows.describe(fields);
  }
};

AttentionSchedule scheduleAttention(const Machine &machine, const BlockFacts &scoring,
                                    const BlockFacts &mixing);

} // namespace tegula::gpu
