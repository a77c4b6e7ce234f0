#include "runtime/base/cpu_features.h"
#include "runtime/base/input_file.h"
#include "runtime/base/memory_use.h"
#include "runtime/base/output_file.h"
#include "runtime/base/thread_pool.h"
#include "runtime/base/topology.h"
#include "tests/runtime/expectations.h"

#include <algorithm>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

TEST(Sizes, AreCheckedInSixtyFourBits) {
  auto sizeOf = [](const std::vector<int64_t> &shape) {
    return sizeBytesOf(ElementType::F32, shape);
  };
  constexpr int64_t kLarge = int64_t{1} << 31;
  EXPECT_EQ(valueOf(sizeOf({})), 4);
  EXPECT_EQ(valueOf(sizeOf({kLarge, 3})), 12 * kLarge);
  EXPECT_EQ(valueOf(sizeOf({kLarge, kLarge, kLarge, 0})), 0);
  EXPECT_TRUE(fails(sizeOf({kLarge, kLarge}), "too large"));
  EXPECT_TRUE(fails(sizeOf({-2, -3}), "negative size -2"));
}

TEST(Sizes, AreDescribedInTheirUnit) {
  EXPECT_EQ(describeSize(1), "1 byte");
  EXPECT_EQ(describeSize(1536), "1.5 KiB");
  EXPECT_EQ(describeSize(UINT64_MAX), "16.0 EiB");
}

TEST(Memory, IsAlignedAndWritableAtEverySize) {
  for (size_t size : {0, 1, 100, 1 << 20, (4 << 20) + 1}) {
    Memory memory = valueOf(Memory::allocate(size));
    ASSERT_NE(memory.data(), nullptr);
    EXPECT_TRUE(isAligned(memory.data(), size < (1 << 20) ? 64 : 2 << 20));
    std::memset(memory.data(), 1, size);
  }
}

TEST(Memory, RunsOutWithoutACrash) {
  for (size_t size : {size_t{1} << 58, SIZE_MAX})
    EXPECT_TRUE(fails(Memory::allocate(size), "out of memory", StatusCode::ResourceFailed));
}

TEST(Memory, RepeatsAPattern) {
  std::string text(3 * 5000, ' ');
  repeatInto(std::as_writable_bytes(std::span(text)), bytesOf("abc"));
  for (size_t start = 0; start < text.size(); start += 3)
    ASSERT_EQ(text.substr(start, 3), "abc");
}

TEST(CpuFeatures, AgreeWithTheCompilersOwnDetection) {
  EXPECT_FALSE(hasCpuFeature("a-feature-of-the-future"));
#if defined(__x86_64__)
  EXPECT_TRUE(hasCpuFeature("sse2"));
  EXPECT_EQ(hasCpuFeature("sse4.2"), __builtin_cpu_supports("sse4.2") != 0);
  EXPECT_EQ(hasCpuFeature("fma"), __builtin_cpu_supports("fma") != 0);
  EXPECT_EQ(hasCpuFeature("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(hasCpuFeature("avx512f"), __builtin_cpu_supports("avx512f") != 0);
  EXPECT_EQ(hasCpuFeature("avx512vnni"), __builtin_cpu_supports("avx512vnni") != 0);
#endif
}

class Topology : public FolderTest {
protected:
  size_t coreCount() { return usableCoreCount(std::vector{0, 1, 2, 3}, path("")); }
};

TEST_F(Topology, CountsEachCoreOnce) {
  EXPECT_EQ(coreCount(), 4);
  for (int cpu = 0; cpu < 4; ++cpu)
    write(concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"),
          cpu % 2 == 0 ? "0,2\n" : "1,3\n");
  EXPECT_EQ(coreCount(), 2);
}

TEST_F(Topology, ObeysTheQuotaOfAnEnclosingGroup) {
  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  EXPECT_EQ(coreCount(), 4);
  write("sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
  EXPECT_EQ(coreCount(), 3);
}

TEST_F(Topology, ReadsTheOlderCgroups) {
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/job\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(coreCount(), 4);
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(coreCount(), 1);
}

class MemoryLimit : public FolderTest {
protected:
  size_t limit(size_t swapBytes = 0) { return usableBytes(9000, swapBytes, path("").c_str()); }
};

TEST_F(MemoryLimit, IsTheLeastOfTheOwnGroupAndThoseAbove) {
  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/other/memory.max", "10\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(limit(), 9000);
  write("sys/fs/cgroup/outer/inner/memory.max", "5000\n");
  EXPECT_EQ(limit(), 5000);
  write("sys/fs/cgroup/outer/memory.max", "3000\n");
  write("sys/fs/cgroup/memory.max", "4000\n");
  EXPECT_EQ(limit(), 3000);

  EXPECT_EQ(limit(500), 3500);
  write("sys/fs/cgroup/outer/memory.swap.max", "0\n");
  EXPECT_EQ(limit(500), 3000);
}

TEST_F(MemoryLimit, IsReadFromTheOlderCgroups) {
  write("proc/self/cgroup", "3:cpu:/other\n2:memory:/outer/inner\n0::/\n");
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "10\n");
  write("sys/fs/cgroup/memory/outer/inner/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(limit(), 9000);
  write("sys/fs/cgroup/memory/outer/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(limit(), 3000);
  write("sys/fs/cgroup/memory/outer/inner/memory.memsw.limit_in_bytes", "3200\n");
  EXPECT_EQ(limit(500), 3200);
}

TEST_F(MemoryLimit, IsFoundWhereOnlyAContainersGroupIsMounted) {
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(limit(), 5000);
  write("proc/self/cgroup", "2:memory:/docker/abc/job\n");
  write("proc/self/mountinfo",
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "31 20 0:27 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  EXPECT_EQ(limit(), 3000);
}

/// `body` takes a worker, a first tile and an end tile.
template <typename Body>
void runOn(ThreadPool &pool, int64_t tileCount, Body body) {
  auto task = [](void *context, size_t worker, int64_t firstTile, int64_t endTile) {
    (*static_cast<Body *>(context))(worker, firstTile, endTile);
  };
  pool.run(tileCount, task, &body);
}

TEST(ThreadPool, DoesEveryTileOnceInEachOfManyLaunches) {
  for (size_t workerCount : {1, 2, 3, 7}) {
    auto pool = valueOf(ThreadPool::create(workerCount));
    for (int launch = 0; launch < 2000; ++launch) {
      std::vector<int> visits(launch % 67);
      runOn(*pool, std::ssize(visits), [&](size_t worker, int64_t firstTile, int64_t endTile) {
        EXPECT_TRUE(worker < workerCount && firstTile < endTile);
        for (int64_t tile = firstTile; tile < endTile; ++tile)
          ++visits[tile];
      });
      ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  }
}

TEST(ThreadPool, CountsTilesInSixtyFourBits) {
  constexpr int64_t kTileCount = (int64_t{3} << 32) + 5;
  std::array<std::vector<std::pair<int64_t, int64_t>>, 2> claims;
  runOn(
      *valueOf(ThreadPool::create(2)), kTileCount,
      [&](size_t worker, int64_t first, int64_t end) { claims[worker].emplace_back(first, end); });

  claims[0].insert(claims[0].end(), claims[1].begin(), claims[1].end());
  std::ranges::sort(claims[0]);
  int64_t next = 0;
  for (auto [first, end] : claims[0])
    ASSERT_EQ(first, std::exchange(next, end));
  EXPECT_EQ(next, kTileCount);
}

TEST(ThreadPool, WakesWorkersThatSleep) {
  auto pool = valueOf(ThreadPool::create(3));
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));

    // No tile ends until all have begun, which takes every worker.
    std::atomic<int> begun = 0;
    std::array<int, 3> tilesOf = {};
    runOn(*pool, 3, [&](size_t worker, int64_t, int64_t) {
      ++tilesOf[worker];
      for (++begun; begun < 3;)
        std::this_thread::yield();
    });
    EXPECT_EQ(tilesOf, (std::array{1, 1, 1}));
  }
}

TEST(ThreadPool, TakesOverTheShareOfAWorkerThatIsStuck) {
  std::atomic<int64_t> doneCount = 0;
  int64_t stuckCount = 0;
  runOn(*valueOf(ThreadPool::create(2)), 100, [&](size_t worker, int64_t first, int64_t end) {
    if (worker == 1)
      for (stuckCount += end - first; doneCount < 100 - stuckCount;)
        std::this_thread::yield();
    doneCount += end - first;
  });
  EXPECT_EQ(doneCount, 100);
  EXPECT_LE(stuckCount, 25);
}

TEST(ThreadPool, ParksItsWorkersWhenIdle) {
  auto pool = valueOf(ThreadPool::create(2));
  std::atomic<pid_t> worker = 0;
  runOn(*pool, 2, [&](size_t number, int64_t, int64_t) {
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

TEST(ThreadPool, LeavesAffinitiesAsTheyWereAfterHelpingStragglers) {
  std::vector<int> before = allowedCpus();
  auto pool = valueOf(ThreadPool::create(2));
  for (size_t round = 0; round < 40; ++round) {
    // A thread that sleeps looks like one that has lost its CPU.
    runOn(*pool, 2, [&](size_t worker, int64_t, int64_t) {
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

TEST(ThreadPool, RefusesWhatCannotBe) {
  EXPECT_TRUE(fails(ThreadPool::create(0), "got 0"));
  EXPECT_TRUE(fails(ThreadPool::create(2, std::vector{0, 100000}), "CPU 100000"));
}

using Files = FolderTest;

TEST_F(Files, AreReplacedOnlyByCommit) {
  chmod(write("kept", "an earlier, longer file").c_str(), 0640);
  {
    OutputFile abandoned = valueOf(OutputFile::create(path("kept")));
    EXPECT_TRUE(succeeds(abandoned.write("lost")));
  }
  OutputFile file = valueOf(OutputFile::create(path("kept")));
  EXPECT_TRUE(succeeds(file.write("new")));
  EXPECT_EQ(read("kept"), "an earlier, longer file");

  EXPECT_TRUE(succeeds(file.commit()));
  EXPECT_EQ(read("kept"), "new");
  EXPECT_EQ(fs::status(path("kept")).permissions(), static_cast<fs::perms>(0640));
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Files, AreWrittenInPiecesOfAnySize) {
  OutputFile file = valueOf(OutputFile::create(path("file")));
  std::string expected;
  for (size_t size :
       {size_t{1}, kHugePageBytes - 1, size_t{0}, size_t{5}, 3 * kHugePageBytes + 7}) {
    std::string piece(size, static_cast<char>('a' + size % 26));
    EXPECT_TRUE(succeeds(file.write(piece)));
    expected += piece;
  }
  EXPECT_TRUE(succeeds(file.commit()));
  EXPECT_TRUE(textOf(valueOf(InputFile::open(path("file"))).bytes()) == expected);
}

TEST_F(Files, AreWrittenThroughLinks) {
  fs::create_symlink("target", path("link"));
  OutputFile file = valueOf(OutputFile::create(path("link")));
  EXPECT_TRUE(succeeds(file.write("new")));
  EXPECT_TRUE(succeeds(file.commit()));
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(read("target"), "new");
}

TEST_F(Files, LeaveNoLitterWhenTheLastStepFails) {
  OutputFile file = valueOf(OutputFile::create(path("taken")));
  write("taken/inside", "");
  EXPECT_TRUE(fails(file.commit(), "taken"));
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Files, NameWhatCannotBeReadOrWritten) {
  EXPECT_TRUE(fails(OutputFile::create(path("")), "Is a directory"));
  EXPECT_TRUE(fails(OutputFile::create(path("absent/file")), "absent/file"));
  EXPECT_TRUE(fails(OutputFile::create(write("file", "") + "/below"), "Not a directory"));
  EXPECT_TRUE(fails(valueOf(OutputFile::create("/dev/full")).write("x"), "No space",
                    StatusCode::ResourceFailed));

  EXPECT_TRUE(fails(InputFile::open(path("absent")), "absent"));
  EXPECT_TRUE(fails(InputFile::open(path("")), "Is a directory"));
  EXPECT_TRUE(fails(InputFile::open("/dev/zero"), "found a device"));
}

TEST_F(Files, PassThroughAFifo) {
  std::string content(300000, 'x');
  ASSERT_EQ(mkfifo(path("fifo").c_str(), 0600), 0);
  std::jthread writer([&] {
    OutputFile file = valueOf(OutputFile::create(path("fifo")));
    EXPECT_TRUE(succeeds(file.write(content)));
    EXPECT_TRUE(succeeds(file.commit()));
  });
  EXPECT_EQ(textOf(valueOf(InputFile::open(path("fifo"))).bytes()), content);
}

} // namespace
} // namespace tegula::runtime
