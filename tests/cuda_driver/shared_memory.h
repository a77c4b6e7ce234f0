// A block's shared memory, which notices two uses of a byte that nothing orders, if one of them
// writes it.
//
// Threads use bytes. Hopper's copy engine and tensor cores use *chunks* of 16, at some time between
// the instruction that starts them and the wait for them.
#pragma once

#include "tests/cuda_driver/ptx.h"
#include "tests/cuda_driver/timeline.h"

namespace tegula::emulator {

constexpr size_t kChunkBytes = 16;

class SharedMemory {
public:
  SharedMemory(const Kernel &kernel, uint64_t dynamicBytes, Timeline &timeline);

  void startBlock();

  const std::byte *read(uint64_t address, size_t sizeBytes, unsigned thread);
  std::byte *write(uint64_t address, size_t sizeBytes, unsigned thread);
  /// Lets the tensor cores see what the thread has written so far.
  void publish(unsigned thread) { publishTimes_[thread] = timeline_.tick(); }

  /// Only who knows of `agent` up to now may use the chunk again.
  std::byte *copyChunk(uint64_t address, unsigned thread, unsigned agent);
  const std::byte *startProductRead(uint64_t address, unsigned warp);
  void endProductRead(uint64_t address, unsigned warp);

private:
  /// The last read and the last write of a byte.
  struct Use {
    Time readTime = 0;
    Time writeTime = 0;
    uint16_t reader = 0;
    uint16_t writer = 0;
  };

  struct ChunkUse {
    Time copyTime = 0;
    uint16_t copier = 0;
    uint16_t productsInFlight = 0;
    bool isWrittenByThreads = false;
    /// The warps whose products have read it since it was written, and when each last did.
    uint32_t readers = 0;
    std::array<Time, kMostWarps> readTimes = {};
  };

  void checkBounds(uint64_t address, size_t sizeBytes) const;
  [[nodiscard]] bool isOrdered(uint16_t user, Time time, unsigned thread) const;
  void checkWrite(uint64_t address, size_t sizeBytes, unsigned thread);
  void checkCopied(uint64_t address, unsigned warp) const;

  Timeline &timeline_;
  /// Where each starts and ends.
  std::vector<std::pair<uint64_t, uint64_t>> arrays_;
  std::vector<std::byte> bytes_;
  std::vector<Use> uses_;
  /// Empty for a kernel that has none of those instructions.
  std::vector<ChunkUse> chunks_;
  std::array<Time, size_t{kMostWarps} * kLanes> publishTimes_ = {};
};

} // namespace tegula::emulator
