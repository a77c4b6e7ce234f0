// A block's shared memory, which notices two threads that use a byte between the same barriers, if
// one of them writes it.
#pragma once

#include "tests/cuda_driver/ptx.h"

namespace tegula::emulator {

class SharedMemory {
public:
  SharedMemory(const Kernel &kernel, uint64_t dynamicBytes);

  void startBlock();
  void passBarrier() { ++epoch_; }

  const std::byte *read(uint64_t address, size_t sizeBytes, unsigned thread);
  std::byte *write(uint64_t address, size_t sizeBytes, unsigned thread);

private:
  /// The last read and the last write of a byte.
  struct Use {
    uint32_t readEpoch = 0;
    uint32_t writeEpoch = 0;
    uint16_t reader = 0;
    uint16_t writer = 0;
  };

  void checkBounds(uint64_t address, size_t sizeBytes) const;

  /// Where each starts and ends.
  std::vector<std::pair<uint64_t, uint64_t>> arrays_;
  std::vector<std::byte> bytes_;
  std::vector<Use> uses_;
  /// Counts barriers and blocks.
  uint32_t epoch_ = 0;
};

} // namespace tegula::emulator
