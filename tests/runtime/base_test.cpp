#include "runtime/base/cpu_features.h"
#include "runtime/base/input_file.h"
#include "runtime/base/memory_use.h"
#include "runtime/base/output_file.h"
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

TEST_F(Topology, NamesAFewCpusThatShareACache) {
  std::vector<int> cpus(40);
  for (int cpu = 0; cpu < 40; ++cpu) {
    cpus[cpu] = cpu;
    write(concat("sys/devices/system/cpu/cpu", cpu, "/cache/index3/shared_cpu_list"),
          cpu % 16 == 0 ? "0,16,32\n" : "1-15,17-31,33-39\n");
  }
  std::vector<std::vector<int>> nearby = cpusSharingCaches(cpus, path(""));
  EXPECT_EQ(nearby[16], (std::vector{32, 0}));
  EXPECT_EQ(nearby[15].size(), 15);
  EXPECT_EQ(nearby[15].front(), 17);
  EXPECT_TRUE(nearby[40].empty());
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
