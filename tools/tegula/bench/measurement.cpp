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
  for (Stopwatch stopwatch; stopwatch.seconds() < seconds;) {
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, callsInBatch));
    if (batchSeconds < kShortestSampleSeconds)
      callsInBatch *= 2;
  }
  return callsInBatch;
}

/// Adds samples for that long, and gives the seconds of an average call among them.
Result<double> measureRound(Invocation &invocation, double seconds, Measurement &measurement) {
  auto callsInBatch = static_cast<double>(measurement.callsInBatch);
  double elapsed = 0;
  double callCount = 0;
  do {
    TEGULA_ASSIGN(double batchSeconds, timeCalls(invocation, measurement.callsInBatch));
    measurement.samples.push_back(batchSeconds / callsInBatch);
    elapsed += batchSeconds;
    callCount += callsInBatch;
  } while (elapsed < seconds);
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
  do {
    TEGULA_ASSIGN(double callSeconds, measureRound(invocation, roundSeconds, measurement));
    measurement.roundEnds.push_back(stopwatch.seconds());
    watch.endRound(callSeconds);
  } while (stopwatch.seconds() < seconds);

  measurement.conditions = watch.finish();
  return measurement;
}

} // namespace tegula::tool
