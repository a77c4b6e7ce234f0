// Decides when a session's random counters start anew, and from which seed.
//
// A session that nobody seeds takes its seed from the system, and takes another in a forked child,
// which would else draw the numbers that its parent does.
#pragma once

#include "runtime/vm/states.h"

namespace tegula::runtime {

class Seeding {
public:
  /// From the next call on.
  void seed(uint64_t seed) {
    isChosen_ = true;
    pending_ = seed;
  }
  /// Leaves the counters where they are, from now on.
  void stop() {
    isChosen_ = true;
    pending_.reset();
  }

  Status prepareCall(States &states);

private:
  bool isChosen_ = false;
  std::optional<uint64_t> pending_;
  /// How many forks lay behind the process that last took a seed from the system.
  std::optional<uint32_t> forksWhenSeeded_;
};

} // namespace tegula::runtime
