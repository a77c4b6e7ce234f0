// Times whole calls, from checking the arguments to the last result, in a warm session.
#pragma once

#include "tools/tegula/bench/stability.h"
#include "tools/tegula/invocation.h"

namespace tegula::tool {

struct Measurement {
  /// The seconds that one call took, for each batch.
  std::vector<double> samples;
  uint64_t callsInBatch = 1;
  Conditions conditions;
  /// For each round: when it ended, in seconds from the end of the warm-up.
  std::vector<double> roundEnds;

  [[nodiscard]] uint64_t callCount() const { return samples.size() * callsInBatch; }
};

/// Warms up, and then makes calls for that long, and at least one.
Result<Measurement> measure(Invocation &invocation, double seconds);

/// The seconds that `count` calls take together.
Result<double> timeCalls(Invocation &invocation, uint64_t count);

} // namespace tegula::tool
