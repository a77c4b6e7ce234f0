#include "runtime/base/text.h"
#include "tools/tegula/bench/bench_report.h"

#include <array>
#include <charconv>
#include <cmath>

namespace tegula::tool {
namespace {

using runtime::concat;
using runtime::counted;

std::string formatNumber(double number, std::chars_format format, int precision) {
  std::array<char, 32> digits;
  auto [end, error] = std::to_chars(digits.begin(), digits.end(), number, format, precision);
  return error == std::errc() ? std::string(digits.data(), end) : "-";
}

/// To four digits, in the unit that suits it.
std::string describeTime(double seconds) {
  constexpr std::array kUnits = {"s", "ms", "us", "ns"};
  size_t unit = 0;
  for (; seconds < 1 && unit + 1 < kUnits.size(); ++unit)
    seconds *= 1000;
  return concat(formatNumber(seconds, std::chars_format::general, 4), " ", kUnits[unit]);
}

std::string toTenths(double number) {
  return formatNumber(number, std::chars_format::fixed, 1);
}

std::string inBillions(double number) {
  return toTenths(number / 1e9);
}

/// Each is right-aligned, and followed by a gap.
std::string cells(std::initializer_list<std::string> texts, size_t columns) {
  std::string line;
  for (const std::string &text : texts)
    line += runtime::rightAligned(text, columns) + " ";
  return line;
}

constexpr size_t kNumberColumns = 9;
constexpr size_t kLimitColumns = 13;

std::string timeAndShare(double seconds, const Profile &profile) {
  return cells({describeTime(seconds), toTenths(100 * seconds / profile.callSeconds) + "%"},
               kNumberColumns);
}

std::string ratesOf(const ProfileRow &row, const Profile &profile) {
  std::optional<LimitShare> limit = shareOfLimit(row, profile);
  if (!row.hasRates())
    return cells({"-", "-"}, kNumberColumns) + cells({"-"}, kLimitColumns);
  return cells({inBillions(row.operations / row.totalSeconds),
                inBillions(row.bytes / row.totalSeconds)},
               kNumberColumns) +
         cells({limit ? concat(std::llround(100 * limit->share), "% ", limit->limit) : "-"},
               kLimitColumns);
}

/// `detail` is what follows the name of each row's kernel.
std::string tableOf(std::span<const ProfileRow> rows, const Profile &profile,
                    std::string ProfileRow::*detail) {
  std::string text = cells({"in a call", "share", "launches", "median", "tiles", "GFLOP/s", "GB/s"},
                           kNumberColumns) +
                     cells({"of the limit"}, kLimitColumns) + " kernel\n";
  for (const ProfileRow &row : rows)
    text += concat(timeAndShare(row.totalSeconds, profile),
                   cells({concat(std::llround(row.launchCount)), describeTime(row.launch.median),
                          concat(row.mostTiles)},
                         kNumberColumns),
                   ratesOf(row, profile), " ", row.kernel, (row.*detail).empty() ? "" : "  ",
                   row.*detail, "\n");
  return text;
}

/// The first few kernels that ran while it was under way.
std::string overlapOf(const ExchangeRow &row, const Profile &profile) {
  constexpr size_t kMostNamed = 4;
  std::string text;
  size_t count = 0;
  for (size_t dispatch : row.overlapped)
    if (++count <= kMostNamed)
      text += concat(count == 1 ? "; overlaps " : ", ", profile.dispatches[dispatch].kernel);
  return count > kMostNamed ? concat(text, " and ", count - kMostNamed, " more") : text;
}

std::string exchangesAsText(const Profile &profile) {
  if (profile.exchanges.empty())
    return "";
  std::string text =
      "\nExchanges of rank 0, in order:\n" +
      cells({"waited", "share", "exchanges", "under way", "sent", "received"}, kNumberColumns) +
      cells({"longest wait"}, kLimitColumns) + " exchange\n";
  for (const ExchangeRow &row : profile.exchanges)
    text += concat(timeAndShare(row.waitedSeconds, profile),
                   cells({concat(std::llround(row.count)), describeTime(row.seconds),
                          runtime::describeSize(std::llround(row.sentBytes)),
                          runtime::describeSize(std::llround(row.receivedBytes))},
                         kNumberColumns),
                   cells({describeTime(row.mostWaitedSeconds)}, kLimitColumns), " ", row.name,
                   row.source.empty() ? "" : "  ", row.source, overlapOf(row, profile), "\n");
  return text;
}

std::string limitsAsText(const MachineLimits &limits) {
  return concat("Limits: compute ", inBillions(limits.operationsPerSecond),
                " GFLOP/s in f32, memory ", inBillions(limits.memoryBytesPerSecond), " GB/s over ",
                runtime::describeSize(limits.memoryBytes), ", cache ",
                inBillions(limits.cacheBytesPerSecond), " GB/s\n");
}

std::string schedulesAsText(const Profile &profile) {
  std::string text;
  for (const ProfileRow &row : profile.kernels)
    if (!row.schedule.empty())
      text += concat("  ", row.kernel, ": ", row.schedule, "\n");
  return text.empty() ? "" : concat("Schedules:\n", text, "\n");
}

std::string profileAsText(const Profile &profile) {
  return concat(
      "\nDispatches, in order:\n", tableOf(profile.dispatches, profile, &ProfileRow::source),
      exchangesAsText(profile), "\nKernels, the costliest first:\n",
      tableOf(profile.kernels, profile, &ProfileRow::tensors),
      timeAndShare(profile.hostSeconds, profile), cells({"", "", "", "", ""}, kNumberColumns),
      cells({""}, kLimitColumns), " (outside kernels)\n\n", schedulesAsText(profile),
      profile.limits ? limitsAsText(*profile.limits)
                     : "Each time includes one wait for the GPU, whose limits are not measured.\n");
}

std::string verdictAsText(const Verdict &verdict) {
  if (verdict.isStable())
    return "stable\n";
  return concat("unstable: ", verdict.symptomText, "\n",
                verdict.causeText.empty() ? "" : "likely cause: " + verdict.causeText + "\n");
}

} // namespace

std::string reportAsText(const BenchReport &report) {
  const TimingSummary &summary = report.summary;
  std::string confidence;
  if (summary.confidence)
    confidence = concat(" (95% confidence: ", describeTime(summary.confidence->low), " to ",
                        describeTime(summary.confidence->high), ")");

  return concat(
      report.function, ": median ", describeTime(summary.median), confidence, "\nminimum ",
      describeTime(summary.minimum), ", middle half ", describeTime(summary.firstQuartile), " to ",
      describeTime(summary.thirdQuartile), ", 90% within ", describeTime(summary.percentile90),
      ", 99% within ", describeTime(summary.percentile99), "\n",
      counted(report.measurement.callCount(), "call"), " on ",
      counted(report.threadCount, "thread"),
      report.processCount > 1 ? concat(" in each of ", report.processCount, " processes") : "",
      "; ", verdictAsText(report.verdict), report.profile ? profileAsText(*report.profile) : "");
}

} // namespace tegula::tool
