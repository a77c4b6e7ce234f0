// Where the time of a call goes, and how near each part comes to what the machine can do.
//
// A kernel cannot beat the machine's arithmetic, nor the speed at which its bytes arrive. Its share
// of the limit is the larger of its two shares. Bytes come at the speed of memory, unless the
// kernel is clearly faster than that: then they lay in a cache, and its speed is the limit.
#pragma once

#include "tools/tegula/bench/exchange_timer.h"
#include "tools/tegula/bench/machine_limits.h"
#include "tools/tegula/bench/timing_summary.h"
#include "tools/tegula/invocation.h"

namespace tegula::tool {

/// One dispatch, or all dispatches of one kernel.
struct ProfileRow {
  std::string kernel;
  /// The user's name and place for it. For a kernel, those of its first dispatch.
  std::string source;
  /// The types in its first launch, such as "8x768xf32, 768xf32 -> 8x768xf32".
  std::string tensors;
  std::string schedule;

  /// These four are for one call, on average.
  double launchCount = 0;
  double totalSeconds = 0;
  double operations = 0;
  double bytes = 0;

  int64_t mostTiles = 0;
  /// The seconds of one launch.
  TimingSummary launch = {};

  /// The module does not state the work of every kernel.
  [[nodiscard]] bool hasRates() const { return bytes != 0 && totalSeconds != 0; }
};

/// A call or a launch, in seconds from the start of the profile.
struct TimedEvent {
  double start = 0;
  double seconds = 0;
  /// An index into the profile's dispatches. Nothing for a whole call.
  std::optional<size_t> dispatch = std::nullopt;
};

struct Profile {
  /// Those that ran, in the order in which they first did.
  std::vector<ProfileRow> dispatches;
  /// The costliest first.
  std::vector<ProfileRow> kernels;
  /// Those that ran, in the order in which they first did.
  std::vector<ExchangeRow> exchanges;
  /// An average call, and the part of it that is in no kernel and no exchange: the host program,
  /// copies and fills.
  double callSeconds = 0;
  double hostSeconds = 0;
  /// The first calls and their launches, as many as a trace viewer handles with ease.
  std::vector<TimedEvent> events;
  std::vector<TimedExchange> exchangeEvents;
  /// Only a CPU's are measured.
  std::optional<MachineLimits> limits;
};

/// Makes calls for that long, and at least one. The limits are left to `addLimits`.
Result<Profile> profileCalls(Invocation &invocation, double seconds);

/// Measures them with the invocation's threads, which are pinned to `cpus` if there are any.
Status addLimits(Profile &profile, Invocation &invocation, const std::vector<int> &cpus);

struct LimitShare {
  /// "compute", "memory" or "cache".
  std::string_view limit;
  double share = 0;
};

/// Nothing without limits, or for a kernel whose work is not known.
std::optional<LimitShare> shareOfLimit(const ProfileRow &row, const Profile &profile);

} // namespace tegula::tool
