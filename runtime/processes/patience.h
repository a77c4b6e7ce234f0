// How a thread waits for MPI, which makes progress only while it is asked.
//
// It first asks without a pause, since most waits are microseconds. Then it offers its CPU each
// time, which costs little if nobody wants it, and lets the process that it waits for run if they
// share a core. When nothing has moved for long, it sleeps.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace tegula::runtime {

using Clock = std::chrono::steady_clock;

/// MPI does not say whether a poll moved bytes, but one that did not is quicker than this.
constexpr std::chrono::microseconds kIdlePoll{10};

class Patience {
public:
  /// Between two polls.
  void pause() {
    Clock::time_point now = Clock::now();
    waited_ = now - start_;
    // A thread that has slept comes back to cold caches.
    if (now - pollStart_ > (hasSlept_ ? 10 * kIdlePoll : kIdlePoll))
      lastMove_ = now;

    hasSlept_ = now - lastMove_ > kAwake;
    if (hasSlept_)
      std::this_thread::sleep_for(kNap);
    else if (!isSpinning())
      std::this_thread::yield();
    pollStart_ = isSpinning() ? now : Clock::now();
  }

  [[nodiscard]] Clock::duration waited() const { return waited_; }
  [[nodiscard]] bool isSpinning() const { return waited_ < kSpin; }

private:
  // Guesses. A nap adds at most a hundredth to a wait.
  static constexpr std::chrono::microseconds kSpin{3};
  static constexpr std::chrono::milliseconds kAwake{20};
  static constexpr std::chrono::microseconds kNap{150};

  Clock::time_point start_ = Clock::now();
  Clock::time_point pollStart_ = start_;
  Clock::time_point lastMove_ = start_;
  Clock::duration waited_ = {};
  bool hasSlept_ = false;
};

} // namespace tegula::runtime
