// Prints the most f32 operations a second that this process's CPUs can do together, in GFLOP/s.
//
// Each CPU runs independent chains of fused multiply-adds on its widest vectors and touches no
// memory. There are enough chains to hide the instruction's latency on every pipe, and few enough
// to stay in registers. No real kernel can do better, so this is the bound to measure them by.

#include "benchmarks/every_cpu.h"

#include <array>
#include <cstdio>

using namespace tegula::benchmarks;

namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kChains = 24; // These have 32 vector registers.
#else
constexpr int kChains = 12;
#endif

constexpr int kTrials = 30;
constexpr std::chrono::milliseconds kTrialTime(10);
constexpr int kStepsPerBatch = 20000;

// Volatile, so that the compiler can neither fold the chains nor drop them.
const volatile float kOpaque = 0.5F;
thread_local volatile Vector sink;

/// Returns how many operations it did.
double runBatch() {
  Vector left = kOpaque;
  Vector right = kOpaque;
  std::array<Vector, kChains> sums;
  for (Vector &sum : sums)
    sum = kOpaque;

  for (int step = 0; step < kStepsPerBatch; ++step) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain)
      sums[chain] += left * right;
  }

  for (Vector sum : sums)
    sink = sum;
  return 2.0 * kLanes * kChains * kStepsPerBatch;
}

} // namespace

int main() {
  double best = bestRate(allowedCpus(), kTrials, [](size_t, Clock::time_point start) {
    double operations = 0;
    while (Clock::now() - start < kTrialTime)
      operations += runBatch();
    return operations;
  });
  std::printf("%.2f\n", best / 1e9);
}
