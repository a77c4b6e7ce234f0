// What the host program needs from a device.
//
// Buffers are spans of the device's memory, which on a GPU the host cannot touch. A device may put
// work off until `read` or `finish`, but it must seem to be done in the order in which it was
// given.
#pragma once

#include "runtime/base/interruption.h"
#include "runtime/base/memory.h"
#include "runtime/base/tensor_type.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {

struct Launch {
  /// Among `sizes`, for an argument that is no buffer.
  static constexpr uint64_t kScalar = UINT64_MAX;

  /// An index into the variant's kernels.
  uint32_t kernel;
  /// At least 1.
  int64_t tileCount;
  /// For each worker, or on a GPU for the whole launch.
  uint64_t scratchBytes;
  /// An observer may point the buffers among them at copies.
  std::span<uint64_t> arguments;
  /// For each argument, the bytes of its buffer.
  std::span<uint64_t> sizes = {};
  /// Its place in the host program, which tells apart the dispatches of one kernel.
  const uint32_t *instruction = nullptr;
  /// If it is given and cancels the call, the launch may end early and leave its outputs undefined.
  Interruption *interruption = nullptr;
};

/// What is not pure here is written for a device that shares the host's memory and puts nothing
/// off.
class Launcher {
public:
  virtual ~Launcher() = default;

  virtual Status launch(const Launch &launch) = 0;

  /// The two have the same size, and may overlap.
  virtual Status copy(std::span<std::byte> to, Bytes from) {
    if (!to.empty())
      std::memmove(to.data(), from.data(), to.size());
    return {};
  }

  /// The pattern has 1, 2, 4 or 8 bytes, and `to` a multiple of that.
  virtual Status fill(std::span<std::byte> to, Bytes pattern) {
    repeatInto(to, pattern);
    return {};
  }

  /// From the device to the host, and back.
  virtual Status read(std::span<std::byte> host, Bytes from) { return Launcher::copy(host, from); }
  virtual Status write(std::span<std::byte> to, Bytes host) { return Launcher::copy(to, host); }

  /// Returns when all work is done.
  virtual Status finish() { return {}; }

  /// Where buffers come from. Null for the host's memory.
  virtual Heap *heap() { return nullptr; }

  /// The host's threads that it keeps busy.
  [[nodiscard]] virtual size_t threadCount() const { return 1; }
};

/// Is told of each launch, on the thread that makes the call, while the device is idle.
class LaunchObserver {
public:
  virtual ~LaunchObserver() = default;

  virtual void beforeLaunch(const Launch &launch) = 0;
  virtual void afterLaunch(const Launch &launch) = 0;
};

} // namespace tegula::runtime
