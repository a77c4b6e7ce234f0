// The schedule of a kernel whose teams each take a reduction, or all passes over a row.
#pragma once

#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {

/// In each round, a member takes some neighbouring elements.
struct RowSchedule {
  TeamSchedule teams;
  int64_t neighbours = 1;

  bool operator==(const RowSchedule &) const = default;
  void describe(Fields &fields) {
    teams.describe(fields);
    fields.number("neighbours", neighbours);
  }
};

/// As `scheduleTeams`. The kernel's accesses allow up to `mostNeighbours`, which divides the
/// length.
RowSchedule scheduleRows(const Machine &machine, StaticSize count, StaticSize length,
                         bool isAlongRows, int64_t mostNeighbours);

} // namespace tegula::gpu
