// The process's account of the blocks of memory.h. Mapped files are not in it.
//
// Linux grants more memory than it has, and kills the process that then touches it. So a block that
// could never be backed is refused here, while that can still be an error message.
#pragma once

#include "runtime/base/status.h"

#include <cstddef>

namespace tegula::runtime {

struct MemoryUse {
  size_t peakBytes = 0;
  size_t allocatedBytes = 0;
  size_t freedBytes = 0;

  [[nodiscard]] size_t liveBytes() const { return allocatedBytes - freedBytes; }
};

/// All GPUs count as one device.
enum class Side : uint8_t { Host, Device };

MemoryUse memoryUse(Side side = Side::Host);
void noteAllocated(size_t sizeBytes, Side side);
void noteFreed(size_t sizeBytes, Side side);

/// How much of a machine's memory and swap the process's cgroups, and all above them, let it have.
/// `root` is where "sys" and "proc" are.
size_t usableBytes(size_t memoryBytes, size_t swapBytes, const char *root);

/// Whether the machine, and the container if there is one, have room for one more block.
bool couldBeBacked(size_t sizeBytes);

Status outOfMemory(size_t sizeBytes);

} // namespace tegula::runtime
