#include "runtime/device/gpu_pacer.h"

#include <gtest/gtest.h>

namespace tegula::runtime {
namespace {

constexpr double kPiece = GpuPacer::kPieceSeconds;
constexpr GpuRates kKnown{1e12, 1e11};
constexpr GpuRates kGuessed{1e12, 1e11, /*areGuessed=*/true, 65535};

/// The commands after which a call of 25 different kernels is cut.
std::vector<uint32_t> cutsOf(GpuPacer &pacer, double secondsEach) {
  std::vector<uint32_t> cuts;
  for (uint32_t kernel = 1; kernel <= 25; ++kernel) {
    if (pacer.add(kernel, secondsEach)) {
      cuts.push_back(kernel);
      pacer.endPiece();
    }
  }
  pacer.endPiece();
  return cuts;
}

TEST(GpuPacer, CutsStayUntilTheEstimateIsFarOff) {
  GpuPacer pacer(kKnown);
  std::vector<uint32_t> first = cutsOf(pacer, kPiece / 9.5);
  EXPECT_EQ(first, (std::vector<uint32_t>{10, 20}));
  EXPECT_EQ(cutsOf(pacer, kPiece / 6), first);
  EXPECT_EQ(cutsOf(pacer, kPiece / 30), first);
  EXPECT_TRUE(cutsOf(pacer, kPiece / 200).empty());
  EXPECT_EQ(cutsOf(pacer, kPiece * 0.9).front(), 3);
}

TEST(GpuPacer, ACallThatGrowsPastOnePieceStaysWhole) {
  GpuPacer pacer(kKnown);
  for (double total : {0.9, 1.1, 1.5, 1.9})
    EXPECT_TRUE(cutsOf(pacer, total * kPiece / 25).empty()) << total;
  EXPECT_FALSE(cutsOf(pacer, 2.5 * kPiece / 25).empty());
}

TEST(GpuPacer, SplitsALaunchOnlyWhereThatIsPossibleAndHelps) {
  EXPECT_EQ(GpuPacer(kKnown).tilesInPart(1'000'000, 100), 1'000'000);
  GpuPacer pacer(kGuessed);
  EXPECT_EQ(pacer.tilesInPart(8000, kPiece), 8000);
  EXPECT_EQ(pacer.tilesInPart(8000, 7.5 * kPiece), 1000);
  EXPECT_EQ(pacer.tilesInPart(1'000'000, kPiece), 65535);
  EXPECT_EQ(pacer.tilesInPart(8000, 1e9), 128);
  EXPECT_EQ(pacer.tilesInPart(5, 1e9), 5);
}

TEST(GpuPacer, LongWaitsCorrectOnlyAGuess) {
  auto slowdownAfter = [](const GpuRates &rates, double waitSeconds) {
    GpuPacer pacer(rates);
    pacer.noteWait(waitSeconds);
    return pacer.estimateSeconds(rates.operationsPerSecond, 0);
  };
  EXPECT_NEAR(slowdownAfter(kGuessed, 2 * kPiece), 1, 1e-3);
  EXPECT_NEAR(slowdownAfter(kGuessed, 10 * kPiece), 10, 1e-3);
  EXPECT_NEAR(slowdownAfter(kGuessed, 1000), 64, 1e-3);
  EXPECT_NEAR(slowdownAfter(kKnown, 10 * kPiece), 1, 1e-3);
}

} // namespace
} // namespace tegula::runtime
