// What the host program needs from a device.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

struct Launch {
  /// An index into the variant's kernels.
  uint32_t kernel;
  /// At least 1.
  int64_t tileCount;
  /// For each worker.
  uint64_t scratchBytes;
  /// An observer may point the buffers among them at copies.
  std::span<uint64_t> words;
  /// Its place in the host program, which tells apart the dispatches of one kernel.
  const uint32_t *instruction = nullptr;
};

class Launcher {
public:
  virtual ~Launcher() = default;

  /// Returns when every tile is done.
  virtual Status launch(const Launch &launch) = 0;

  /// The two have the same size, and may overlap.
  virtual void copy(std::span<std::byte> to, Bytes from) = 0;

  /// The pattern has 1, 2, 4 or 8 bytes, and `to` a multiple of that.
  virtual void fill(std::span<std::byte> to, Bytes pattern) = 0;
};

/// Is told of each launch, on the thread that makes the call.
class LaunchObserver {
public:
  virtual ~LaunchObserver() = default;

  virtual void beforeLaunch(const Launch &launch) = 0;
  virtual void afterLaunch(const Launch &launch) = 0;
};

} // namespace tegula::runtime
