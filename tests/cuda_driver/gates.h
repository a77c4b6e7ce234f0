// The *gates* of a block, which PTX calls mbarriers.
//
// A gate's phase ends when all its arrivals have come, and all the bytes that they announced. Who
// then waits for that phase learns all that the arriving threads knew, and of the copies.
#pragma once

#include "tests/cuda_driver/timeline.h"

#include <map>

namespace tegula::emulator {

class Gate {
public:
  Gate(unsigned agent, int64_t arrivals) : agent_(agent), arrivals_(arrivals), missing_(arrivals) {}

  [[nodiscard]] unsigned agent() const { return agent_; }
  [[nodiscard]] bool isIdle() const { return missing_ == arrivals_ && missingBytes_ == 0; }

  void arrive(const Clock &known, int64_t announcedBytes);
  void finishCopy(int64_t sizeBytes, Time time);
  /// False while the current phase has that parity.
  bool pass(unsigned parity, Clock &known) const;

private:
  void endPhaseIfDone();

  unsigned agent_;
  int64_t arrivals_;
  int64_t missing_;
  int64_t missingBytes_ = 0;
  unsigned parity_ = 0;
  Clock gathered_ = {};
  Clock released_ = {};
};

/// By address.
using Gates = std::map<uint64_t, Gate>;

} // namespace tegula::emulator
