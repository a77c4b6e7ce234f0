// What a series of timings says, and whether to believe it.
#pragma once

#include <span>
#include <string_view>

namespace tegula::tool {

struct TimingSummary {
  double median = 0;
  double minimum = 0;
  double firstQuartile = 0;
  double thirdQuartile = 0;
  /// Why the median is not to be trusted. Empty if it is.
  std::string_view doubt;
};

/// `samples` are in the order in which they were taken, and there is at least one.
TimingSummary summarize(std::span<const double> samples);

} // namespace tegula::tool
