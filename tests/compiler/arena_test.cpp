#include "compiler/memory/arena.h"

#include <llvm/Support/FormatVariadic.h>

#include <algorithm>
#include <gtest/gtest.h>
#include <random>

namespace tegula {
namespace {

constexpr int64_t kAlignment = 64;

std::string describe(const std::vector<ArenaRequest> &requests) {
  std::optional<ArenaPlan> plan = packArena(requests, kAlignment);
  if (!plan)
    return "no plan";
  return llvm::formatv("{0} bytes, offsets [{1}]", plan->sizeBytes,
                       llvm::iterator_range(plan->offsets));
}

TEST(Arena, IsEmptyWithoutBytes) {
  EXPECT_EQ(describe({}), "0 bytes, offsets []");
  EXPECT_EQ(describe({{0, 1, 2}}), "0 bytes, offsets [0]");
}

TEST(Arena, AlternatesBetweenTwoPlacesAlongAChain) {
  EXPECT_EQ(describe({{100, 0, 1}, {100, 1, 2}, {100, 2, 3}, {100, 3, 4}}),
            "256 bytes, offsets [0, 128, 0, 128]");
}

TEST(Arena, PutsSmallTransientsWhereALargeOneHasDied) {
  EXPECT_EQ(describe({{64, 0, 9}, {256, 0, 2}, {128, 3, 5}, {128, 4, 6}}),
            "320 bytes, offsets [256, 0, 0, 128]");
}

TEST(Arena, ReachesPastFourGiB) {
  EXPECT_EQ(describe({{int64_t{1} << 32, 0, 1}, {1, 1, 1}}),
            "4294967360 bytes, offsets [0, 4294967296]");
}

TEST(Arena, RefusesATotalThatCannotExist) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  EXPECT_EQ(describe({{kHuge, 0, 1}, {kHuge, 1, 2}}), "no plan");
  EXPECT_NE(describe({{kHuge, 0, 1}, {kHuge, 2, 3}}), "no plan");
}

TEST(Arena, NeverOverlapsAndStaysNearTheLowerBound) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<ArenaRequest> requests;
    std::vector<int64_t> liveBytes(400);
    for (int count = 0; count < 200; ++count) {
      auto first = static_cast<int64_t>(random() % 300);
      auto last = first + static_cast<int64_t>(random() % (count % 10 == 0 ? 100 : 5));
      requests.push_back({kAlignment << (random() % 8), first, last});
      for (int64_t step = first; step <= last; ++step)
        liveBytes[step] += requests.back().sizeBytes;
    }

    ArenaPlan plan = packArena(requests, kAlignment).value_or(ArenaPlan());
    ASSERT_EQ(plan.offsets.size(), requests.size());
    EXPECT_LE(plan.sizeBytes, std::ranges::max(liveBytes) * 5 / 4);
    for (size_t one = 0; one < requests.size(); ++one) {
      int64_t end = plan.offsets[one] + requests[one].sizeBytes;
      EXPECT_EQ(plan.offsets[one] % kAlignment, 0);
      EXPECT_LE(end, plan.sizeBytes);
      for (size_t other = 0; other < one; ++other)
        EXPECT_TRUE(requests[one].last < requests[other].first ||
                    requests[other].last < requests[one].first || end <= plan.offsets[other] ||
                    plan.offsets[other] + requests[other].sizeBytes <= plan.offsets[one]);
    }
  }
}

TEST(Arena, StacksTheActivationsOfALongBackwardPass) {
  constexpr int64_t kCount = 50'000;
  std::vector<ArenaRequest> requests;
  requests.reserve(kCount);
  for (int64_t layer = 0; layer < kCount; ++layer)
    requests.push_back({kAlignment, layer, 2 * kCount - layer});
  EXPECT_EQ(packArena(requests, kAlignment).value_or(ArenaPlan()).sizeBytes, kCount * kAlignment);
}

TEST(Arena, PacksManyLongLivesThatCrossAtRandom) {
  constexpr int64_t kCount = 20'000;
  std::mt19937 random(2);
  std::vector<ArenaRequest> requests;
  std::vector<int64_t> deaths(2 * kCount);
  int64_t live = 0;
  int64_t mostLive = 0;
  for (int64_t step = 0; step < kCount; ++step) {
    requests.push_back({kAlignment, step, step + static_cast<int64_t>(random() % kCount)});
    ++deaths[requests.back().last];
    mostLive = std::max(mostLive, ++live);
    live -= deaths[step];
  }
  EXPECT_EQ(packArena(requests, kAlignment).value_or(ArenaPlan()).sizeBytes, mostLive * kAlignment);
}

TEST(Arena, FollowsTimeWhereThatPacksLower) {
  // The largest first would put both of 192 bytes at 0, and the two others above each other.
  EXPECT_EQ(describe({{192, 0, 1}, {128, 1, 2}, {128, 2, 3}, {192, 3, 4}}),
            "320 bytes, offsets [0, 192, 0, 128]");
}

} // namespace
} // namespace tegula
