// The runtime's own kernel, which copies and fills.
//
// A graph has nodes for both, but the driver may refuse to change the size or the memory of one.
// It changes any launch, and a graph of launches alone is also the kind that it starts fastest.
#pragma once

#include "runtime/device/gpu_queue.h"

#include <array>

namespace tegula::runtime::cuda {

constexpr const char *kTransferKernelName = "tegula_transfer";
constexpr unsigned kTransferThreads = 256;

const char *transferKernelPtx();

struct Transfer {
  /// Of a copy or a fill.
  static Transfer of(const GpuCommand &command);

  uint64_t blockCount = 0;
  std::array<uint64_t, 4> parameters = {};
};

} // namespace tegula::runtime::cuda
