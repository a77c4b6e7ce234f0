#include "tools/tegula/bench/timing_summary.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tegula::tool {
namespace {

constexpr size_t kMostStretches = 20;
/// The chance that is left on each side of the interval.
constexpr double kTail = 0.025;

std::vector<double> sorted(std::span<const double> samples) {
  std::vector<double> copy(samples.begin(), samples.end());
  std::ranges::sort(copy);
  return copy;
}

double quantileOfSorted(std::span<const double> samples, double part) {
  double position = part * static_cast<double>(samples.size() - 1);
  auto below = static_cast<size_t>(position);
  size_t above = std::min(below + 1, samples.size() - 1);
  return std::lerp(samples[below], samples[above], position - std::floor(position));
}

/// Each of `count` values lies below the true median as often as a coin shows heads. This is the
/// largest rank, from 1, for which fewer heads than that are rare enough. Zero if there is none.
size_t outerRank(size_t count) {
  double chance = std::ldexp(1, -static_cast<int>(count));
  size_t rank = 0;
  for (double total = chance; total <= kTail; total += chance) {
    ++rank;
    chance *= static_cast<double>(count - rank + 1) / static_cast<double>(rank);
  }
  return rank;
}

std::optional<Interval> confidenceOf(std::span<const double> samples, double median) {
  size_t count = std::min(samples.size(), kMostStretches);
  std::vector<double> medians;
  for (size_t stretch = 0; stretch < count; ++stretch) {
    size_t begin = stretch * samples.size() / count;
    size_t end = (stretch + 1) * samples.size() / count;
    medians.push_back(medianOf(samples.subspan(begin, end - begin)));
  }
  std::ranges::sort(medians);

  size_t rank = outerRank(count);
  if (rank == 0)
    return std::nullopt;
  return Interval{std::min(medians[rank - 1], median), std::max(medians[count - rank], median)};
}

} // namespace

double quantileOf(std::span<const double> samples, double part) {
  return quantileOfSorted(sorted(samples), part);
}

TimingSummary summarize(std::span<const double> samples) {
  std::vector<double> ordered = sorted(samples);
  double median = quantileOfSorted(ordered, 0.5);
  return {.minimum = ordered.front(),
          .firstQuartile = quantileOfSorted(ordered, 0.25),
          .median = median,
          .thirdQuartile = quantileOfSorted(ordered, 0.75),
          .percentile90 = quantileOfSorted(ordered, 0.9),
          .percentile99 = quantileOfSorted(ordered, 0.99),
          .confidence = confidenceOf(samples, median)};
}

} // namespace tegula::tool
