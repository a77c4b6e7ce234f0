#include "tools/tegula/bench/machine_limits.h"

#include "runtime/base/memory.h"
#include "runtime/base/memory_use.h"
#include "tools/tegula/bench/stopwatch.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tegula::tool {
namespace {

using namespace runtime;

constexpr int kStepsInBatch = 10000;
constexpr int kTrials = 12;
constexpr double kTrialSeconds = 0.004;

/// More than a first-level cache, and less than a second-level one.
constexpr size_t kCacheBytes = size_t{192} << 10;
/// Twice what the largest caches that one core can fill hold.
constexpr size_t kMostMemoryBytes = size_t{512} << 20;
/// Prefetchers keep more loads in flight for several streams than for one.
constexpr size_t kStreams = 4;
constexpr size_t kLineBytes = 64;

/// So small that the sums below keep their value, and never become infinite or denormal.
constexpr float kFactor = 1e-9F;

/// The loops for vectors of one size. `Chains` hides the latency of every pipe, and fits in the
/// registers. Each returns how much it did.
template <size_t VectorBytes, int Chains>
struct Loops {
  using Vector [[gnu::vector_size(VectorBytes)]] = float;

  [[gnu::always_inline]] static double compute() {
    // Volatile, so that the compiler can neither fold the loops nor drop them.
    volatile Vector opaque = Vector{} + kFactor;
    Vector factor = opaque;
    Vector sums[Chains];
    for (Vector &sum : sums)
      sum = opaque;

    for (int step = 0; step < kStepsInBatch; ++step) {
#pragma GCC unroll 32
      for (int chain = 0; chain < Chains; ++chain)
        sums[chain] += sums[chain] * factor;
    }
    for (int chain = 1; chain < Chains; ++chain)
      sums[0] += sums[chain];
    opaque = sums[0];
    return 2.0 * VectorBytes / sizeof(float) * Chains * kStepsInBatch;
  }

  [[gnu::always_inline]] static double read(Bytes bytes) {
    // An odd number of lines keeps the streams out of one another's cache sets.
    size_t lineCount = (bytes.size() / kStreams / kLineBytes - 1) | 1;
    size_t length = lineCount * kLineBytes / VectorBytes;
    const volatile Vector *vectors = reinterpret_cast<const volatile Vector *>(bytes.data());
    for (size_t index = 0; index < length; ++index) {
#pragma GCC unroll 4
      for (size_t stream = 0; stream < kStreams; ++stream) {
        [[maybe_unused]] Vector loaded = vectors[stream * length + index];
      }
    }
    return static_cast<double>(kStreams * length * VectorBytes);
  }
};

struct Probes {
  double (*compute)();
  double (*read)(Bytes);
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double computeAvx512() {
  return Loops<64, 24>::compute();
}
[[gnu::target("avx512f")]] double readAvx512(Bytes bytes) {
  return Loops<64, 24>::read(bytes);
}
[[gnu::target("avx2,fma")]] double computeAvx2() {
  return Loops<32, 12>::compute();
}
[[gnu::target("avx2,fma")]] double readAvx2(Bytes bytes) {
  return Loops<32, 12>::read(bytes);
}

Probes widestProbes() {
  if (__builtin_cpu_supports("avx512f"))
    return {computeAvx512, readAvx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {computeAvx2, readAvx2};
  return {Loops<16, 14>::compute, Loops<16, 14>::read};
}
#else
Probes widestProbes() {
  return {Loops<16, 24>::compute, Loops<16, 24>::read};
}
#endif

/// Runs `work` once for each number below the team's count of workers, all at the same time.
void runOnAll(Team &team, auto work) {
  team.run(static_cast<int64_t>(team.workerCount()), [&](size_t, size_t first, size_t end) {
    for (size_t share = first; share < end; ++share)
      work(share);
  });
}

/// The most that all workers did in a second. `batch` does some of a share, and says how much.
double bestRate(Team &team, auto batch) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<uint64_t> amount = 0;
    Stopwatch stopwatch;
    runOnAll(team, [&](size_t share) {
      double done = 0;
      while (stopwatch.seconds() < kTrialSeconds || done == 0)
        done += batch(share);
      amount += static_cast<uint64_t>(done);
    });
    best = std::max(best, static_cast<double>(amount) / stopwatch.seconds());
  }
  return best;
}

size_t memoryBytesFor(double footprintBytes, size_t threadCount) {
  auto bytes = static_cast<size_t>(std::clamp<double>(footprintBytes, 0, kMostMemoryBytes));
  while (bytes > kCacheBytes && !couldBeBacked(2 * bytes))
    bytes /= 2;
  return std::max(bytes / threadCount / kLineBytes * kLineBytes, kCacheBytes) * threadCount;
}

} // namespace

Result<MachineLimits> measureLimits(const CpuOptions &cpu, double footprintBytes) {
  TEGULA_ASSIGN(Team team, Team::create(cpu.threadCount, cpu.cpus));
  TEGULA_ASSIGN(Memory memory, Memory::allocate(memoryBytesFor(footprintBytes, cpu.threadCount)));
  size_t shareBytes = memory.size() / cpu.threadCount;
  auto shareOf = [&](size_t share) {
    return memory.bytes().subspan(share * shareBytes, shareBytes);
  };

  // Pages that were never written are all one page.
  runOnAll(team, [&](size_t share) { std::memset(shareOf(share).data(), 1, shareBytes); });

  Probes probes = widestProbes();
  auto readRate = [&](size_t sizeBytes) {
    return bestRate(team,
                    [&](size_t share) { return probes.read(shareOf(share).first(sizeBytes)); });
  };
  double memoryRate = readRate(shareBytes);
  return MachineLimits{.operationsPerSecond =
                           bestRate(team, [&](size_t) { return probes.compute(); }),
                       .memoryBytesPerSecond = memoryRate,
                       .memoryBytes = memory.size(),
                       .cacheBytesPerSecond = std::max(readRate(kCacheBytes), memoryRate)};
}

double timeCalibrationKernel() {
  // Narrow vectors, since wide ones lower the clock of some CPUs. They still fill the pipes, which
  // shows if another thread shares the core.
  using Narrow = Loops<16, 12>;
  double shortest = 1;
  for (int attempt = 0; attempt < 2; ++attempt) {
    Stopwatch stopwatch;
    Narrow::compute();
    shortest = std::min(shortest, stopwatch.seconds());
  }
  return shortest;
}

} // namespace tegula::tool
