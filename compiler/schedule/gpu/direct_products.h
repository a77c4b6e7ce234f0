// The schedules of the products whose weights go straight from memory to a thread's registers.
//
// A *thin* product has a few rows, so each weight is used only that often, and its time is that of
// reading the matrix. What counts is that loads are wide, that many are under way at once, and that
// every core has some. So the threads of a workgroup share the depth as well as the columns.
//
// A grouped product (weights/grouped.h) with more rows runs on the integer tensor cores.
#pragma once

#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {

/// The depth of a grouped product is a multiple of this, and one `tg.mma_bytes` takes as much.
constexpr int64_t kUnitSteps = 32;

struct ThinFacts {
  StaticSize batches;
  StaticSize rows;
  StaticSize columns;
  StaticSize depth;
  int64_t sumBytes = 4;
  /// What one load of the matrix can bring. Both are powers of two.
  int64_t columnsInLoad = 1;
  int64_t stepsInLoad = 1;
  /// The depth can be cut into even parts of so many steps, which is at most `kUnitSteps`.
  int64_t depthDivisor = 1;
  bool isGrouped = false;
  bool hasByteFactors = false;
};

/// A team has some columns, and its members take turns with the parts of their depth.
struct ThinSchedule {
  int64_t rows = 0;
  /// What a thread multiplies in one turn.
  int64_t ownColumns = 1;
  int64_t ownSteps = 1;
  TeamSchedule teams;
  bool isGrouped = false;
  /// Whether a product of plain bytes takes four in an instruction.
  bool multipliesBytes = false;

  int64_t threads() const { return teams.members * teams.teams; }
  int64_t columns() const { return teams.teams * ownColumns; }
  /// The members that can merge their sums by shuffles. The others go through shared memory.
  int64_t shufflingMembers(const Machine &machine) const;

  bool operator==(const ThinSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("thin");
    fields.number("rows", rows);
    fields.numbers("own", {&ownColumns, &ownSteps});
    fields.flag("grouped", isGrouped);
    fields.flag("bytes", multipliesBytes);
    teams.describe(fields);
  }
};

/// Nothing for more rows, a short depth, or a matrix that allows no wide loads.
std::optional<ThinSchedule> scheduleThin(const Machine &machine, const ThinFacts &facts);

/// Each warp has `rows` by a panel of 32 columns. Those that have the same take turns with the
/// units of the depth.
struct GroupedSchedule {
  static constexpr int64_t kWarps = 8;
  /// The activations of so many units are in shared memory at a time.
  static constexpr int64_t kSliceUnits = 8;

  int64_t rows = 0;
  int64_t panels = 1;

  int64_t depthParts() const { return kWarps / panels; }

  bool operator==(const GroupedSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("grouped");
    fields.number("rows", rows);
    fields.number("panels", panels);
  }
};

struct GroupedFacts {
  StaticSize batches;
  StaticSize rows;
  StaticSize columns;
  /// Short groups double them, and so do activations of 16 bits.
  int64_t instructionsForUnit = 1;
};

/// Nothing without tensor cores.
std::optional<GroupedSchedule> scheduleGrouped(const Machine &machine, const GroupedFacts &facts);

} // namespace tegula::gpu
