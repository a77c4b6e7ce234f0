// What a series of timings says.
#pragma once

#include <optional>
#include <span>

namespace tegula::tool {

struct Interval {
  double low = 0;
  double high = 0;
};

struct TimingSummary {
  double minimum = 0;
  double firstQuartile = 0;
  double median = 0;
  double thirdQuartile = 0;
  double percentile90 = 0;
  double percentile99 = 0;
  /// Holds the true median with at least 95% confidence. That takes six samples.
  ///
  /// Neighbouring timings are alike, since whatever disturbs one lasts a while. To count each as
  /// evidence of its own would give an interval far too narrow. So the series is cut into at most
  /// 20 stretches, and the interval comes from the ranks of their medians.
  std::optional<Interval> confidence;
};

/// `samples` are in the order in which they were taken, and there is at least one.
TimingSummary summarize(std::span<const double> samples);

/// The value that `part` of the samples lie below. There is at least one.
double quantileOf(std::span<const double> samples, double part);

inline double medianOf(std::span<const double> samples) {
  return quantileOf(samples, 0.5);
}

} // namespace tegula::tool
