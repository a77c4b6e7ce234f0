// Runs a kernel, one block after another.
//
// The warps of a block take turns, each until it must wait. Lanes that a branch has
// parted run apart, those that are earliest in the code first, and join where they meet.
#pragma once

#include "tests/cuda_driver/warp.h"

namespace tegula::emulator {

/// Throws a `Fault`. `counts` may be null.
void runKernel(const Kernel &kernel, uint32_t blocks, unsigned threads,
               std::span<const uint64_t> parameters, DeviceMemory &memory, AccessCounts *counts,
               uint64_t dynamicSharedBytes = 0);

} // namespace tegula::emulator
