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

/// A trace is in Chrome's trace event format, which Perfetto reads. It has a part for each process,
/// by rank, between these two.
constexpr std::string_view kTraceHead = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
constexpr std::string_view kTraceTail = "\n]}\n";

/// The measurement's rounds come first, as counters. The events of `profile` follow from
/// `offsetSeconds` on.
std::string reportAsTracePart(const BenchReport &report, const Profile &profile, uint32_t rank,
                              double offsetSeconds);

} // namespace tegula::tool
