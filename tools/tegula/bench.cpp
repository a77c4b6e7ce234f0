// Times whole calls, from checking the arguments to the last result, in a warm session.
#include "runtime/io/write_results.h"
#include "tools/tegula/commands.h"
#include "tools/tegula/invocation.h"
#include "tools/tegula/timing_summary.h"

#include <charconv>
#include <chrono>
#include <nlohmann/json.hpp>

namespace tegula::tool {
namespace {

using runtime::concat;
using runtime::counted;
using Clock = std::chrono::steady_clock;

/// Shorter calls are timed in batches, so that reading the clock is no part of what is measured.
constexpr double kShortestSampleSeconds = 100e-6;

/// Warming up takes this part of the measuring time, on top of it.
constexpr double kWarmUpPart = 0.1;

struct Measurement {
  /// The seconds that one call took, for each batch.
  std::vector<double> samples;
  uint64_t callsInBatch = 1;

  [[nodiscard]] uint64_t callCount() const { return samples.size() * callsInBatch; }
};

Result<double> timeCalls(Invocation &invocation, uint64_t count) {
  Clock::time_point start = Clock::now();
  for (uint64_t call = 0; call < count; ++call)
    TEGULA_TRY(invocation.call().status());
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Result<Measurement> measure(Invocation &invocation, double seconds) {
  Measurement measurement;
  for (double elapsed = 0; elapsed < kWarmUpPart * seconds;) {
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, measurement.callsInBatch));
    if (batchSeconds < kShortestSampleSeconds)
      measurement.callsInBatch *= 2;
    elapsed += batchSeconds;
  }

  for (double elapsed = 0; elapsed < seconds || measurement.samples.empty();) {
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, measurement.callsInBatch));
    measurement.samples.push_back(batchSeconds / static_cast<double>(measurement.callsInBatch));
    elapsed += batchSeconds;
  }
  return measurement;
}

/// To four digits, in the unit that suits it.
std::string describeTime(double seconds) {
  constexpr std::array kUnits = {"s", "ms", "us", "ns"};
  size_t unit = 0;
  for (; seconds < 1 && unit + 1 < kUnits.size(); ++unit)
    seconds *= 1000;

  std::array<char, 32> digits;
  char *end =
      std::to_chars(digits.begin(), digits.end(), seconds, std::chars_format::general, 4).ptr;
  return concat(std::string_view(digits.data(), end), " ", kUnits[unit]);
}

std::string reportAsText(const Invocation &invocation, const Measurement &measurement) {
  TimingSummary summary = summarize(measurement.samples);
  return concat(invocation.signature().name, ": median ", describeTime(summary.median),
                ", minimum ", describeTime(summary.minimum), ", middle half ",
                describeTime(summary.firstQuartile), " to ", describeTime(summary.thirdQuartile),
                "\n", counted(measurement.callCount(), "call"), " on ",
                counted(invocation.threadCount(), "thread"), "; ",
                summary.doubt.empty() ? "stable" : "unstable: ", summary.doubt, "\n");
}

std::string reportAsJson(const Invocation &invocation, const Measurement &measurement) {
  using Json = nlohmann::ordered_json;
  TimingSummary summary = summarize(measurement.samples);
  Json report = {
      {"function", invocation.signature().name},
      {"median_ms", 1000 * summary.median},
      {"min_ms", 1000 * summary.minimum},
      {"first_quartile_ms", 1000 * summary.firstQuartile},
      {"third_quartile_ms", 1000 * summary.thirdQuartile},
      {"runs", measurement.callCount()},
      {"threads", invocation.threadCount()},
      {"stable", summary.doubt.empty()},
  };
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace

Status bench(const Options &options) {
  TEGULA_ASSIGN(Invocation invocation, Invocation::prepare(options));

  // The first call is the one that `run` would make, even if the function has state. It also pays
  // for the page faults, and a wrong result is not worth timing.
  TEGULA_ASSIGN(Results results, invocation.call());
  TEGULA_TRY(invocation.deliver(results));

  TEGULA_ASSIGN(Measurement measurement, measure(invocation, options.seconds));
  return runtime::print(options.json ? reportAsJson(invocation, measurement)
                                     : reportAsText(invocation, measurement));
}

} // namespace tegula::tool
