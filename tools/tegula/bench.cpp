// Times whole calls, from checking the arguments to the last result, in a warm session.
#include "runtime/io/write_results.h"
#include "tools/tegula/commands.h"
#include "tools/tegula/invocation.h"
#include "tools/tegula/profile.h"

#include <charconv>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tegula::tool {
namespace {

using runtime::concat;
using runtime::counted;
using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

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

struct Report {
  std::string function;
  size_t threadCount;
  uint64_t callCount;
  TimingSummary summary;
  std::optional<Profile> profile = std::nullopt;
};

/// Right-aligned, and followed by a gap.
std::string cell(const std::string &text) {
  constexpr size_t kColumns = 10;
  return concat(std::string(kColumns - std::min(text.size(), kColumns), ' '), text, " ");
}

std::string profileAsText(const Profile &profile) {
  auto timeAndShare = [&](double seconds) {
    int64_t tenths = std::llround(1000 * seconds / profile.callSeconds);
    return cell(describeTime(seconds)) + cell(concat(tenths / 10, ".", tenths % 10, "%"));
  };

  std::string text = "\n";
  for (const char *heading : {"in a call", "share", "launches", "median", "minimum", "tiles"})
    text += cell(heading);
  text += " kernel\n";

  for (const KernelProfile &kernel : profile.kernels)
    text +=
        concat(timeAndShare(kernel.totalSeconds), cell(concat(std::llround(kernel.launchCount))),
               cell(describeTime(kernel.launch.median)), cell(describeTime(kernel.launch.minimum)),
               cell(concat(kernel.mostTiles)), " ", kernel.name, "\n");
  return concat(text, timeAndShare(profile.hostSeconds), cell(""), cell(""), cell(""), cell(""),
                " (outside kernels)\n");
}

std::string reportAsText(const Report &report) {
  const TimingSummary &summary = report.summary;
  return concat(report.function, ": median ", describeTime(summary.median), ", minimum ",
                describeTime(summary.minimum), ", middle half ",
                describeTime(summary.firstQuartile), " to ", describeTime(summary.thirdQuartile),
                "\n", counted(report.callCount, "call"), " on ",
                counted(report.threadCount, "thread"), "; ",
                summary.doubt.empty() ? "stable" : "unstable: ", summary.doubt, "\n",
                report.profile ? profileAsText(*report.profile) : "");
}

Json profileAsJson(const Profile &profile) {
  Json kernels = Json::array();
  for (const KernelProfile &kernel : profile.kernels)
    kernels.push_back({
        {"name", kernel.name},
        {"total_ms", 1000 * kernel.totalSeconds},
        {"share", kernel.totalSeconds / profile.callSeconds},
        {"launches", kernel.launchCount},
        {"median_ms", 1000 * kernel.launch.median},
        {"min_ms", 1000 * kernel.launch.minimum},
        {"tiles", kernel.mostTiles},
    });
  return {{"kernels", kernels}, {"outside_kernels_ms", 1000 * profile.hostSeconds}};
}

std::string reportAsJson(const Report &report) {
  Json json = {
      {"function", report.function},
      {"median_ms", 1000 * report.summary.median},
      {"min_ms", 1000 * report.summary.minimum},
      {"first_quartile_ms", 1000 * report.summary.firstQuartile},
      {"third_quartile_ms", 1000 * report.summary.thirdQuartile},
      {"runs", report.callCount},
      {"threads", report.threadCount},
      {"stable", report.summary.doubt.empty()},
  };
  if (report.profile)
    json["profile"] = profileAsJson(*report.profile);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace

Status bench(const Options &options) {
  TEGULA_ASSIGN(Invocation invocation, Invocation::prepare(options));

  // The first call is the one that `run` would make, even if the function has state. It also pays
  // for the page faults, and a wrong result is not worth timing.
  TEGULA_ASSIGN(Results results, invocation.call());
  TEGULA_TRY(invocation.deliver(results));

  TEGULA_ASSIGN(Measurement measurement, measure(invocation, options.seconds));
  Report report{invocation.signature().name, invocation.session().threadCount(),
                measurement.callCount(), summarize(measurement.samples)};

  // Reading the clock around each launch takes time, so the profile has calls of its own.
  if (options.profile) {
    TEGULA_ASSIGN(report.profile, profileCalls(invocation, options.seconds));
  }
  return runtime::print(options.json ? reportAsJson(report) : reportAsText(report));
}

} // namespace tegula::tool
