#include "runtime/base/topology.h"
#include "runtime/device/cpu/cpu_device.h"
#include "tests/runtime/expectations.h"

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <set>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace tegula::runtime {
namespace {

void waitUntil(auto isDone) {
  while (!isDone())
    std::this_thread::yield();
}

/// Calls `action` on every worker. No tile ends until all have begun, which takes them all.
void onAllWorkers(Team &team, auto action) {
  std::atomic<size_t> begun = 0;
  team.run(static_cast<int64_t>(team.workerCount()), [&](size_t worker, int64_t, int64_t) {
    action(worker);
    ++begun;
    waitUntil([&] { return begun == team.workerCount(); });
  });
}

std::set<pid_t> threadsOf(Team &team) {
  std::vector<pid_t> threads(team.workerCount());
  onAllWorkers(team, [&](size_t worker) { threads[worker] = gettid(); });
  return {threads.begin(), threads.end()};
}

TEST(Team, DoesEveryTileOnceInEachOfManyLaunches) {
  for (size_t workerCount : {1, 2, 3, 7}) {
    Team team = valueOf(Team::create(workerCount));
    for (int launch = 0; launch < 2000; ++launch) {
      std::vector<int> visits(launch % 67);
      team.run(std::ssize(visits), [&](size_t worker, int64_t firstTile, int64_t endTile) {
        EXPECT_TRUE(worker < workerCount && firstTile < endTile);
        for (int64_t tile = firstTile; tile < endTile; ++tile)
          ++visits[tile];
      });
      ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  }
}

TEST(Team, CountsTilesInSixtyFourBits) {
  constexpr int64_t kTileCount = (int64_t{3} << 32) + 5;
  std::array<std::vector<std::pair<int64_t, int64_t>>, 2> claims;
  valueOf(Team::create(2)).run(kTileCount, [&](size_t worker, int64_t first, int64_t end) {
    claims[worker].emplace_back(first, end);
  });

  claims[0].insert(claims[0].end(), claims[1].begin(), claims[1].end());
  std::ranges::sort(claims[0]);
  int64_t next = 0;
  for (auto [first, end] : claims[0])
    ASSERT_EQ(first, std::exchange(next, end));
  EXPECT_EQ(next, kTileCount);
}

TEST(Team, WakesWorkersThatSleep) {
  Team team = valueOf(Team::create(3));
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));

    // No tile ends until all have begun, which takes every worker.
    std::atomic<int> begun = 0;
    std::array<int, 3> tilesOf = {};
    team.run(3, [&](size_t worker, int64_t, int64_t) {
      ++tilesOf[worker];
      for (++begun; begun < 3;)
        std::this_thread::yield();
    });
    EXPECT_EQ(tilesOf, (std::array{1, 1, 1}));
  }
}

TEST(Team, TakesOverTheShareOfAWorkerThatIsStuck) {
  std::atomic<int64_t> doneCount = 0;
  int64_t stuckCount = 0;
  valueOf(Team::create(2)).run(100, [&](size_t worker, int64_t first, int64_t end) {
    if (worker == 1)
      for (stuckCount += end - first; doneCount < 100 - stuckCount;)
        std::this_thread::yield();
    doneCount += end - first;
  });
  EXPECT_EQ(doneCount, 100);
  EXPECT_LE(stuckCount, 25);
}

TEST(Team, ParksItsWorkersWhenIdle) {
  Team team = valueOf(Team::create(2));
  std::atomic<pid_t> worker = 0;
  team.run(2, [&](size_t number, int64_t, int64_t) {
    if (number == 1)
      worker = gettid();
    while (worker == 0)
      std::this_thread::yield();
  });

  // A thread that spins or yields is "R" even while it waits for a CPU.
  auto state = [&] {
    std::string line;
    std::getline(std::ifstream(concat("/proc/self/task/", worker.load(), "/stat")), line);
    return line.at(line.rfind(')') + 2);
  };
  for (int attempt = 0; attempt < 6000 && state() != 'S'; ++attempt)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(state(), 'S');
}

TEST(Team, LeavesAffinitiesAsTheyWereAfterHelpingStragglers) {
  std::vector<int> before = allowedCpus();
  Team team = valueOf(Team::create(2));
  for (size_t round = 0; round < 40; ++round) {
    // A thread that sleeps looks like one that has lost its CPU.
    team.run(2, [&](size_t worker, int64_t, int64_t) {
      std::this_thread::sleep_for(std::chrono::microseconds(worker == round % 2 ? 1000 : 100));
    });
    ASSERT_EQ(allowedCpus(), before);
  }
}

TEST(Threads, AreNotBroughtOffTheCpuThatTheyArePinnedTo) {
  std::vector<int> cpus = allowedCpus();
  std::atomic<bool> isStopping = false;
  std::thread other([&] {
    while (!isStopping)
      std::this_thread::yield();
    EXPECT_EQ(allowedCpus(), std::vector{cpus.back()});
  });
  std::thread([&] {
    EXPECT_TRUE(succeeds(pinThread(pthread_self(), cpus.front())));
    EXPECT_TRUE(succeeds(pinThread(other.native_handle(), cpus.back())));
    bringToThisCpu(other.native_handle());
  }).join();
  isStopping = true;
  other.join();
}

TEST(Team, RefusesWhatCannotBe) {
  EXPECT_TRUE(fails(Team::create(0), "got 0"));

  std::vector cpus = {0, allowedCpus().front(), 100000};
  Team small = valueOf(Team::create(2, cpus));
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_TRUE(fails(Team::create(3, cpus), "CPU 100000"));
  EXPECT_EQ(threadsOf(small).size(), 2);
}

TEST(CpuDevice, LendsItsThreadsToEveryTeamUntilTheLastHasGone) {
  std::vector<Team> teams;
  for (size_t workerCount : {3, 2, 6, 6})
    teams.push_back(valueOf(Team::create(workerCount)));
  std::set<pid_t> all = threadsOf(teams.back());
  for (; !teams.empty(); teams.pop_back()) {
    std::set<pid_t> threads = threadsOf(teams.back());
    EXPECT_EQ(threads.size(), teams.back().workerCount());
    EXPECT_TRUE(std::ranges::includes(all, threads));
  }

  all.erase(gettid());
  for (pid_t thread : all)
    waitUntil([&] { return !std::filesystem::exists(concat("/proc/self/task/", thread)); });
}

TEST(CpuDevice, GivesTeamsThatRunSideBySideOtherThreads) {
  Team large = valueOf(Team::create(5));
  Team first = valueOf(Team::create(3));
  Team second = valueOf(Team::create(3));
  std::atomic<bool> isDone = false;
  onAllWorkers(first, [&](size_t worker) {
    if (worker == 0) {
      EXPECT_EQ(threadsOf(second).size(), 3);
      isDone = true;
    }
    waitUntil([&] { return isDone.load(); });
  });
}

TEST(CpuDevice, LetsNoLaunchWaitForAnotherAndSendsHelpWhenThatEnds) {
  // Pinned teams of one list have the same threads, however many cores there are.
  std::vector<int> cpus = allowedCpus();
  Team first = valueOf(Team::create(2, cpus));
  Team second = valueOf(Team::create(2, cpus));
  std::atomic<int> stuckCount = 0;
  std::atomic<bool> mayEnd = false;
  std::jthread other([&] {
    onAllWorkers(first, [&](size_t) {
      ++stuckCount;
      waitUntil([&] { return mayEnd.load(); });
    });
  });
  waitUntil([&] { return stuckCount == 2; });

  int64_t doneTiles = 0;
  second.run(100, [&](size_t, int64_t firstTile, int64_t end) { doneTiles += end - firstTile; });
  EXPECT_EQ(doneTiles, 100);
  onAllWorkers(second, [&](size_t) { mayEnd = true; });
}

TEST(CpuDevice, ServesManyCallersAtOnce) {
  std::vector<std::jthread> callers;
  for (size_t number = 0; number < 6; ++number)
    callers.emplace_back([number] {
      Team team = valueOf(Team::create(2 + number));
      for (int launch = 0; launch < 300; ++launch) {
        std::vector<int64_t> tilesOf(team.workerCount());
        team.run(launch, [&](size_t worker, int64_t firstTile, int64_t endTile) {
          tilesOf.at(worker) += endTile - firstTile;
        });
        ASSERT_EQ(std::accumulate(tilesOf.begin(), tilesOf.end(), int64_t{0}), launch);
      }
    });
}

TEST(CpuDevice, HasBoardsForMoreLaunchesThanInvitationsHaveBits) {
  auto nest = [](auto self, int depth) -> void {
    Team team = valueOf(Team::create(2));
    std::atomic<int> begun = 0;
    team.run(2, [&](size_t worker, int64_t, int64_t) {
      ++begun;
      waitUntil([&] { return begun == 2; });
      if (worker == 0 && depth < 35)
        self(self, depth + 1);
    });
  };
  nest(nest, 0);
}

TEST(CpuDevice, KeepsEachTeamToItsOwnCpus) {
  std::vector<int> allowed = allowedCpus();
  std::vector pins = {allowed.back(), allowed.front()};
  Team loose = valueOf(Team::create(3));
  Team pinned = valueOf(Team::create(3, pins));
  onAllWorkers(pinned, [&](size_t worker) {
    EXPECT_TRUE(worker == 0 || allowedCpus() == std::vector{pins[worker % 2]});
  });
  std::jthread([&] {
    EXPECT_TRUE(succeeds(pinThread(pthread_self(), allowed.back())));
    Team confined = valueOf(Team::create(2));
    std::set<pid_t> threads = threadsOf(confined);
    threads.merge(threadsOf(loose));
    EXPECT_EQ(threads.size(), allowed.size() > 1 ? 4 : 3);
  }).join();
}

TEST(CpuDevice, StartsThreadsInTheStandardFloatMode) {
  std::fesetround(FE_UPWARD);
  Team team = valueOf(Team::create(2));
  std::fesetround(FE_TONEAREST);
  onAllWorkers(team, [](size_t) {
    volatile float tiny = 1e-20F;
    EXPECT_EQ(1 + tiny, 1);
  });
}

TEST(CpuDevice, IsNotInheritedByAForkedChild) {
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "ThreadSanitizer starts no threads in the child of a process that has some";
#endif
#endif
  std::optional<Team> team = valueOf(Team::create(3));
  threadsOf(*team);
  pid_t child = fork();
  if (child == 0) {
    int callCount = 0;
    team->run(100, [&](size_t, int64_t, int64_t) { ++callCount; });
    Team fresh = valueOf(Team::create(3));
    team.reset();
    _exit(callCount == 1 && threadsOf(fresh).size() == 3 ? 0 : 1);
  }
  int ending = -1;
  waitpid(child, &ending, 0);
  EXPECT_EQ(ending, 0);
}

} // namespace
} // namespace tegula::runtime
