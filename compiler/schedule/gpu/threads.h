// The schedules of a GPU's kernels that have no matrix product. A tile is a workgroup.
//
// Where a function gives nothing, the kernel is better off with an element for each thread.
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/sizes.h"

namespace tegula::gpu {

/// Threads that fetch together, and the banks of shared memory that can be reached at once.
constexpr int64_t kWarpThreads = 32;
constexpr int64_t kBankBytes = 4;

/// Each thread takes some neighbouring elements in each of `rounds`, and needs no other thread.
struct ElementSchedule {
  int64_t threads = 1;
  int64_t rounds = 1;
  int64_t neighbours = 1;

  bool operator==(const ElementSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("elements");
    fields.number("threads", threads);
    fields.number("rounds", rounds);
    fields.number("neighbours", neighbours);
  }
};

/// The kernel's accesses allow up to `mostNeighbours`.
ElementSchedule scheduleElements(const Machine &machine, StaticSize count, bool reduces,
                                 int64_t mostNeighbours = 1);

/// A square of each of the first `operands` goes through shared memory. Its side is a warp.
struct TransposingSchedule {
  int64_t threads = 1;
  int64_t operands = 0;

  bool operator==(const TransposingSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("transposing");
    fields.number("threads", threads);
    fields.number("operands", operands);
  }
};

/// Whether a dimension is long enough to be a side of such squares.
bool fillsSquares(StaticSize size);
/// Takes the size of an element of each operand that lies across the stores.
std::optional<TransposingSchedule> scheduleTransposing(const Machine &machine,
                                                       llvm::ArrayRef<int64_t> elementBytes);

/// The members of a team share one reduction.
struct TeamSchedule {
  /// Powers of two.
  int64_t members = 1;
  int64_t teams = 1;
  /// Whether neighbouring threads are of one team, as suits a reduction along rows. Otherwise they
  /// are of neighbouring teams, as suits one down columns.
  bool isAlongRows = true;

  bool operator==(const TeamSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("teams");
    fields.number("members", members);
    fields.number("count", teams);
    fields.flag("along_rows", isAlongRows);
  }
};

/// Whether a reduction is too long for one thread.
bool needsTeam(StaticSize length);
/// For `count` reductions of `length` elements each.
TeamSchedule scheduleTeams(const Machine &machine, StaticSize count, StaticSize length,
                           bool isAlongRows);

/// The parts to cut each of those reductions into, so that all cores have work. 1 leaves it whole.
int64_t partsForTeams(const Machine &machine, int64_t count, int64_t length, bool isAlongRows);

} // namespace tegula::gpu
