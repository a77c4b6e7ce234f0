// Where the time of a call goes, kernel by kernel.
#pragma once

#include "tools/tegula/invocation.h"
#include "tools/tegula/timing_summary.h"

namespace tegula::tool {

struct KernelProfile {
  std::string name;
  /// These two are for one call, on average.
  double launchCount;
  double totalSeconds;
  int64_t mostTiles;
  /// The seconds of one launch.
  TimingSummary launch;
};

struct Profile {
  /// Those that ran, the costliest first.
  std::vector<KernelProfile> kernels;
  /// An average call, and the part of it that is in no kernel: the host program, copies and fills.
  double callSeconds = 0;
  double hostSeconds = 0;
};

/// Makes calls for that long, and at least one.
Result<Profile> profileCalls(Invocation &invocation, double seconds);

} // namespace tegula::tool
