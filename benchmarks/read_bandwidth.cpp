// Prints the most bytes a second that this process's CPUs can read from memory together, in GB/s.
//
// Each CPU sums its share of a buffer far larger than any cache, on huge pages where the system
// gives them. Prefetchers keep more loads in flight for several streams than for one, so each
// number of streams is tried, and the best counts.

#include "benchmarks/every_cpu.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <span>
#include <sys/mman.h>

using namespace tegula::benchmarks;

namespace {

constexpr size_t kBufferBytes = size_t{1} << 30;
constexpr int kTrials = 3;
constexpr size_t kVectorsPerStep = 128 / sizeof(Vector);

// Volatile, so that the compiler cannot drop the sums.
thread_local volatile Vector sink;

/// Returns how many bytes it read.
template <size_t Streams>
double readInStreams(std::span<const Vector> share) {
  // An odd number of steps keeps the streams out of one another's cache sets.
  size_t length = ((share.size() / Streams / kVectorsPerStep - 1) | 1) * kVectorsPerStep;
  std::array<Vector, kVectorsPerStep> sums{};
  for (size_t step = 0; step < length; step += kVectorsPerStep)
    for (size_t stream = 0; stream < Streams; ++stream)
      for (size_t index = 0; index < kVectorsPerStep; ++index)
        sums[index] += share[stream * length + step + index];

  for (Vector sum : sums)
    sink = sum;
  return static_cast<double>(Streams * length * sizeof(Vector));
}

} // namespace

int main() {
  void *memory =
      mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("read-bandwidth");
    return 1;
  }
  madvise(memory, kBufferBytes, MADV_HUGEPAGE);

  std::vector<int> cpus = allowedCpus();
  size_t shareLength = kBufferBytes / sizeof(Vector) / cpus.size();
  auto shareOf = [&](size_t index) {
    return std::span(static_cast<Vector *>(memory) + index * shareLength, shareLength);
  };

  // Pages that were never written are all one page. Each CPU writes its own, to have them near.
  bestRate(cpus, 1, [&](size_t index, Clock::time_point) {
    std::memset(shareOf(index).data(), 0x3c, shareOf(index).size_bytes());
    return 0.0;
  });

  double best = 0;
  for (auto read : {readInStreams<1>, readInStreams<2>, readInStreams<4>, readInStreams<8>}) {
    auto work = [&](size_t index, Clock::time_point) { return read(shareOf(index)); };
    best = std::max(best, bestRate(cpus, kTrials, work));
  }
  std::printf("%.2f\n", best / 1e9);
}
