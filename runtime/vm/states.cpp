#include "runtime/vm/states.h"

#include "format/preamble.h"
#include "runtime/base/forks.h"

#include <array>
#include <cerrno>
#include <map>
#include <unistd.h>

namespace tegula::runtime {
namespace {

/// Of all backups together, which take some tens of microseconds to renew at most.
constexpr uint64_t kMostBackupBytes = uint64_t{1} << 20;

} // namespace

Result<States> States::create(const Module &module, const format::VariantT &variant,
                              Launcher &launcher) {
  States states(launcher);
  for (const auto &state : variant.states) {
    TEGULA_ASSIGN(Memory memory,
                  Memory::allocate(state->size_bytes, launcher.heap()).at("state " + state->name));
    constexpr std::byte kZero{0};
    TEGULA_TRY(state->initial_blob < 0
                   ? launcher.fill(memory.bytes(), {&kZero, 1})
                   : launcher.write(memory.bytes(), module.blob(state->initial_blob)));
    if (state->is_random)
      states.randomCounters_.push_back(states.states_.size());
    states.states_.push_back({std::move(memory)});
  }
  TEGULA_TRY(states.makeBackups(variant));
  TEGULA_TRY(launcher.finish());
  return states;
}

/// A random counter has none: the draws that made a call fail must not come again.
Status States::makeBackups(const format::VariantT &variant) {
  std::multimap<uint64_t, size_t> bySize;
  for (size_t index = 0; index < states_.size(); ++index)
    if (!variant.states[index]->is_random)
      bySize.emplace(states_[index].memory.size(), index);

  uint64_t totalBytes = 0;
  for (auto [sizeBytes, index] : bySize) {
    totalBytes += sizeBytes;
    if (totalBytes > kMostBackupBytes)
      break;
    TEGULA_ASSIGN(states_[index].backup, launcher_->heap()
                                             ? Memory::allocate(sizeBytes, launcher_->heap())
                                             : Memory::allocateUncounted(sizeBytes));
    use(index);
  }
  return commit();
}

std::span<std::byte> States::use(size_t index) {
  State &state = states_[index];
  if (!isIrreversible(index) && !std::exchange(state.isUsed, true))
    used_.push_back(index);
  return state.memory.bytes();
}

Status States::copyUsed(Memory State::*to, Memory State::*from) {
  for (; !used_.empty(); used_.pop_back()) {
    State &state = states_[used_.back()];
    TEGULA_TRY(launcher_->copy((state.*to).bytes(), (state.*from).bytes()));
    state.isUsed = false;
  }
  return {};
}

Status States::seed(uint64_t seed) {
  for (size_t number = 0; number < randomCounters_.size(); ++number) {
    std::array<uint64_t, 2> key = {seed, number};
    uint64_t start = format::checksumOf(std::as_bytes(std::span(key)));
    TEGULA_TRY(launcher_->write(states_[randomCounters_[number]].memory.bytes(),
                                std::as_bytes(std::span(&start, 1))));
  }
  // On a GPU, this keeps the seed out of the call's own recording, which can then be run again.
  return launcher_->finish();
}

Status Seeding::prepareCall(States &states) {
  if (!isChosen_ && forksWhenSeeded_ != forkCount) {
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof(seed)) != 0)
      return resourceFailure(systemError(errno, "cannot get a random seed").message());
    pending_ = seed;
    forksWhenSeeded_ = forkCount;
  }
  std::optional<uint64_t> seed = std::exchange(pending_, std::nullopt);
  return seed ? states.seed(*seed) : Status();
}

} // namespace tegula::runtime
