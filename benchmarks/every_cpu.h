// Runs one piece of work on all of the process's CPUs at once, to find a limit of the machine.
#pragma once

#include <algorithm>
#include <barrier>
#include <chrono>
#include <numeric>
#include <sched.h>
#include <thread>
#include <vector>

namespace tegula::benchmarks {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

/// The CPU's widest vector.
using Vector = float __attribute__((ext_vector_type(kLanes)));
using Clock = std::chrono::steady_clock;

inline std::vector<int> allowedCpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);

  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &set))
      cpus.push_back(cpu);
  return cpus;
}

inline void pinThisThread(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

/// In each trial, every CPU calls `work(its number, the trial's start)`, which returns how much it
/// did. Returns the most they did together in a second: the best of many short trials is one that
/// nothing interrupted. A trial lasts until its last thread ends, so taking turns gains nothing.
double bestRate(const std::vector<int> &cpus, int trials, auto work) {
  std::vector<double> amounts(cpus.size());
  double best = 0;
  Clock::time_point start = Clock::now();
  std::barrier together(std::ssize(cpus), [&]() noexcept {
    std::chrono::duration<double> elapsed = Clock::now() - start;
    best = std::max(best, std::reduce(amounts.begin(), amounts.end()) / elapsed.count());
    start = Clock::now();
  });

  std::vector<std::thread> threads;
  for (size_t index = 0; index < cpus.size(); ++index) {
    threads.emplace_back([&, index] {
      pinThisThread(cpus[index]);
      together.arrive_and_wait();
      for (int trial = 0; trial < trials; ++trial) {
        amounts[index] = work(index, start);
        together.arrive_and_wait();
      }
    });
  }
  for (std::thread &thread : threads)
    thread.join();
  return best;
}

} // namespace tegula::benchmarks
