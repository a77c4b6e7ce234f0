#include "tests/cuda_driver/shared_memory.h"

#include "tests/cuda_driver/device_memory.h"

#include <algorithm>
#include <span>

namespace tegula::emulator {
namespace {

constexpr uint16_t kSeveralThreads = UINT16_MAX;

[[noreturn]] void reportRace(uint64_t address) {
  throw Fault("a race on byte " + std::to_string(address) + " of shared memory");
}

} // namespace

SharedMemory::SharedMemory(const Kernel &kernel, uint64_t dynamicBytes)
    : arrays_(kernel.sharedArrays) {
  if (kernel.dynamicShared)
    arrays_.emplace_back(*kernel.dynamicShared, *kernel.dynamicShared + dynamicBytes);
  bytes_.resize(arrays_.empty() ? 0 : arrays_.back().second);
  uses_.resize(bytes_.size());
}

void SharedMemory::startBlock() {
  std::ranges::fill(bytes_, std::byte{kPoison});
  ++epoch_;
}

void SharedMemory::checkBounds(uint64_t address, size_t sizeBytes) const {
  for (auto [start, end] : arrays_)
    if (address >= start && address < end && sizeBytes <= end - address)
      return;
  throw Fault("byte " + std::to_string(address) + " of shared memory is out of bounds");
}

const std::byte *SharedMemory::read(uint64_t address, size_t sizeBytes, unsigned thread) {
  checkBounds(address, sizeBytes);
  for (Use &use : std::span(uses_).subspan(address, sizeBytes)) {
    if (use.writeEpoch == epoch_ && use.writer != thread)
      reportRace(address);
    use.reader = use.readEpoch == epoch_ && use.reader != thread ? kSeveralThreads : thread;
    use.readEpoch = epoch_;
  }
  return &bytes_[address];
}

std::byte *SharedMemory::write(uint64_t address, size_t sizeBytes, unsigned thread) {
  checkBounds(address, sizeBytes);
  for (Use &use : std::span(uses_).subspan(address, sizeBytes)) {
    if ((use.writeEpoch == epoch_ && use.writer != thread) ||
        (use.readEpoch == epoch_ && use.reader != thread))
      reportRace(address);
    use.writer = thread;
    use.writeEpoch = epoch_;
  }
  return &bytes_[address];
}

} // namespace tegula::emulator
