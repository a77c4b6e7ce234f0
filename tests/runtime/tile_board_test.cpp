// One thread plays all workers, so every count here is exact.
#include "runtime/device/cpu/tile_board.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <gtest/gtest.h>
#include <set>

namespace tegula::runtime {
namespace {

struct Claim {
  size_t worker;
  int64_t firstTile;
  int64_t endTile;
};

class Board : public TileBoard {
public:
  void start(int64_t tileCount, uint32_t workerCount) {
    claims.clear();
    invited.clear();
    posting = {0, tileCount, workerCount, 0};
    auto task = [](void *context, size_t worker, int64_t firstTile, int64_t endTile) {
      auto &self = *static_cast<Board *>(context);
      self.claims.push_back({worker, firstTile, endTile});
      self.duringClaim(worker);
    };
    post(posting, task, this);
  }

  /// Each worker is on the CPU of its number.
  size_t play(size_t worker, const std::vector<int> &nearbyCpus = {}) {
    return work(posting, worker, worker, nearbyCpus);
  }

  Posting posting;
  std::vector<Claim> claims;
  /// As workers, not threads.
  std::vector<size_t> invited;
  std::function<void(size_t)> duringClaim = [](size_t) {};

private:
  void invite(size_t thread) override { invited.push_back(thread + 1); }
};

class Tiles : public testing::Test {
protected:
  std::unique_ptr<Board> owner_ = std::make_unique<Board>();
  Board &board_ = *owner_;
};

TEST_F(Tiles, AreEachClaimedOnceEvenIfOnlyOneWorkerComes) {
  for (uint32_t workerCount : {2, 3, 5, 33, 128}) {
    for (int64_t tileCount : {int64_t{128}, int64_t{131}, int64_t{9999}, INT64_MAX}) {
      board_.start(tileCount, workerCount);
      board_.play(tileCount % workerCount);
      EXPECT_TRUE(board_.isDone());
      EXPECT_EQ(std::set(board_.invited.begin(), board_.invited.end()).size(), workerCount - 1);

      std::ranges::sort(board_.claims, {}, &Claim::firstTile);
      int64_t next = 0;
      for (const Claim &claim : board_.claims) {
        ASSERT_LT(claim.firstTile, claim.endTile);
        ASSERT_EQ(claim.firstTile, std::exchange(next, claim.endTile));
      }
      EXPECT_EQ(next, tileCount);
    }
  }
}

TEST_F(Tiles, ReachTwoWorkersInFewLongRanges) {
  for (int64_t tileCount : {32, 100, 333, 1000, 1 << 30}) {
    board_.start(tileCount, 2);
    board_.play(0);
    EXPECT_LE(board_.claims.size(), 2 * 5);
    EXPECT_GE(board_.claims.front().endTile, tileCount / 5);
  }
}

TEST_F(Tiles, AreClaimedSinglyAtTheEndOfEachOfManyShares) {
  board_.start(1000, 32);
  board_.play(0);
  auto isSingle = [](const Claim &claim) { return claim.endTile == claim.firstTile + 1; };
  EXPECT_GE(std::ranges::count_if(board_.claims, isSingle), 32);
}

TEST_F(Tiles, CostEachOfManyWorkersAFewInvitationsAndLooks) {
  for (uint32_t workerCount : {8U, 100U, 1024U}) {
    // Each worker starts while the one before is in its tile, so all of them hold one at once.
    size_t mostInvitations = 0;
    size_t seenInvitations = 0;
    size_t lookCount = 0;
    board_.duringClaim = [&](size_t worker) {
      size_t before = std::exchange(seenInvitations, board_.invited.size());
      mostInvitations = std::max(mostInvitations, seenInvitations - before);
      if (worker + 1 < workerCount) {
        size_t count = board_.play(worker + 1);
        lookCount += count;
      }
    };
    board_.start(workerCount, workerCount);
    size_t callersLookCount = board_.play(0);

    EXPECT_EQ(board_.claims.size(), workerCount);
    EXPECT_EQ(board_.invited.size(), workerCount - 1);
    EXPECT_LE(mostInvitations, 4);
    EXPECT_LE(callersLookCount, 2 * std::bit_width(workerCount));
    EXPECT_LE(lookCount / workerCount, 2 * std::bit_width(workerCount));
  }
}

TEST_F(Tiles, AreFoundInOneShareAmongManyWithFewLooks) {
  // Another worker comes when the caller has done all but one tile of the farthest share.
  constexpr uint32_t kWorkerCount = 1024;
  size_t lookCount = 0;
  board_.duringClaim = [&](size_t worker) {
    if (worker == 0 && board_.claims.back().endTile == 2 * kWorkerCount)
      lookCount = board_.play(5);
  };
  board_.start(2 * kWorkerCount, kWorkerCount);
  board_.play(0);
  EXPECT_EQ(board_.claims.back().worker, 5);
  EXPECT_LE(lookCount, 2 * std::bit_width(kWorkerCount));
}

TEST_F(Tiles, InviteNoMoreWorkersThanTheLaunchHas) {
  board_.start(1024, 1024);
  board_.play(0);
  board_.start(3, 3);
  EXPECT_LE(board_.play(0), 6);
  EXPECT_EQ(board_.invited, (std::vector<size_t>{1, 2}));
}

TEST_F(Tiles, AreTakenFirstFromTheOwnShareThenFromThoseInTheSameCache) {
  board_.start(8, 8);
  for (size_t worker = 0; worker < 7; ++worker)
    board_.play(worker);

  board_.start(8, 8);
  board_.play(2, {6, 7, 5});
  std::vector<int64_t> order;
  std::ranges::transform(board_.claims, std::back_inserter(order), &Claim::firstTile);
  // Nobody has been seen on CPU 7.
  EXPECT_EQ(order, (std::vector<int64_t>{2, 6, 5, 3, 0, 1, 7, 4}));
}

TEST_F(Tiles, AreSafeFromAWorkerThatRemembersAnEarlierLaunch) {
  board_.start(40, 4);
  TileBoard::Posting earlier = board_.posting;
  board_.play(0);

  board_.duringClaim = [&](size_t) { board_.work(earlier, 3, 3, {}); };
  board_.start(8, 8);
  board_.play(0);
  EXPECT_TRUE(board_.isDone());
  EXPECT_EQ(std::ranges::count(board_.claims, 0, &Claim::worker), 8);
  EXPECT_EQ(board_.claims.size(), 8);
}

} // namespace
} // namespace tegula::runtime
