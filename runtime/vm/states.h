// A session's mutable globals, and what becomes of them when a call ends early.
//
// Kernels update state in place, so a call that fails or is cancelled may have done a part of that.
// Each state therefore has a backup of what the last whole call left, to which it then returns.
// Copying a large cache would take longer than the call that adds a row to it, so only the smallest
// states have one. The others are left as far as the call got, between two launches.
#pragma once

#include "runtime/module/module.h"
#include "runtime/vm/launcher.h"

namespace tegula::runtime {

class States {
public:
  /// Gives them their initial values. `launcher` must outlive them.
  static Result<States> create(const Module &module, const format::VariantT &variant,
                               Launcher &launcher);

  /// The memory of a state, for the call that is running.
  std::span<std::byte> use(size_t index);

  /// Whether what is written to the state stays even if the call ends early.
  [[nodiscard]] bool isIrreversible(size_t index) const { return !states_[index].backup.data(); }

  /// One of these ends each call.
  Status commit() { return used_.empty() ? Status() : copyUsed(&State::backup, &State::memory); }
  Status rollBack() { return copyUsed(&State::memory, &State::backup); }

  [[nodiscard]] bool hasRandomCounters() const { return !randomCounters_.empty(); }
  /// Starts each of them at a place of its own, which depends only on the seed.
  Status seed(uint64_t seed);

private:
  struct State {
    Memory memory;
    Memory backup = {};
    bool isUsed = false;
  };

  explicit States(Launcher &launcher) : launcher_(&launcher) {}
  Status makeBackups(const format::VariantT &variant);
  Status copyUsed(Memory State::*to, Memory State::*from);

  Launcher *launcher_;
  std::vector<State> states_;
  /// Those with a backup that the running call has used.
  std::vector<size_t> used_;
  std::vector<size_t> randomCounters_;
};

/// Decides when a session's random counters start anew, and from which seed.
///
/// A session that nobody seeds takes its seed from the system, and takes another in a forked child,
/// which would else draw the numbers that its parent does.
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
