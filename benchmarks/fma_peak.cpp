// Prints the most f32 operations a second that this process's CPUs can do together, in GFLOP/s.
//
// Each CPU runs independent chains of fused multiply-adds on its widest vectors and touches no
// memory. There are enough chains to hide the instruction's latency on every pipe, and few enough
// to stay in registers. No real kernel can do better, so this is the bound to measure them by.

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <sched.h>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
constexpr int kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8;
constexpr int kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4;
constexpr int kChains = 24;
#else
constexpr int kLanes = 4;
constexpr int kChains = 12;
#endif

using Vector = float __attribute__((ext_vector_type(kLanes)));
using Clock = std::chrono::steady_clock;

// The best of many short trials is one that nothing interrupted.
constexpr int kTrials = 50;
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

/// Returns operations a second since `start`, so that a late thread is not counted as a fast one.
double runTrial(Clock::time_point start) {
  double operations = 0;
  while (Clock::now() - start < kTrialTime)
    operations += runBatch();
  return operations / std::chrono::duration<double>(Clock::now() - start).count();
}

std::vector<int> allowedCpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);

  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &set))
      cpus.push_back(cpu);
  return cpus;
}

void pinThisThread(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

} // namespace

int main() {
  std::vector<int> cpus = allowedCpus();
  std::vector<std::array<double, kTrials>> rates(cpus.size());

  Clock::time_point start;
  std::barrier together(std::ssize(cpus), [&]() noexcept { start = Clock::now(); });
  std::vector<std::thread> threads;
  for (size_t index = 0; index < cpus.size(); ++index) {
    threads.emplace_back([&, index] {
      pinThisThread(cpus[index]);
      for (double &rate : rates[index]) {
        together.arrive_and_wait();
        rate = runTrial(start);
      }
    });
  }
  for (std::thread &thread : threads)
    thread.join();

  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    double total = 0;
    for (const auto &threadRates : rates)
      total += threadRates[trial];
    best = std::max(best, total);
  }
  std::printf("%.2f\n", best / 1e9);
}
