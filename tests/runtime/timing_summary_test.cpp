#include "tools/tegula/timing_summary.h"

#include <gtest/gtest.h>
#include <vector>

namespace tegula::tool {
namespace {

bool isDoubted(const std::vector<double> &samples, std::string_view reason) {
  return summarize(samples).doubt.find(reason) != std::string_view::npos;
}

TEST(TimingSummary, IsNotMovedByAnOutlier) {
  TimingSummary summary =
      summarize(std::vector<double>{101, 100, 900, 102, 99, 101, 100, 102, 101});
  EXPECT_EQ(summary.median, 101);
  EXPECT_EQ(summary.minimum, 99);
  EXPECT_EQ(summary.firstQuartile, 100);
  EXPECT_EQ(summary.thirdQuartile, 102);
  EXPECT_EQ(summary.doubt, "");
}

TEST(TimingSummary, SaysWhyItIsUnstable) {
  EXPECT_TRUE(isDoubted({100}, "too few"));
  EXPECT_TRUE(isDoubted({100, 100, 100, 120, 120, 120}, "drifts"));
  EXPECT_TRUE(isDoubted({100, 150, 100, 150, 100, 150, 100, 150}, "spread"));
}

} // namespace
} // namespace tegula::tool
