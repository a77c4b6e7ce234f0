// How a GPU shares out the work that is written as one step after another: sorts, scans and
// scatters.
//
// Workgroups cannot wait for each other, so a line that is too long for one is cut into *parts*,
// which later launches put together (graph/parallel/).
#pragma once

#include "compiler/schedule/gpu/threads.h"

#include <mlir/IR/TypeRange.h>

namespace tegula::gpu {

struct LineFacts {
  StaticSize length;
  StaticSize lines;
  /// How many of the lines lie side by side in memory.
  StaticSize neighbours;
  /// What one element of a line takes of shared memory.
  int64_t entryBytes = 1;
};

int64_t entryBytesOf(const Machine &machine, mlir::TypeRange elements);

/// A workgroup sorts some lines.
struct SortSchedule {
  int64_t threads = 1;
  int64_t lines = 1;
  /// Whether it works in scratch, and not in shared memory.
  bool usesScratch = false;

  bool operator==(const SortSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("network");
    fields.number("threads", threads);
    fields.number("lines", lines);
    fields.flag("in_scratch", usesScratch);
  }
};

/// `longest` is the length, or a bound on a dynamic one.
SortSchedule scheduleSort(const Machine &machine, const LineFacts &facts, StaticSize longest);
/// The length of a part, a power of two. Nothing if a line is better left whole.
std::optional<int64_t> partOfSort(const Machine &machine, const LineFacts &facts);

/// A team scans a line, in *stretches* that have `items` neighbouring elements for each member.
struct ScanSchedule {
  /// Odd, so that the members' items start in different banks.
  int64_t items = 1;
  TeamSchedule teams;

  bool operator==(const ScanSchedule &) const = default;
  void describe(Fields &fields) {
    fields.heading("scan");
    fields.number("items", items);
    teams.describe(fields);
  }
};

/// For an associative scan. Nothing if a thread for each line is better.
std::optional<ScanSchedule> scheduleScan(const Machine &machine, const LineFacts &facts);
std::optional<int64_t> partOfScan(const Machine &machine, const LineFacts &facts);

/// A thread applies this many updates one after another in less time than sorting them takes.
constexpr int64_t kMostUpdatesInOrder = 16;
/// Sorted updates are combined ahead in blocks of this many, and so are those blocks in turn.
constexpr int64_t kUpdatesInBlock = 16;
/// The levels of such blocks, if `updates` may land on one element.
int64_t levelsOfBlocks(StaticSize updates);
/// The updates that get their own copy of a small target. One workgroup sorts them.
constexpr int64_t kUpdatesInPart = 1024;

} // namespace tegula::gpu
