// What `bench` found, in the three ways that it is written out.
#pragma once

#include "tools/tegula/bench/measurement.h"
#include "tools/tegula/bench/profile.h"

namespace tegula::tool {

struct BenchReport {
  std::string function;
  /// In each process.
  size_t threadCount = 0;
  size_t processCount = 1;
  Measurement measurement;
  TimingSummary summary;
  Verdict verdict;
  /// Only with its limits.
  std::optional<Profile> profile = std::nullopt;
};

std::string reportAsText(const BenchReport &report);
std::string reportAsJson(const BenchReport &report);

/// In Chrome's trace event format, which Perfetto reads. The measurement's rounds come first, as
/// counters, and then the calls and launches of `profile`.
std::string reportAsTrace(const BenchReport &report, const Profile &profile);

} // namespace tegula::tool
