#include "tools/tegula/bench/timing_summary.h"

#include <gtest/gtest.h>
#include <random>
#include <vector>

namespace tegula::tool {
namespace {

TEST(TimingSummary, IsNotMovedByAnOutlier) {
  TimingSummary summary =
      summarize(std::vector<double>{101, 100, 900, 102, 99, 101, 100, 102, 101});
  EXPECT_EQ(summary.median, 101);
  EXPECT_EQ(summary.minimum, 99);
  EXPECT_EQ(summary.firstQuartile, 100);
  EXPECT_EQ(summary.thirdQuartile, 102);
  EXPECT_GT(summary.percentile99, 800);
}

TEST(TimingSummary, TakesItsIntervalFromTheRanksOfTheSignTest) {
  std::vector<double> samples = {1, 2, 3, 4, 5};
  EXPECT_FALSE(summarize(samples).confidence);

  samples.push_back(6);
  EXPECT_EQ(summarize(samples).confidence->low, 1);
  EXPECT_EQ(summarize(samples).confidence->high, 6);

  while (samples.size() < 20)
    samples.push_back(samples.back() + 1);
  EXPECT_EQ(summarize(samples).confidence->low, 6);
  EXPECT_EQ(summarize(samples).confidence->high, 15);
}

/// An interval that counted each of these samples would hold the median about one time in four.
TEST(TimingSummary, HoldsTheTrueMedianThoughNeighboursAreAlike) {
  std::mt19937 random(1);
  std::normal_distribution<double> noise;
  int heldCount = 0;
  for (int run = 0; run < 200; ++run) {
    std::vector<double> samples;
    double disturbance = 0;
    while (samples.size() < 2000) {
      disturbance = 0.95 * disturbance + noise(random);
      samples.push_back(100 + disturbance);
    }
    Interval interval = *summarize(samples).confidence;
    heldCount += interval.low <= 100 && 100 <= interval.high ? 1 : 0;
  }
  EXPECT_GE(heldCount, 180);
}

} // namespace
} // namespace tegula::tool
