// Timings in the three formats of Google Benchmark, which IREE's tool is built on.
//
// The library itself is not used: Debian's is a shared one, and predates the flags that scripts
// give.
#pragma once

#include "tools/iree/flags.h"

namespace tegula::iree {

struct BenchmarkRow {
  /// Such as "BM_main/process_time/real_time".
  std::string runName;
  /// The number of its function among those that were timed.
  size_t family = 0;
  uint64_t repetitions = 1;
  /// Which repetition it is, unless it is an aggregate such as "mean".
  uint64_t repetition = 0;
  std::string_view aggregate = {};
  uint64_t iterations = 0;

  /// For one call. In the aggregate "cv", these are ratios.
  double realSeconds = 0;
  double cpuSeconds = 0;
  double callsPerSecond = 0;
};

/// The mean, median, standard deviation and coefficient of variation. None for one repetition.
std::vector<BenchmarkRow> aggregatesOf(std::span<const BenchmarkRow> repetitions);

struct RowFormat {
  enum class Style : uint8_t { Console, Json, Csv };
  Style style = Style::Console;
  std::string_view unit = "ms";
  double unitsInSecond = 1e3;
};

Result<RowFormat> parseRowFormat(std::string_view style, std::string_view unit);

std::string formatRows(std::span<const BenchmarkRow> rows, const RowFormat &format);

} // namespace tegula::iree
