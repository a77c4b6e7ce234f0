// What is sure to have happened before what, within a block.
//
// Time goes on by one at each synchronization. An *agent* is a warp, or the copies that tell one
// gate. Each warp has a *clock*, which says for each agent up to what time it knows of its work.
// Synchronizing hands a clock on. Two accesses race unless the later one knows of the earlier.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace tegula::emulator {

constexpr unsigned kLanes = 32;
constexpr unsigned kMostWarps = 32;
constexpr unsigned kMostGates = 32;

using Time = uint32_t;
/// The warps, and then the gates.
using Clock = std::array<Time, kMostWarps + kMostGates>;

inline void join(Clock &clock, const Clock &other) {
  for (size_t agent = 0; agent < clock.size(); ++agent)
    clock[agent] = std::max(clock[agent], other[agent]);
}

class Timeline {
public:
  explicit Timeline(unsigned warps) : clocks_(warps) {}

  [[nodiscard]] Time now() const { return now_; }
  /// Gives the time that ends.
  Time tick() { return now_++; }

  /// Of the last barrier, before which all know of the work of all warps.
  [[nodiscard]] Time barrierTime() const { return barrierTime_; }
  Clock &clockOf(unsigned warp) { return clocks_[warp]; }
  [[nodiscard]] bool knows(unsigned warp, unsigned agent, Time time) const {
    return clocks_[warp][agent] >= time;
  }

  void startBlock() {
    barrierTime_ = tick();
    for (Clock &clock : clocks_)
      clock.fill(barrierTime_);
  }

  void passBarrier() {
    barrierTime_ = tick();
    Clock all = {};
    std::fill_n(all.begin(), kMostWarps, barrierTime_);
    for (const Clock &clock : clocks_)
      join(all, clock);
    std::ranges::fill(clocks_, all);
  }

  /// The lanes of a warp learn of each other's work.
  void passWarpBarrier(unsigned warp) { clocks_[warp][warp] = tick(); }

private:
  Time now_ = 1;
  Time barrierTime_ = 0;
  std::vector<Clock> clocks_;
};

} // namespace tegula::emulator
