#include "tools/tegula/timing_summary.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tegula::tool {
namespace {

constexpr size_t kFewestSamples = 5;

/// As a part of the median, both for the spread and for the drift.
constexpr double kMostVariation = 0.05;

double quantileOf(std::span<const double> samples, double part) {
  std::vector<double> sorted(samples.begin(), samples.end());
  std::ranges::sort(sorted);
  double position = part * static_cast<double>(sorted.size() - 1);
  auto below = static_cast<size_t>(position);
  size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], position - std::floor(position));
}

std::string_view findDoubt(std::span<const double> samples, const TimingSummary &summary) {
  if (samples.size() < kFewestSamples)
    return "too few calls fit in the time";

  double allowed = kMostVariation * summary.median;
  size_t half = samples.size() / 2;
  if (std::abs(quantileOf(samples.first(half), 0.5) - quantileOf(samples.last(half), 0.5)) >
      allowed)
    return "the time drifts between the first half of the run and the second";
  if (summary.thirdQuartile - summary.firstQuartile > allowed)
    return "the times are widely spread";
  return "";
}

} // namespace

TimingSummary summarize(std::span<const double> samples) {
  TimingSummary summary;
  summary.median = quantileOf(samples, 0.5);
  summary.minimum = std::ranges::min(samples);
  summary.firstQuartile = quantileOf(samples, 0.25);
  summary.thirdQuartile = quantileOf(samples, 0.75);
  summary.doubt = findDoubt(samples, summary);
  return summary;
}

} // namespace tegula::tool
