// Notes what the machine does to a run, from what Linux tells any process.
#pragma once

#include "tools/tegula/bench/stability.h"
#include "tools/tegula/bench/stopwatch.h"

namespace tegula::tool {

/// It watches from when it is made.
class MachineWatch {
public:
  explicit MachineWatch(size_t threadCount);

  /// Times the calibration kernel and reads the core's state, in less time than idle workers spin.
  void endRound(double callSeconds);

  [[nodiscard]] Conditions finish() const;

private:
  /// Totals that only grow.
  struct Counters {
    double waitingSeconds = 0;
    double stolenTicks = 0;
    double busyTicks = 0;
    uint64_t preemptions = 0;
  };
  static Counters readCounters();

  size_t threadCount_;
  Counters start_;
  Stopwatch stopwatch_;
  std::vector<Round> rounds_;
};

} // namespace tegula::tool
