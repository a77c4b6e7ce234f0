#include "tools/tegula/bench/measurement.h"

#include "tools/tegula/bench/machine_watch.h"

#include <algorithm>

namespace tegula::tool {
namespace {

/// Shorter calls are timed in batches, so that reading the clock is no part of what is measured.
constexpr double kShortestSampleSeconds = 100e-6;

/// Warming up takes this part of the measuring time, on top of it.
constexpr double kWarmUpPart = 0.1;

/// A round outlasts a scheduler's time slice, unless the run would then have too few of them.
constexpr double kRoundSeconds = 10e-3;
constexpr double kFewestRounds = 20;

/// Gives the number of calls that make a batch.
Result<uint64_t> warmUp(Invocation &invocation, double seconds) {
  uint64_t callsInBatch = 1;
  for (Stopwatch stopwatch;;) {
    TEGULA_ASSIGN(bool isOver, invocation.processes().firstFinds(stopwatch.seconds() >= seconds));
    if (isOver)
      return callsInBatch;
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, callsInBatch));
    TEGULA_ASSIGN(bool isShort,
                  invocation.processes().firstFinds(batchSeconds < kShortestSampleSeconds));
    if (isShort)
      callsInBatch *= 2;
  }
}

/// Adds samples for that long, and gives the seconds of an average call among them.
Result<double> measureRound(Invocation &invocation, double seconds, Measurement &measurement) {
  auto callsInBatch = static_cast<double>(measurement.callsInBatch);
  double elapsed = 0;
  double callCount = 0;
  for (bool isOver = false; !isOver;) {
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, measurement.callsInBatch));
    measurement.samples.push_back(batchSeconds / callsInBatch);
    elapsed += batchSeconds;
    callCount += callsInBatch;
    TEGULA_ASSIGN(isOver, invocation.processes().firstFinds(elapsed >= seconds));
  }
  return elapsed / callCount;
}

} // namespace

Result<double> timeCalls(Invocation &invocation, uint64_t count) {
  Stopwatch stopwatch;
  for (uint64_t call = 0; call < count; ++call)
    TEGULA_TRY(invocation.call().status());
  return stopwatch.seconds();
}

Result<Measurement> measure(Invocation &invocation, double seconds) {
  Measurement measurement;
  TEGULA_ASSIGN(measurement.callsInBatch, warmUp(invocation, kWarmUpPart * seconds));

  double roundSeconds = std::min(kRoundSeconds, seconds / kFewestRounds);
  MachineWatch watch(invocation.session().threadCount());
  Stopwatch stopwatch;
  for (bool isOver = false; !isOver;) {
    TEGULA_ASSIGN(double callSeconds, measureRound(invocation, roundSeconds, measurement));
    measurement.roundEnds.push_back(stopwatch.seconds());
    watch.endRound(callSeconds);
    TEGULA_ASSIGN(isOver, invocation.processes().firstFinds(stopwatch.seconds() >= seconds));
  }

  measurement.conditions = watch.finish();
  return measurement;
}

} // namespace tegula::tool
