// The schedules of a CPU's kernels that have no matrix product.
//
// Each sees its independent work as a matrix, of which a tile is a block. Vectors run along the
// columns, but in a row kernel and a sort, which have one column, and vectors within each row.
//
// A launch is cut into four tiles for each core, so that all end at about the same time. Fewer
// cores take long ranges of them, which costs them no more than larger tiles would.
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/sizes.h"

namespace tegula::cpu {

/// The elements that vectors run along.
struct Run {
  StaticSize length;
  /// The lanes of a register.
  int64_t nativeWidth = 1;
  /// Whether the length, even a dynamic one, is known to be a multiple of two registers.
  bool fillsPairs = false;
  /// Whether an element takes a long chain of dependent instructions.
  bool hasChains = false;
};

/// The lanes of one register, or of two where their chains should overlap.
int64_t interleavedWidth(const Run &run);

/// How many copies of each total a cheap pass over a row keeps, to hide the latency of a step.
int64_t interleavedTotals(StaticSize length, int64_t width);

struct LoopFacts {
  StaticSize rows;
  Run run;
  /// What each element of the matrix takes in order: the terms of a reduction, a scan or a scatter.
  StaticSize steps = 1;
  /// What one step does: the tensors that it reads and writes, and its ops.
  int64_t tensors = 2;
  int64_t cheapOps = 0;
  int64_t costlyOps = 0;
  /// Of the narrowest result.
  int64_t elementBytes = 4;
  /// Whether some access is not contiguous along the run.
  bool isStrided = false;
};

struct LoopSchedule {
  int64_t width = 1;
  int64_t tileRows = 1;
  int64_t tileColumns = 1;

  bool operator==(const LoopSchedule &) const = default;
  void describe(Fields &fields, llvm::StringRef heading = "loops") {
    fields.heading(heading);
    fields.number("width", width);
    fields.number("tile_rows", tileRows);
    fields.number("tile_columns", tileColumns);
  }
};

LoopSchedule scheduleMap(const Machine &machine, const LoopFacts &facts);
LoopSchedule scheduleRow(const Machine &machine, const LoopFacts &facts);
LoopSchedule scheduleScan(const Machine &machine, const LoopFacts &facts);
LoopSchedule scheduleSort(const Machine &machine, const LoopFacts &facts);
LoopSchedule scheduleScatter(const Machine &machine, const LoopFacts &facts);

struct WindowSchedule : LoopSchedule {
  /// The neighbours that are reduced together. A row of the matrix is so many of them.
  int64_t pixels = 1;

  bool operator==(const WindowSchedule &) const = default;
  void describe(Fields &fields) {
    LoopSchedule::describe(fields, "windows");
    fields.number("pixels", pixels);
  }
};

/// For a reduction of windows that slide along a dimension of `length`, whose columns are features.
/// Nothing if there are too few of either.
std::optional<WindowSchedule> scheduleWindows(const Machine &machine, const LoopFacts &facts,
                                              StaticSize length);

struct TransposingSchedule : LoopSchedule {
  void describe(Fields &fields) { LoopSchedule::describe(fields, "transposing"); }
};

/// For a map over so many `matrices`, with `operands` that lie down their columns. Nothing if
/// turning those would not pay.
std::optional<TransposingSchedule> scheduleTransposing(const Machine &machine,
                                                       const LoopFacts &facts, StaticSize matrices,
                                                       int64_t operands);

} // namespace tegula::cpu
